"""Reads images that a file lists, with their labels."""

import itertools
import os
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from seedbed.config import setting
from seedbed.data import findings, list_rows
from seedbed.data.delimited import Row, column_key
from seedbed.data.groups import numbered
from seedbed.data.image_files import ImageFiles
from seedbed.data.images import is_image_name
from seedbed.data.labels import NoLabelsError
from seedbed.data.list_rows import FILE_COLUMNS, LABEL_COLUMNS, Columns, Entry, place_of
from seedbed.data.listed_files import SEARCH_DEPTH, FileFinder
from seedbed.data.paths import LocalPath
from seedbed.data.source import Label, SourceConfig
from seedbed.data.split_names import SplitName, split_of_folder, splits_among
from seedbed.errors import DataError

ROBOFLOW_LIST = "_classes.csv"

_SAMPLE_ROWS = 20


class ImageList(SourceConfig):
    """A CSV, JSON Lines or Parquet file with one row per image: its path and its label.

    In place of the label's column, it may have a column of 0 and 1 for each class.
    """

    usual_file_columns: ClassVar[Sequence[str]] = FILE_COLUMNS
    usual_roots: ClassVar[Sequence[str]] = ("images",)

    path: LocalPath = setting("The list.")
    root: LocalPath | None = setting(
        "The folder that the list's paths are relative to. If unset, it is the list's own folder, "
        "or else the one beside it that has the list's name or is called images.",
        default=None,
    )
    file_column: str | None = setting(
        "The column of paths. If unset, it is called file, path, image or similar.", default=None
    )
    label_column: str | None = setting(
        "The column of labels. If unset, it is called label, class or similar.", default=None
    )
    label_separator: str | None = setting(
        "The separator between several labels in one cell, for `task.multi_label`.",
        default=None,
        min_length=1,
    )
    multi_label: bool = setting(
        "Whether a row may have any number of classes, even none: in one column per class, or in "
        "brackets. `--data` sets it if a row has several.",
        default=False,
    )
    missing_labels: tuple[str, ...] = setting(
        "The words that mean that a row has no label, such as #N/A. `--data` sets those it finds.",
        default=(),
    )
    split: SplitName | None = setting(
        "Keep only the rows that have this in the split column or, without such a column, whose "
        "files are in this split's folder.",
        default=None,
    )
    split_column: str | None = setting(
        "The column of splits. If unset, it is called split.", default=None
    )

    def open(self) -> ImageFiles:
        root, entries = self.listed()
        entries = self._with_classes(entries)
        images = ListedFiles(self, root, entries)
        images.labels = [self._label_of(entry) for entry in entries]
        # Only a list with a column for each class gives them an order.
        if not isinstance(entries[0].label, str) and (table := self.table()):
            images.classes = table[0].class_names or None
        return images

    def is_multi_label(self) -> bool:
        return self.multi_label or self.label_separator is not None

    def by_split(self) -> dict[str, Self]:
        """Returns one source per value of the split column, or one unnamed source without it."""
        splits = dict.fromkeys(entry.split for entry in self.entries() if entry.split)
        return {split: self.replace(split=split) for split in splits} or {"": self}

    def listed(self) -> tuple[str, list[Entry]]:
        """Returns the folder that the paths are relative to, and this split's rows."""
        entries = [x for x in self.entries() if self.split is None or x.split in (None, self.split)]
        if not entries:
            wanted = f"with {self.split} in a split column" if self.split else "below its header"
            raise DataError(f"{self.path}: has no rows {wanted}.")
        is_split_by_folder = self.split is not None and entries[0].split is None
        root, found, faults = self._finder().locate(entries)
        findings.refuse(
            "unreadable",
            [f"{self.path}:{entry.line}: {problem}." for entry, problem in faults],
            "Fix these rows, or set the source's `root` to the folder of the files.",
            among=len(entries),
        )
        if is_split_by_folder:
            splits = splits_by_folder(found)
            found = [x for x, split in zip(found, splits, strict=True) if split == self.split]
            if not found:
                raise DataError(
                    f"{self.path}: has no rows with {self.split} in a split column, or in a path."
                )
        return root, found

    def entries(self) -> list[Entry]:
        """Returns the rows of all splits, with their paths as they are written."""
        table = self.table()
        if table is None and not os.path.getsize(self.path):
            raise DataError(f"{self.path}: is empty. Copy it again, or remove it.")
        if table is None:
            raise DataError(
                f"{self.path}: found no header with the columns {self.file_column or 'file'} and "
                f"{self.label_column or 'label'}. Rename them so, or set the source's "
                "`file_column` and `label_column`."
            )
        columns, rows = table
        header = next(rows).cells if columns.has_header else None
        reads_lists = self.multi_label or self.path.lower().endswith(list_rows.TYPED_SUFFIXES)
        entries, mistakes = [], []
        for row in rows:
            if row.cells == header:  # Lists that were joined repeat it.
                continue
            try:
                entry = list_rows.entry_in(row, columns, reads_lists)
                if entry.label == "" or entry.label in self.missing_labels:
                    if entry.split == "test" and self.split != "test":
                        continue  # Contests withhold these, which must not stop the other splits.
                    only = f", only {entry.label}" if entry.label else ""
                    raise ValueError(f"has no label{only}. Fill it in, or remove the row.")
                entries.append(entry)
            except ValueError as error:
                mistakes.append(f"{self.path}:{row.line}: {error}")
        findings.refuse("bad_label", mistakes, among=len(entries) + len(mistakes))
        return entries

    def table(self) -> tuple[Columns, Iterator[Row]] | None:
        """Returns the layout and the rows, with any header, or None if no layout is found."""
        path = Path(self.path)
        if path.name.lower() != ROBOFLOW_LIST or self.label_column:  # Its classes have any name.
            table = list_rows.read_rows(path, self._columns)
            if table or self.label_column:
                return table
        if (table := list_rows.read_rows(path, self._one_hot_columns)) is None:
            return None
        columns, rows = table
        first = list(itertools.islice(rows, 1 + _SAMPLE_ROWS))
        cells = [row.cell(n) for row in first[1:] for n, _ in columns.classes]
        flags = sum(map(list_rows.is_flag, cells))
        is_one_hot = path.name.lower() == ROBOFLOW_LIST or flags > 0.9 * len(cells)
        return (columns, itertools.chain(first, rows)) if is_one_hot else None

    def names_its_files(self, cells: Sequence[str], depth: int = SEARCH_DEPTH) -> bool:
        """Returns whether at least half of these cells name files that are there."""
        entries = [list_rows.entry_of(0, cell, "") for cell in cells[:_SAMPLE_ROWS] if cell]
        if not entries:
            return False
        faults = self._finder(depth).locate(entries).faults
        return 2 * sum(problem.startswith("there is no") for _, problem in faults) <= len(entries)

    def roots(self) -> list[str]:
        """Returns the folders that the list's paths may be relative to."""
        folder, stem = os.path.dirname(self.path), os.path.splitext(self.path)[0]
        usual = [os.path.join(folder, name) for name in self.usual_roots]
        return [self.root] if self.root else [folder, stem, *usual]

    def groups_by_column(self, name: str, lines: Sequence[int]) -> np.ndarray | None:
        """Numbers these lines by their cells in a column, or returns None if there is none."""
        table = self.table()
        if table is None or not table[0].has_header:
            return None
        header, *rows = table[1]
        names = [column_key(cell) for cell in header.cells]
        if not column_key(name) or column_key(name) not in names:
            return None
        column = names.index(column_key(name))
        cells = {row.line: row.cell(column) for row in rows}
        if empty := [line for line in lines if not cells[line]]:
            raise DataError(
                f"{self.path}:{empty[0]}: has no {header.cells[column]}, which data.group_by "
                "names. Fill it in, or remove the row."
            )
        return numbered(cells[line] for line in lines)

    def _exists(self, path: str) -> bool:
        return os.path.isfile(path)

    def _is_example(self, path: str) -> bool:
        """Returns whether a file may be the one that an inexact name stands for."""
        return is_image_name(path)

    def _finder(self, depth: int = SEARCH_DEPTH) -> FileFinder:
        split = split_of_folder(Path(self.path).stem)
        return FileFinder(self.roots(), split, self._exists, self._is_example, depth)

    def _with_classes(self, entries: list[Entry]) -> list[Entry]:
        """Leaves out the rows that have no class, unless that is a valid label."""
        if self.is_multi_label():
            return entries
        if not any(entry.label for entry in entries):
            raise NoLabelsError(f"{self.path}: none of its rows has a class.")
        empty = [f"{self.path}:{entry.line}" for entry in entries if not entry.label]
        findings.leave_out(empty, "has no class, while every other row has one")
        return [entry for entry in entries if entry.label]

    def _label_of(self, entry: Entry) -> Label:
        label = entry.label
        if not isinstance(label, str):
            return label[0] if len(label) == 1 and not self.is_multi_label() else label
        label = normalised(label)
        if self.label_separator:
            return tuple(filter(None, map(str.strip, label.split(self.label_separator))))
        return label

    def _columns(self, number: int, cells: list[str]) -> Columns | None:
        """Returns the layout if this row is a header, or the first row of a list without one."""
        file = place_of(cells, self.file_column, self.usual_file_columns)
        label = place_of(cells, self.label_column, LABEL_COLUMNS)
        if file is not None and label is not None:
            return Columns(file, label, self._split_place(cells), len(cells), has_header=True)
        is_first_pair = len(cells) == 2 and number == 0
        if is_first_pair and not (self.file_column or self.label_column):
            depth = SEARCH_DEPTH if self._is_example(cells[0]) else 0
            is_a_name = column_key(cells[0]) in self.usual_file_columns
            if not is_a_name and self.names_its_files(cells[:1], depth):
                return Columns(0, 1, None, 2, has_header=False)
        return None

    def _one_hot_columns(self, number: int, cells: list[str]) -> Columns | None:
        file = place_of(cells, self.file_column, self.usual_file_columns)
        if self.path.lower().endswith(ROBOFLOW_LIST) and file is not None and not self.file_column:
            file = place_of(cells, None, ("filename", *self.usual_file_columns))
        if file is None:
            return None
        split = self._split_place(cells) if self._has_split_column() else None
        classes = [(n, normalised(x)) for n, x in enumerate(cells) if x and n not in (file, split)]
        if len({name for _, name in classes}) < max(len(classes), 2):
            return None
        return Columns(file, None, split, len(cells), has_header=True, classes=tuple(classes))

    def _has_split_column(self) -> bool:
        return self.split_column is not None or Path(self.path).name.lower() != ROBOFLOW_LIST

    def _split_place(self, header: list[str]) -> int | None:
        place = place_of(header, self.split_column, ["split"])
        if place is None and self.split_column:
            raise DataError(f"{self.path}: has no column {self.split_column}, the split_column.")
        return place


class ListedFiles(ImageFiles):
    """The files of a list's rows, which any of its columns can group."""

    def __init__(self, listing: ImageList, root: str, entries: Sequence[Entry]) -> None:
        super().__init__(root, [entry.file for entry in entries], None)
        self._listing = listing
        self._lines = np.array([entry.line for entry in entries])

    def place(self, index: int) -> str:
        return f"{super().place(index)} ({self._listing.path}:{self._lines[index]})"

    def groups(self, by: str | None) -> np.ndarray | None:
        by_column = None if by is None else self._listing.groups_by_column(by, self._lines.tolist())
        return super().groups(by) if by_column is None else by_column


def splits_by_folder(entries: Sequence[Entry]) -> list[str | None]:
    """Returns the split that the first folder of each entry's path is named after, if any."""
    folders = [os.path.normpath(entry.file).partition(os.sep)[0] for entry in entries]
    splits = splits_among(sorted(set(folders)))
    return [splits.get(folder) for folder in folders]


def normalised(label: str) -> str:
    """Returns one spelling for a label's accents, which macOS writes in another way."""
    return sys.intern(unicodedata.normalize("NFC", label))
