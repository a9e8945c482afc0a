"""Parses `tf.train.Example` messages."""

import functools
from typing import Any

from google.protobuf import message

from seedbed.errors import UnreadableRecordError
from seedbed.protos import message_class

Features = dict[str, list[Any]]
"""By key, a list of bytes, of floats or of integers."""

_SCHEMA = {
    "Strings": "values:bytes*",
    "Floats": "values:float*",
    "Integers": "values:int64*",
    "Feature": "strings:Strings floats:Floats integers:Integers",
    "Entry": "key:bytes feature:Feature",
    "Features": "entries:Entry*",
    "Example": "features:Features",
}


def parse_example(payload: bytes) -> Features:
    try:
        entries = _example_class().FromString(payload).features.entries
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


@functools.cache
def _example_class() -> Any:
    return message_class(_SCHEMA, "Example")
