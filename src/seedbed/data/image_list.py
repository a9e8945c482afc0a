"""Reads images that a CSV file lists, with their labels."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np

from seedbed.config import setting
from seedbed.data import delimited, findings
from seedbed.data.delimited import Row, column_key
from seedbed.data.groups import numbered
from seedbed.data.image_files import ImageFiles
from seedbed.data.paths import LocalPath
from seedbed.data.source import Label, SourceConfig
from seedbed.data.split_names import SplitName, split_named
from seedbed.errors import DataError, some_of

_FILE_COLUMNS = ("file", "path", "filename", "filepath", "image", "imagepath", "imagename", "id")
_LABEL_COLUMNS = ("label", "class", "classname", "category", "target", "labels", "classid")


@dataclasses.dataclass(frozen=True)
class _Columns:
    file: int
    label: int
    split: int | None
    width: int
    has_header: bool


class Entry(NamedTuple):
    """One row of a list: its line number, file, label and split."""

    line: int
    file: str
    label: str
    split: str | None


class ImageList(SourceConfig):
    """A CSV file with one row per image, which gives its path and its label."""

    usual_file_columns: ClassVar[Sequence[str]] = _FILE_COLUMNS
    usual_roots: ClassVar[Sequence[str]] = ("images",)

    path: LocalPath = setting("The CSV file.")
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
    split: SplitName | None = setting(
        "Keep only the rows that have this in a column called split.", default=None
    )

    def open(self) -> ImageFiles:
        root, entries = self._listed()
        images = _ListedImages(self, root, entries)
        if self.label_separator:
            images.labels = self._split_labels(images.labels or ())
        return images

    def groups_by_column(self, name: str, entries: Sequence[Entry]) -> np.ndarray | None:
        """Numbers the entries by their cells in a column, or returns None if there is no such
        column.
        """
        table = self._table()
        if table is None:
            return None
        columns, all_rows = table
        if not columns.has_header:
            return None
        header, *rows = all_rows
        names = [column_key(cell) for cell in header.cells]
        if not column_key(name) or column_key(name) not in names:
            return None
        column = names.index(column_key(name))
        cells = {row.line: "".join(row.cells[column : column + 1]) for row in rows}
        if empty := [entry.line for entry in entries if not cells[entry.line]]:
            raise DataError(
                f"{self.path}:{empty[0]}: has no {header.cells[column]}, which data.group_by "
                "names. Fill it in, or remove the row."
            )
        return numbered(cells[entry.line] for entry in entries)

    def _split_labels(self, cells: Sequence[Label]) -> list[Label]:
        lists = (str(cell).split(self.label_separator) for cell in cells)
        return [tuple(filter(None, map(str.strip, each))) for each in lists]

    def _listed(self) -> tuple[str, list[Entry]]:
        """Returns the folder that the paths are relative to, and this split's rows."""
        entries = [entry for entry in self._entries() if self.split in (None, entry.split)]
        if not entries:
            wanted = f"with {self.split} in a split column" if self.split else "below its header"
            raise DataError(f"{self.path}: has no rows {wanted}.")
        root = self._root_of(entries[:20])
        missing = {
            entry: f"{self.path}:{entry.line}: there is no file {os.path.join(root, entry.file)}."
            for entry in entries
            if not self._exists(os.path.join(root, entry.file))
        }
        hint = "Fix these rows, or set the source's `root` to the folder of the files."
        findings.refuse("unreadable", list(missing.values()), hint, among=len(entries))
        return root, [entry for entry in entries if entry not in missing]

    def _exists(self, path: str) -> bool:
        return os.path.isfile(path)

    @classmethod
    def recognise(cls, path: Path) -> dict[str, Self]:
        if path.is_dir():
            files = [file for file in sorted(path.iterdir()) if not file.name.startswith(".")]
            tables = [file for file in files if file.suffix.lower() in (".csv", ".tsv")]
            lists = [file for file in tables if cls(path=str(file))._table()]
            if len(lists) > 1:
                names = some_of([file.name for file in lists])
                raise DataError(f"{path}: holds several lists ({names}). Give one as --data.")
            return cls.recognise(lists[0]) if lists else {}
        if path.suffix.lower() not in delimited.SUFFIXES:
            return {}
        whole = cls(path=str(path))
        splits = dict.fromkeys(entry.split for entry in whole._entries() if entry.split)
        return {split: whole.replace(split=split) for split in splits} or {"": whole}

    def _table(self) -> tuple[_Columns, Iterator[Row]] | None:
        return delimited.read_table(Path(self.path), self._columns)

    def _entries(self) -> list[Entry]:
        table = self._table()
        if table is None:
            raise DataError(
                f"{self.path}: found no header with the columns {self.file_column or 'file'} and "
                f"{self.label_column or 'label'}. Rename them so, or set the source's "
                "`file_column` and `label_column`."
            )
        columns, rows = table
        header = next(rows).cells if columns.has_header else None
        entries, mistakes = [], []
        for row in rows:
            if row.cells == header:  # Lists that were joined repeat it.
                continue
            try:
                entries.append(_entry(row, columns))
            except ValueError as error:
                mistakes.append(f"{self.path}:{row.line}: {error}")
        findings.refuse("bad_label", mistakes, among=len(entries) + len(mistakes))
        return entries

    def _columns(self, number: int, cells: list[str]) -> _Columns | None:
        """Returns the column layout if this row is a header, or the first row of a list without
        one.
        """
        names = [column_key(cell) for cell in cells]

        def find(stated: str | None, usual: Sequence[str]) -> int | None:
            wanted = [column_key(stated)] if stated else usual
            found = next((name for name in wanted if name in names), None)
            if found and names.count(found) > 1:
                return None
            return names.index(found) if found else None

        file = find(self.file_column, self.usual_file_columns)
        label = find(self.label_column, _LABEL_COLUMNS)
        if file is not None and label is not None:
            return _Columns(file, label, find(None, ["split"]), len(names), has_header=True)
        if len(names) == 2 and number == 0 and not (self.file_column or self.label_column):
            first = _entry_path(cells[0])
            if any(os.path.isfile(os.path.join(root, first)) for root in self.roots()):
                return _Columns(0, 1, None, 2, has_header=False)
        return None

    def roots(self) -> list[str]:
        """Returns the folders that the list's paths may be relative to."""
        folder, stem = os.path.dirname(self.path), os.path.splitext(self.path)[0]
        usual = [os.path.join(folder, name) for name in self.usual_roots]
        return [self.root] if self.root else [folder, stem, *usual]

    def _root_of(self, sample: Sequence[Entry]) -> str:
        def files_found(root: str) -> int:
            return sum(self._exists(os.path.join(root, entry.file)) for entry in sample)

        return max(self.roots(), key=files_found)


class _ListedImages(ImageFiles):
    def __init__(self, listing: ImageList, root: str, entries: Sequence[Entry]) -> None:
        files = [entry.file for entry in entries]
        super().__init__(root, files, [entry.label for entry in entries])
        self._listing = listing
        self._entries = entries

    def place(self, index: int) -> str:
        return f"{super().place(index)} ({self._listing.path}:{self._entries[index].line})"

    def groups(self, by: str | None) -> np.ndarray | None:
        by_column = None if by is None else self._listing.groups_by_column(by, self._entries)
        return super().groups(by) if by_column is None else by_column


def entry_of(line: int, file: str, label: str, split: str | None = None) -> Entry:
    """Makes an entry from a row's cells, and normalises its path and label."""
    # Spreadsheets and data frames turn the label 3 into 3.0.
    return Entry(line, _entry_path(file), re.sub(r"^(-?\d+)[.,]0+$", r"\1", label), split)


def _entry(row: Row, columns: _Columns) -> Entry:
    if any(row.cells[columns.width :]):
        raise ValueError(
            f"has {len(row.cells)} cells, not {columns.width}. Quote text that holds the separator."
        )
    cells = row.cells + [""] * columns.width
    file, label = cells[columns.file], cells[columns.label]
    if not file or not label:
        raise ValueError(f"has no {'label' if file else 'file'}. Fill it in, or remove the row.")
    if "\n" in file + label:
        raise ValueError("a cell runs over several lines. Is a quote left open?")
    split = None
    if columns.split is not None:
        cell = cells[columns.split]
        split = split_named(cell)
        if split is None:
            raise ValueError(f"the split is {cell!r}. Use train, validation or test.")
    return entry_of(row.line, file, label, split)


def _entry_path(cell: str) -> str:
    return cell.replace("\\", "/")
