"""Sets of record files: finding them, and reading several as one."""

import glob
import logging
import os
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

import numpy as np

from seedbed.data.listing import files_matching
from seedbed.data.records.example import Features, parse_example
from seedbed.data.records.tfrecord import TfRecordFile
from seedbed.errors import DataError, UnreadableRecordError, did_you_mean

logger = logging.getLogger(__name__)

SHARD_NUMBERS = re.compile(r"(.*)-([0-9]{1,6})-of-([0-9]{1,6})(.*)", re.DOTALL)


class RecordFile(Protocol):
    path: Path

    def __len__(self) -> int: ...

    def read(self, index: int) -> bytes: ...

    def reading(self) -> AbstractContextManager[Callable[[int], bytes]]:
        """`read`, for one thread that reads many records."""


class Concatenation:
    def __init__(self, files: Sequence[RecordFile]) -> None:
        self.files, self._ends = files, np.cumsum([len(file) for file in files])

    def __len__(self) -> int:
        return int(self._ends[-1]) if self.files else 0

    def locate(self, index: int) -> tuple[RecordFile, int]:
        number = int(np.searchsorted(self._ends, index, "right"))
        return self.files[number], index - int(self._ends[number]) + len(self.files[number])

    def read(self, index: int) -> bytes:
        file, within = self.locate(index)
        return file.read(within)

    def key(self, index: int) -> str:
        file, within = self.locate(index)
        return f"{file.path.name}:{within}"

    def place(self, index: int) -> str:
        file, within = self.locate(index)
        return f"{file.path}, record {within}"


def open_record_files(patterns: Sequence[str]) -> list[TfRecordFile]:
    paths = files_matching(patterns, "TFRecord files, such as train-00000-of-01024")
    found: dict[tuple[str, int], int] = {}
    for match in filter(None, (SHARD_NUMBERS.fullmatch(str(path)) for path in paths)):
        found[match[1], int(match[3])] = found.get((match[1], int(match[3])), 0) + 1
    for (stem, total), count in found.items():
        if count < total:
            logger.warning("%s-*: only %d of its %d shards are read.", stem, count, total)
    return [TfRecordFile(path) for path in paths]


def as_patterns(files: list[Path]) -> list[str]:
    """One pattern where it finds just these files, so that the stored config stays short."""
    names = [str(file) for file in files]
    stem = os.path.commonprefix(names).rstrip("0123456789")  # noqa: RUF071
    pattern = f"{glob.escape(stem)}*"
    return [pattern] if len(names) > 1 and sorted(glob.glob(pattern)) == sorted(names) else names


def first_example(file: RecordFile) -> Features:
    """The first that is readable among the first few, or else none."""
    for index in range(min(len(file), 20)):
        try:
            return parse_example(file.read(index))
        except UnreadableRecordError:
            continue
    return {}


def require_key(file: RecordFile, key: str, setting: str) -> None:
    if (found := first_example(file)) and key not in found:
        raise DataError(
            f"{file.path}: its records have no key {key}. Set the source's {setting}. "
            f"{did_you_mean(key, sorted(found))}"
        )
