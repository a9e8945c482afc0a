"""Parses `tf.train.Example` and `SequenceExample` messages."""

import functools
from typing import Any

from google.protobuf import message

from seedbed.errors import UnreadableRecordError
from seedbed.protos import message_class

Features = dict[str, list[Any]]
"""Maps each key to a list of bytes, of floats or of integers."""

_SCHEMA = {
    "Strings": "values:bytes*",
    "Floats": "values:float*",
    "Integers": "values:int64*",
    "Feature": "strings:Strings floats:Floats integers:Integers",
    "Entry": "key:bytes feature:Feature",
    "Features": "entries:Entry*",
    "Example": "features:Features",
    "List": "steps:Feature*",
    "ListEntry": "key:bytes steps:List",
    "Lists": "entries:ListEntry*",
    "SequenceExample": "features:Features lists:Lists",
}


def parse_example(payload: bytes) -> Features:
    """Returns an Example's features. Raises UnreadableRecordError if the payload is not one."""
    try:
        entries = _class_of("Example").FromString(payload).features.entries
    except message.DecodeError:
        raise UnreadableRecordError("is not a tf.Example") from None
    return {
        entry.key.decode(errors="replace"): [
            *entry.feature.strings.values,
            *entry.feature.floats.values,
            *entry.feature.integers.values,
        ]
        for entry in entries
    }


def parse_sequences(payload: bytes) -> dict[str, list[bytes]]:
    """Returns the strings in a SequenceExample's lists. `parse_example` reads its context."""
    try:
        entries = _class_of("SequenceExample").FromString(payload).lists.entries
    except message.DecodeError:
        raise UnreadableRecordError("is not a tf.SequenceExample") from None
    return {
        entry.key.decode(errors="replace"): [
            x for step in entry.steps.steps for x in step.strings.values
        ]
        for entry in entries
    }


@functools.cache
def _class_of(root: str) -> Any:
    return message_class(_SCHEMA, root)
