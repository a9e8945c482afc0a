"""Turns what a user gives to `predict` into sources of records."""

import functools
import logging
import os
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any

from seedbed.data import Record, Source
from seedbed.data.image_decoding import StoredPixels, current_decoding, observing
from seedbed.data.pixel_survey import Summary, misfit
from seedbed.errors import InputError
from seedbed.task import Task

logger = logging.getLogger(__name__)


class InputFiles(Source):
    """Files that each hold one input. With `keep`, a record is held until it is taken."""

    def __init__(self, files: Sequence[str], task: Task, keep: bool = False) -> None:
        self._files, self._task = files, task
        self._kept: dict[int, Record] | None = {} if keep else None
        self._has_warned = False

    def __len__(self) -> int:
        return len(self._files)

    def read(self, index: int) -> Record:
        with observing(functools.partial(self._warn_once, self._files[index])):
            record = self._task.read_input(Path(self._files[index]))
        if self._kept is not None:
            self._kept[index] = record
        return record

    def place(self, index: int) -> str:
        return self._files[index]

    def take(self, index: int) -> Record | None:
        """Returns a record that was kept, so that it need not be decoded a second time."""
        return self._kept.pop(index, None) if self._kept else None

    def _warn_once(self, file: str, stored: StoredPixels) -> None:
        if not self._has_warned and (problem := misfit(current_decoding(), [Summary(stored)])):
            self._has_warned = True
            logger.warning("%s has %s.", file, problem)


def as_paths(inputs: Any) -> Sequence[str | Path] | None:
    """Returns the inputs as a list of paths, or None if they are arrays or a table."""
    if isinstance(inputs, str | os.PathLike):
        return [os.fspath(inputs)]
    is_column = len(getattr(inputs, "shape", ())) == 1  # Of NumPy or pandas.
    if not (is_column or isinstance(inputs, Sequence | Set)):
        return None
    are_paths = [isinstance(each, str | os.PathLike) for each in inputs]
    if any(are_paths) and not all(are_paths):
        raise InputError("Give files or arrays, not both at once.")
    return list(inputs) if all(are_paths) else None


def files_at(paths: Sequence[str | Path], task: Task) -> list[str]:
    """Replaces each folder among the paths by the files in it that the task can read."""
    files = []
    for path in paths:
        found = task.input_files(Path(path)) if os.path.isdir(path) else [str(path)]
        if not found:
            raise InputError(f"{path}: holds no files that this run can predict for.")
        files += found
    return files
