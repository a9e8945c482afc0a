"""Reads the rows of a list of files and labels, from CSV, JSON Lines or Parquet."""

import ast
import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from seedbed.config.text import read_text
from seedbed.data import delimited
from seedbed.data.delimited import Layout, Row, column_key
from seedbed.data.labels import MAX_LABEL_LENGTH, label_of
from seedbed.data.packed.arrow import opened_parquet
from seedbed.data.source import Label
from seedbed.data.split_names import split_named
from seedbed.errors import DataError

TYPED_SUFFIXES = (".jsonl", ".parquet")
"""The lists whose cells have types, and may themselves be lists."""

FILE_COLUMNS = (
    *("file", "path", "filename", "filepath", "image", "imagepath", "imagename", "id"),
    *("imageid", "imagefile", "imagefilename", "img", "imgpath", "imgname", "imgid", "filepaths"),
    *("fname", "idcode"),
)
LABEL_COLUMNS = (
    *("label", "class", "classname", "category", "target", "labels", "classid"),
    *("finelabel", "labelname", "labelid", "categoryid", "cls"),
)

_FLAGS = {"0": False, "1": True, "false": False, "true": True}
_NO_CLASS = "Unlabeled"
"""The column in which Roboflow marks the images that have no class."""


@dataclasses.dataclass(frozen=True)
class Columns:
    """The places of a list's columns."""

    file: int
    label: int | None
    """None if the list has one column per class instead, or no labels at all."""
    split: int | None
    width: int
    has_header: bool
    classes: tuple[tuple[int, str], ...] = ()
    """The place and name of each column of a one-hot list."""

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes of a one-hot list, in the order of its columns."""
        return tuple(name for _, name in self.classes if name != _NO_CLASS)


class Entry(NamedTuple):
    """One row of a list: its line number, file, label and split."""

    line: int
    file: str
    label: Label
    split: str | None


def read_rows(
    path: Path, understand: Callable[[int, list[str]], Layout | None]
) -> tuple[Layout, Iterator[Row]] | None:
    """Does what `delimited.read_table` does, also for JSON Lines and Parquet."""
    if path.suffix.lower() not in TYPED_SUFFIXES:
        return delimited.read_table(path, understand)
    objects = _json_lines(path) if path.suffix.lower() == ".jsonl" else _parquet_rows(path)
    first = list(itertools.islice(objects, delimited.SAMPLE_ROWS))
    header = list(dict.fromkeys(key for _, each in first for key in each))
    layout = understand(0, header) if header else None
    if layout is None:
        return None
    rows = (
        Row(line, [_cell(each.get(key)) for key in header])
        for line, each in itertools.chain(first, objects)
    )
    return layout, itertools.chain([Row(0, header)], rows)


def place_of(names: Sequence[str], stated: str | None, usual: Sequence[str]) -> int | None:
    """Returns the place of the stated column, or else of the first usual one, if it is unique."""
    keys = [column_key(name) for name in names]
    found = next((key for key in ([column_key(stated)] if stated else usual) if key in keys), None)
    return keys.index(found) if found and keys.count(found) == 1 else None


def is_flag(cell: str) -> bool:
    """Returns whether a cell says yes or no, as those of a one-hot list do."""
    return whole_number(cell).lower() in _FLAGS


def is_list(cell: str) -> bool:
    """Returns whether a cell holds several labels in brackets, as JSON and pandas write them."""
    return cell.startswith("[") and cell.endswith("]")


def entry_of(line: int, file: str, label: str, split: str | None = None) -> Entry:
    """Makes an entry from a row's cells, and normalises its path and label."""
    return Entry(line, file.replace("\\", "/"), whole_number(label), split)


def whole_number(cell: str) -> str:
    """Undoes what spreadsheets and data frames do when they turn 3 into 3.0."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell)


def entry_in(row: Row, columns: Columns, reads_lists: bool) -> Entry:
    """Returns a row's entry, whose label may be empty. Raises ValueError for a faulty row."""
    if any(row.cells[columns.width :]):
        raise ValueError(
            f"has {len(row.cells)} cells, not {columns.width}. Quote text that holds the separator."
        )
    cells = row.cells + [""] * columns.width
    file = cells[columns.file]
    label = "" if columns.label is None else cells[columns.label]
    if not file:
        raise ValueError("has no file. Fill it in, or remove the row.")
    if "\n" in file + label:
        raise ValueError("a cell runs over several lines. Is a quote left open?")
    split = None
    if columns.split is not None:
        cell = cells[columns.split]
        split = split_named(cell)
        if split is None:
            raise ValueError(f"the split is {cell!r}. Use train, validation or test.")
    entry = entry_of(row.line, file, label, split)
    if columns.classes:
        return entry._replace(label=_flagged(cells, columns))
    return entry._replace(label=_listed(label)) if reads_lists and is_list(label) else entry


def _flagged(cells: Sequence[str], columns: Columns) -> tuple[str, ...]:
    names = []
    for place, name in columns.classes:
        flag = _FLAGS.get(whole_number(cells[place]).lower())
        if flag is None:
            raise ValueError(f"has {cells[place]!r} under {name}. Write 0 or 1 for each class.")
        if flag and name != _NO_CLASS:
            names.append(name)
    return tuple(names)


def _listed(cell: str) -> Label:
    try:
        if len(cell) <= 100 * MAX_LABEL_LENGTH:
            return label_of(ast.literal_eval(cell)) or ()
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise ValueError(f"the label {cell[:40]} is not a list of classes, such as ['cat', 'dog'].")


def _cell(value: object) -> str:
    return "" if value is None else str(value).strip()


def _json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(read_text(path, delimited.MAX_MIB).split("\n"), 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, dict):
            raise DataError(
                f"{path}:{number}: is not one whole JSON object. Write one per line, such as "
                '{"file_name": "a.jpg", "label": "cat"}.'
            )
        yield number, value


def _parquet_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    with opened_parquet(path) as file:
        batches = (batch.to_pylist() for batch in file.iter_batches(1024))
        yield from enumerate(itertools.chain.from_iterable(batches), 1)
