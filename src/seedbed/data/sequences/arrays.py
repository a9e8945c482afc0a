"""Token ids in NumPy files."""

import functools
import tokenize
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from seedbed.config import setting
from seedbed.data import findings
from seedbed.data.listing import files_matching
from seedbed.data.paths import PathOrUrl
from seedbed.data.records.cached import Columns, cached
from seedbed.data.records.shards import require_all_shards
from seedbed.data.sequences.documents import Documents, StoredDocuments
from seedbed.data.source import Record, SourceConfig
from seedbed.errors import DataError


class TokenArrays(SourceConfig):
    """Token ids in NumPy files. Each row of an array is one document."""

    data_kind: ClassVar[str] = "tokens"
    default_recipe: ClassVar[str] = "quick_reformer"

    files: tuple[PathOrUrl, ...] = setting(
        ".npy files or patterns. Each holds one sequence of integers, or one per row.", min_length=1
    )

    def open(self) -> Documents:
        paths = files_matching(self.files, ".npy files")
        require_all_shards(self.files, paths)
        return Arrays(paths)


class Arrays(StoredDocuments):
    """The rows of memory-mapped arrays, as documents."""

    def __init__(
        self,
        paths: Sequence[Path],
        map_file: Callable[[Path], np.ndarray] | None = None,
        reading: str = "arrays",
    ) -> None:
        """`map_file` gives the rows of a file in another format, which `reading` then names."""
        if not (mapped := findings.read_each("unreadable", paths, map_file or _mapped)):
            raise DataError(f"{paths[0].parent}: no array of the split can be read.")
        self._paths, self._arrays = list(mapped), list(mapped.values())
        super().__init__(self._paths, reading)
        self._starts = np.cumsum([0, *map(len, self._arrays)])
        self.lengths = np.concatenate([np.full(len(x), x.shape[1]) for x in self._arrays])
        self.vocabulary = 1 + max(
            int(cached(path, ("largest", reading), functools.partial(_largest, path, x))["largest"])
            for path, x in mapped.items()
        )

    def span(self, index: int, start: int, stop: int) -> Record:
        file, row = self._locate(index)
        return {"tokens": np.array(self._arrays[file][row, start:stop], np.int64)}

    def key(self, index: int) -> str:
        file, row = self._locate(index)
        return f"{self._paths[file].name}:{row}"

    def place(self, index: int) -> str:
        file, row = self._locate(index)
        return f"{self._paths[file]}, row {row}"

    def _locate(self, index: int) -> tuple[int, int]:
        file = int(np.searchsorted(self._starts, index, "right")) - 1
        return file, index - int(self._starts[file])


def _mapped(path: Path) -> np.ndarray:
    """Memory-maps an array, which never loads a pickle."""
    hint = "Save integers of one or two dimensions with numpy.save."
    try:
        array = np.lib.format.open_memmap(path, "r")
    except (ValueError, OSError, EOFError, OverflowError, tokenize.TokenError) as error:
        raise DataError(
            f"{path}: is not a complete .npy file of numbers ({error}). {hint}"
        ) from None
    if array.dtype.kind not in "iu" or array.ndim not in (1, 2) or not array.size:
        raise DataError(f"{path}: holds {array.dtype} of shape {array.shape}. {hint}")
    return np.atleast_2d(array)


def _largest(path: Path, rows: np.ndarray) -> Columns:
    if rows.min() < 0:
        row, column = np.unravel_index(rows.argmin(), rows.shape)
        raise DataError(
            f"{path}, row {row}: token {column} is {rows.min()}, and ids start at 0. For padding, "
            "use an id of its own and set task.tokens.pad_id."
        )
    return {"largest": np.array(rows.max())}
