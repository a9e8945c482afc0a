"""Turns the values that data sets store as labels into class names."""

import math
import re
from pathlib import Path
from typing import Any

from seedbed.config.text import read_text
from seedbed.data.listing import visible_entries
from seedbed.data.source import Label
from seedbed.data.tables.spelling import NO_VALUE
from seedbed.errors import DataError

MAX_LABEL_LENGTH = 1000

MISSING_WORDS = frozenset(NO_VALUE) - {"None"} | {
    *("#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#NV", "?", r"\N"),
}
"""What spreadsheets and databases write for a missing label. `None` is often a real class."""

NAMES_FILE = re.compile(
    r"(?i)(class(es|ind|_?names)|label(s|_?map|_?names)|batches\.meta)\.txt",
)
"""The usual names of a file that lists the classes."""

_MAX_NAMES_MIB = 64


class NoLabelsError(DataError):
    """The files are sound, but give no labels. A contest's test split is often published so."""


def label_of(value: object) -> Label | None:
    """Returns the label that a typed value, as JSON or Parquet holds it, stands for.

    An empty value gives None. Raises ValueError for one that cannot name a class.
    """
    if isinstance(value, list | tuple):
        if any(isinstance(each, list | tuple) for each in value):
            raise ValueError("the label is a list of lists, and not a class")
        return tuple(str(name) for name in map(label_of, value) if name is not None)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, bytes):
        value = value.decode("utf-8-sig")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int) or len(str(value)) > MAX_LABEL_LENGTH:
        raise ValueError(f"the label {str(value)[:40]} is not a class's name or number")
    return str(value).strip() or None


def names_file_in(folder: Path) -> str | None:
    """Returns the file in a folder that names the classes, if there is one."""
    return next((x.path for x in visible_entries(folder) if NAMES_FILE.fullmatch(x.name)), None)


def read_class_names(path: Any) -> dict[str, str]:
    """Reads a file or an object of class names, and returns them keyed by their numbers as text."""
    lines = [x.strip(' \t,;"') for x in read_text(path, _MAX_NAMES_MIB).split("\n")]
    lines = [line for line in lines if line]
    if not lines:
        raise DataError(f"{path}: is empty. Name one class per line.")
    numbered = [re.fullmatch(r'([0-9]{1,9})"?[ \t,;|]+"?(.+)', line) for line in lines]
    pairs = sorted((int(x[1]), x[2]) for x in numbered if x)
    if len(dict(pairs)) < len(lines):
        pairs = list(enumerate(lines))
    return {str(number): name for number, name in pairs}
