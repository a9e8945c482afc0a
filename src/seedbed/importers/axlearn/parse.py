"""Parses AXLearn's format: one `key: value` per line, where the value is a Python literal."""

import ast
import re
import warnings
from collections.abc import Sequence
from typing import Any

from seedbed.config.overrides import key_of
from seedbed.errors import ConfigError
from seedbed.experiment.config import Experiment
from seedbed.importers.ledger import Entry, Ledger

MAX_LINES = 20_000
_MAX_LINE_LENGTH = 10_000
_KEY = r"""(?:[\w.]|\[(?:'[^']*'|"[^"]*"|[^\]'"][^\]]*)\])+"""
_CLASS_LINE = re.compile(r"""^[ \t]*\S{0,500}(klass|cls|fn): *['"]?axlearn\.""", re.MULTILINE)


def recognises(text: str, source: str) -> bool:
    """Returns whether the text names an AXLearn class or function."""
    return bool(_CLASS_LINE.search(text))


def owns(override: str) -> bool:
    """Returns whether an override uses AXLearn's keys instead of Seedbed's."""
    return key_of(override)[0] not in Experiment.model_fields


def parse(text: str, source: str, overrides: Sequence[str], as_upstream: bool) -> Ledger:
    """Returns a ledger with one entry per line of the file, after applying the overrides."""
    lines = text.split("\n")
    if len(lines) > MAX_LINES:
        raise ConfigError(f"{source}: has more than the limit of {MAX_LINES:,} lines.")
    entries = [
        _entry(line.strip(), ":", f"{source}:{number}", number)
        for number, line in enumerate(lines, 1)
        if line.strip() and not line.lstrip().startswith("#")
    ]
    changes = [_entry(each.strip(), "=", f"override {each}", None) for each in overrides]
    ledger = Ledger(source, entries + changes, as_upstream)
    for entry in entries:
        if ledger.entries[entry.key].line not in (entry.line, None):
            ledger.record_overwritten(entry)
    return ledger


def _entry(text: str, separator: str, place: str, line: int | None) -> Entry:
    if len(text) > _MAX_LINE_LENGTH:
        raise ConfigError(f"{place}: is longer than the limit of {_MAX_LINE_LENGTH:,} characters.")
    match = re.fullmatch(rf"({_KEY})\s*{separator}\s*(.+)", text)
    if not match:
        raise ConfigError(f"{place}: expected key{separator} value. Fix the line or remove it.")
    return Entry(match[1], _literal(match[2]), place, line)


def _literal(text: str) -> Any:
    """Parses a scalar. Anything else is returned as text, without being evaluated."""
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        word = text.partition(" #")[0].strip()
        return {"true": True, "false": False, "null": None}.get(word.lower(), word)
    return value if isinstance(value, str | int | float | None) else text
