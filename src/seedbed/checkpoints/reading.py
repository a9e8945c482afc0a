"""Reads any region of a checkpoint's arrays, whichever hosts and devices saved them."""

import contextlib
import math
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from seedbed.checkpoints import layout, regions
from seedbed.checkpoints.layout import Checkpoint, DamagedCheckpointError, Manifest, StoredPiece
from seedbed.checkpoints.parts import PartReader
from seedbed.checkpoints.regions import Index
from seedbed.chunked import Chunked
from seedbed.devices.hosts import Hosts
from seedbed.errors import RunError
from seedbed.storage import Location
from seedbed.storage.location import download


def open_checkpoint(folder: Location, hosts: Hosts) -> Checkpoint:
    """Returns a checkpoint of `StoredArray`s, after verifying this host's share of its files.

    The shares of all hosts cover the checkpoint. On the layout that saved it, they are about what
    each host goes on to read.
    """
    manifest = layout.read_manifest(folder)
    files = _VerifiedFiles(folder, layout.files_by_part(manifest))
    for number, part in enumerate(files.parts):
        if number * hosts.count // len(files.parts) == hosts.index:
            files.verify(part)
    arrays = {name: StoredArray(manifest, name, files) for name in manifest["arrays"]}
    return Checkpoint(manifest["step"], arrays, manifest["notes"])


def in_memory(arrays: Mapping[str, "StoredArray"]) -> dict[str, Any]:
    """Reads stored arrays into NumPy arrays. A large embedding table stays `Chunked`."""
    return {
        name: x.by_rows().whole_if_small() if x.is_table else np.asarray(x)
        for name, x in arrays.items()
    }


class StoredArray:
    """An array in a checkpoint's files. Slicing it reads only the pieces that the slice touches."""

    def __init__(self, manifest: Manifest, name: str, files: "_VerifiedFiles") -> None:
        dtype, shape = manifest["arrays"][name]
        self.shape: tuple[int, ...] = tuple(shape)
        self.dtype = np.dtype(dtype)
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        self.is_table = layout.is_table(manifest, name)
        self._pieces = layout.stored_pieces(manifest, name)
        self._files = files

    def __getitem__(self, index: slice | Index) -> np.ndarray:
        wanted = regions.region_of(index if isinstance(index, tuple) else (index,), self.shape)
        sources = [piece.region for piece in self._pieces]
        return regions.assemble(wanted, self.dtype, sources, self._read)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[()], dtype)

    def by_rows(self) -> Chunked:
        """Returns the array as a table that is read a range of rows at a time."""
        return Chunked(self.shape, self.dtype, lambda start, stop: self[start:stop])

    def _read(self, number: int, index: Index) -> np.ndarray:
        return self._files.read(self._pieces[number], index)


class _VerifiedFiles:
    """A checkpoint's parts. Each is downloaded if need be, and verified, before its first use."""

    def __init__(self, folder: Location, parts: Mapping[str, Mapping[str, int]]) -> None:
        self.parts = parts
        self._folder = folder
        self._verified: set[str] = set()
        self._readers: dict[str, PartReader] = {}
        if isinstance(folder, Path):
            self._local = folder.absolute()
        else:
            self._local = Path(tempfile.mkdtemp(prefix="seedbed-checkpoint-"))
            weakref.finalize(self, shutil.rmtree, self._local, ignore_errors=True)

    def verify(self, part: str) -> None:
        if part in self._verified:
            return
        if not isinstance(self._folder, Path):
            with contextlib.suppress(FileNotFoundError):  # The checks below name what is gone.
                download(self._folder, self._local, self.parts[part])
        for name, checksum in self.parts[part].items():
            try:
                is_sound = layout.file_crc(self._local / name) == checksum
                fault = None if is_sound else "fails its checksum"
            except FileNotFoundError:
                fault = "is missing"
            if fault:
                raise DamagedCheckpointError(f"{self._folder} is damaged: {name} {fault}")
        self._verified.add(part)

    def read(self, piece: StoredPiece, index: Index) -> np.ndarray:
        self.verify(piece.part)
        path = self._local / piece.part
        try:
            if piece.key is None:
                return np.array(np.load(path, mmap_mode="r", allow_pickle=False)[index])
            if piece.part not in self._readers:
                self._readers[piece.part] = PartReader(path)
            return self._readers[piece.part].read(piece.key, index)
        except (FileNotFoundError, ValueError):
            if path.exists():
                raise
            raise RunError(
                f"{self._folder}: was removed after it was opened. Open it again."
            ) from None
