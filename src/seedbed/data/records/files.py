"""Finds sets of record files, and reads several files as one."""

import functools
import glob
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

import numpy as np

from seedbed.data import findings
from seedbed.data.digests import digest_of
from seedbed.data.listing import visible_entries
from seedbed.data.records.cached import Columns
from seedbed.data.records.example import Features, parse_example
from seedbed.data.records.indexing import Scan, run_scans
from seedbed.data.records.locations import locations_at, names_matching
from seedbed.data.records.shards import (
    SHARD_NUMBERS,
    absent_shards,
    are_missing_shards_allowed,
    pattern_of_set,
    shards_matching,
)
from seedbed.data.records.tfrecord import TfRecordFile, is_tfrecord, open_tfrecords
from seedbed.data.split_names import last_split_in
from seedbed.errors import DataError, UnreadableRecordError, did_you_mean
from seedbed.storage import Location

_FILES_TO_SNIFF = 50


class RecordFile(Protocol):
    """A file that gives random access to its records' bytes."""

    path: Location

    def __len__(self) -> int: ...

    def read(self, index: int) -> bytes:
        """Returns one record's bytes. Raises UnreadableRecordError if it is corrupt."""

    def reading(self) -> AbstractContextManager[Callable[[int], bytes]]:
        """Opens a `read` function for one thread that reads many records."""


class Concatenation:
    """Presents the records of several files as one sequence."""

    def __init__(self, files: Sequence[RecordFile]) -> None:
        self.files = files
        self._ends = np.cumsum([len(file) for file in files])

    def __len__(self) -> int:
        return int(self._ends[-1]) if self.files else 0

    def locate(self, index: int) -> tuple[RecordFile, int]:
        """Returns the file that holds a record, and the record's index in that file."""
        number = int(np.searchsorted(self._ends, index, "right"))
        return self.files[number], index - int(self._ends[number]) + len(self.files[number])

    def read(self, index: int) -> bytes:
        """Returns one record's bytes."""
        file, within = self.locate(index)
        return file.read(within)

    def key(self, index: int) -> str:
        """Returns a name for the record that does not depend on its file's folder."""
        file, within = self.locate(index)
        return f"{file.path.name}:{within}"

    def place(self, index: int) -> str:
        """Returns the record's location, as messages show it."""
        file, within = self.locate(index)
        return f"{file.path}, record {within}"


def open_record_files(patterns: Sequence[str]) -> list[TfRecordFile]:
    """Opens the TFRecord files that the patterns match, and checks that no shard is missing."""
    return open_tfrecords(shards_matching(patterns, "TFRecord files, such as train-00000-of-01024"))


def index_records(
    files: Sequence[RecordFile], purpose: tuple[str, ...], scan: Callable[[RecordFile], Columns]
) -> list[Columns]:
    """Returns `scan(file)` for each open file, in the way that `index_shards` describes."""
    return run_scans(
        [Scan(x.path, (*purpose, str(len(x))), functools.partial(scan, x)) for x in files]
    )


def record_files_by_split(path: Location) -> dict[str, list[str]]:
    """Returns patterns for the TFRecord files at a path, by the split in their names."""
    candidates: list[Location]
    if isinstance(path, Path):
        entries = [Path(x.path) for x in visible_entries(path)] if path.is_dir() else [path]
        candidates = [entry for entry in entries if entry.is_file()]
    else:
        candidates = locations_at(path, depth=1)
    if not any(map(is_tfrecord, candidates[:_FILES_TO_SNIFF])):
        return {}
    is_folder = candidates != [path]
    # A shard that is damaged at its start must not be left out silently.
    files = [x for x in candidates if SHARD_NUMBERS.fullmatch(x.name) or is_tfrecord(x)]
    by_split: dict[str, list[Location]] = {}
    for file in files:
        split = last_split_in(file.name) if is_folder else ""
        by_split.setdefault(split, []).append(file)
    if len(by_split) > 1:
        findings.leave_out(list(map(str, by_split.pop("", []))), "is not named like a split")
    if not is_folder:
        return {split: [str(path)] for split in by_split}
    return {split: as_patterns(group) for split, group in by_split.items()}


def as_patterns(files: Sequence[Location]) -> list[str]:
    """Returns one pattern that matches exactly these files if there is one, or else their names.

    A pattern keeps the stored config short.
    """
    names = [str(file) for file in files]
    stem = os.path.commonprefix(names).rstrip("0123456789")  # noqa: RUF071
    pattern = f"{glob.escape(stem)}*"
    if len(names) > 1 and names_matching(pattern) == sorted(names):
        return [pattern]
    if absent_shards(files) and not are_missing_shards_allowed():
        # A list of names would pass for a deliberate choice of shards.
        return list(dict.fromkeys(map(pattern_of_set, files)))
    return names


def first_example(file: RecordFile) -> Features:
    """Returns the features of the first readable record among the first 20, or an empty dict."""
    for index in range(min(len(file), 20)):
        try:
            return parse_example(file.read(index))
        except UnreadableRecordError:
            continue
    return {}


def unreadable_digest(file: RecordFile, index: int) -> int:
    """Returns a digest for a record without content, so that no two such count as duplicates."""
    return digest_of(os.fsencode(f"{file.path.name}:{index}"))


def require_key(file: RecordFile, key: str, setting: str) -> None:
    """Raises DataError, naming the setting to change, if the file's records lack the key."""
    if (found := first_example(file)) and key not in found:
        raise DataError(
            f"{file.path}: its records have no key {key}. Set the source's {setting}. "
            f"{did_you_mean(key, sorted(found))}"
        )
