"""Reads the files of an AXLearn checkpoint: a JSON index, and a Zarr folder for each array."""

import json
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import psutil
import tensorstore
from rich.filesize import decimal

from seedbed.errors import InputError

INDEX, ARRAYS = "index", "gda"
MAX_INDEX_BYTES = 64 * 2**20

# No part of a name can be `..`, a drive or a URL, so the index cannot lead out of its folder.
_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)
_SHAPE = re.compile(r"\((\d{1,12}(, \d{1,12}){0,15},?)?\)", re.ASCII)
_FLOATS = ("float32", "bfloat16", "float16")


class _Entry(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


class ArrayStore:
    """The arrays that AXLearn's `Checkpointer` saved at one step, by their slash-joined names.

    Attributes:
        step: The number of updates done.
        entries: The type and the shape of each array.
        others: The names of what is not an array, such as an input iterator.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        index = self._read_index()
        step = index.pop("step", None)
        if type(step) is not int or step < 0:
            self._refuse(f"its {INDEX} states no step")
        self.step: int = step
        self.entries = {
            name: self._entry(name, value)
            for name, value in index.items()
            if isinstance(value, dict)
        }
        self.others = sorted(index.keys() - self.entries.keys())

    def refuse_more_than_fits(self, names: Iterable[str]) -> None:
        """Raises an error if these arrays could not all be in the host's memory at once."""
        needed = 4 * sum(math.prod(self.entries[name].shape) for name in names)
        limit = psutil.virtual_memory().total + psutil.swap_memory().total
        if needed > limit:
            raise InputError(
                f"{self._folder}: its arrays take {decimal(needed)}, and this machine has "
                f"{decimal(limit)} of memory. Read it on a larger one."
            )

    def read(self, name: str) -> np.ndarray:
        """Returns an array in float32."""
        dtype, shape = self.entries[name]
        if dtype not in _FLOATS:
            raise InputError(
                f"{self._folder}: {name} is of type {dtype[:20]}, and Seedbed reads only "
                f"{', '.join(_FLOATS)}. Use a checkpoint that is not quantised."
            )
        folder = self._folder / ARRAYS / name
        # The drivers are fixed here, and a Zarr array's own metadata can name no other location.
        spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": f"{folder.resolve()}/"}}
        try:
            array = tensorstore.open(
                spec, read=True, open=True, shape=shape, dtype=tensorstore.dtype(dtype)
            ).result()
            self._check_chunks(name, shape, array.chunk_layout.read_chunk.shape or ())
            return np.asarray(array.read().result(), np.float32)
        except ValueError:
            self._refuse(f"{ARRAYS}/{name} is missing or cannot be decoded")

    def _check_chunks(self, name: str, shape: tuple[int, ...], chunk: tuple[Any, ...]) -> None:
        """Looks for every chunk's file, since TensorStore reads a missing one as zeros."""
        if any(part > max(size, 1) for size, part in zip(shape, chunk, strict=True)):
            self._refuse(f"{ARRAYS}/{name} has chunks that are larger than the array")
        counts = [-(-size // part) for size, part in zip(shape, chunk, strict=True)]
        present = set(os.listdir(self._folder / ARRAYS / name))
        # Unlike `np.ndindex`, this allocates nothing for a false, enormous count of chunks.
        for number in range(math.prod(counts)):
            place = np.unravel_index(number, counts) if counts else ()
            if (file := ".".join(map(str, place)) or "0") not in present:
                self._refuse(f"{ARRAYS}/{name}/{file} is missing")

    def _read_index(self) -> dict[str, Any]:
        file = self._folder / INDEX
        if not file.is_file():
            self._refuse(f"it has no {INDEX}, which AXLearn writes last")
        if file.stat().st_size > MAX_INDEX_BYTES:
            self._refuse(f"its {INDEX} is larger than the limit of {decimal(MAX_INDEX_BYTES)}")
        try:
            return {str(name): value for name, value in json.loads(file.read_bytes())}
        except (ValueError, TypeError, RecursionError):
            self._refuse(f"its {INDEX} is not a JSON list of names and values")

    def _entry(self, name: str, value: dict[str, Any]) -> _Entry:
        if not _NAME.fullmatch(name):
            self._refuse(f"its {INDEX} lists {name[:200]!r}, which is not a path inside it")
        shape = str(value.get("shape"))
        if not _SHAPE.fullmatch(shape):
            self._refuse(f"its {INDEX} gives {name} no shape")
        return _Entry(str(value.get("dtype")), tuple(map(int, re.findall(r"\d+", shape))))

    def _refuse(self, problem: str) -> NoReturn:
        raise InputError(
            f"{self._folder}: is cut short or damaged: {problem}. Copy the checkpoint again, or "
            "use an earlier step."
        ) from None
