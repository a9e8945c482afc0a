"""One checkpoint's folder: `arrays/`, written by Orbax, `manifest.json`, and any `tables/`.

Orbax can restore a flipped bit without complaint, so the manifest holds a checksum of every file
and one of itself, and Orbax only sees files that have passed. A large embedding table is a
folder of numbered `.npy` chunks, so that nothing ever holds a second copy of it.
"""

import contextlib
import json
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax.traverse_util import flatten_dict, unflatten_dict

from seedbed.chunked import Chunked, chunks_of, from_blocks, rows_per_chunk
from seedbed.errors import InputError, RunError
from seedbed.storage import durable

FORMAT_VERSION = 2
"""Format 2 adds `tables/`. A checkpoint without large tables is written as format 1."""
MANIFEST = "manifest.json"


class Checkpoint(NamedTuple):
    """Everything that is saved at one step."""

    step: int
    arrays: Mapping[str, Any]
    """The arrays by name, such as `params/head/bias`."""
    notes: dict[str, Any]
    """What else a resumed run needs, as JSON data."""

    @property
    def chunked(self) -> dict[str, Chunked]:
        """The arrays that are not in memory."""
        return {name: x for name, x in self.arrays.items() if isinstance(x, Chunked)}


class DamagedCheckpointError(RunError):
    """One of a checkpoint's files is missing or fails its checksum."""


def write(folder: Path, checkpoint: Checkpoint) -> None:
    """Writes a checkpoint into a new folder. The manifest is written last."""
    tables = checkpoint.chunked
    arrays = {name: np.asarray(x) for name, x in checkpoint.arrays.items() if name not in tables}
    everything: dict[str, Any] = arrays | tables
    folder.mkdir(parents=True)
    # If one write fails inside Orbax, its other writes print pages of tracebacks.
    durable.require_room(folder, sum(x.nbytes + 2048 for x in everything.values()) + 16384)
    for name, table in tables.items():
        (folder / "tables" / name).mkdir(parents=True)
        for number, rows in enumerate(chunks_of(table)):
            np.save(_chunk_file(folder, name, number), table[rows], allow_pickle=False)
    if arrays:
        with _orbax(folder) as (checkpointer, path):
            checkpointer.save(path, unflatten_dict(arrays, sep="/"))
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    for file in files:
        durable.sync(file)
    manifest: dict[str, Any] = {
        "format": FORMAT_VERSION if tables else 1,
        "step": checkpoint.step,
        "notes": checkpoint.notes,
        "arrays": {name: [x.dtype.name, list(x.shape)] for name, x in everything.items()},
    }
    if tables:
        manifest["rows_a_chunk"] = {name: rows_per_chunk(table) for name, table in tables.items()}
    manifest["files"] = {file.relative_to(folder).as_posix(): _file_crc(file) for file in files}
    durable.write_text(folder / MANIFEST, json.dumps(manifest | {"crc32": _crc(manifest)}))


def read(folder: Path, shown_as: str) -> Checkpoint:
    """Reads a checkpoint as NumPy arrays, whichever devices saved it.

    Large tables are checked now, and read later. Messages call the folder `shown_as`.
    """
    manifest = _read_manifest(folder, shown_as)
    for name, checksum in manifest["files"].items():
        try:
            fault = None if _file_crc(folder / name) == checksum else "fails its checksum"
        except FileNotFoundError:
            fault = "is missing"
        if fault:
            raise DamagedCheckpointError(f"{shown_as} is damaged: {name} {fault}")
    arrays: dict[str, Any] = {
        name: _stored_table(folder, name, rows, *manifest["arrays"][name])
        for name, rows in manifest.get("rows_a_chunk", {}).items()
    }
    if len(arrays) < len(manifest["arrays"]):
        with _orbax(folder) as (checkpointer, path):
            tree = checkpointer.restore(path)
        arrays |= {name: np.asarray(x) for name, x in flatten_dict(tree, sep="/").items()}
    return Checkpoint(manifest["step"], arrays, manifest["notes"])


def _stored_table(folder: Path, name: str, rows: int, dtype: str, shape: list[int]) -> Chunked:
    def chunks(numbers: range) -> Iterator[np.ndarray]:
        try:
            for number in numbers:
                yield np.load(_chunk_file(folder, name, number), allow_pickle=False)
        except FileNotFoundError:
            raise RunError(f"{folder}: was removed after it was opened. Open it again.") from None

    folder = folder.absolute()
    return from_blocks(tuple(shape), dtype, rows, chunks)


def _chunk_file(folder: Path, name: str, number: int) -> Path:
    return folder / "tables" / name / f"{number:05}.npy"


def _read_manifest(folder: Path, shown_as: str) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        is_intact = manifest.pop("crc32") == _crc(manifest)
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        is_intact = False
    if not is_intact:
        raise DamagedCheckpointError(f"{shown_as} is damaged: {MANIFEST} is missing or corrupt")
    if manifest["format"] > FORMAT_VERSION:
        raise InputError(f"{shown_as}: a newer Seedbed wrote this checkpoint. Upgrade to open it.")
    return manifest


@contextlib.contextmanager
def _orbax(folder: Path) -> Iterator[tuple[Any, Path]]:
    """Yields an Orbax checkpointer, and the path to give it."""
    with contextlib.ExitStack() as stack:
        folder = folder.resolve()
        # Orbax globs its path: under a name such as run[1] it saves what it cannot restore.
        if not re.fullmatch(r"[\w ./:-]+", folder.as_posix(), re.ASCII):
            link = Path(stack.enter_context(tempfile.TemporaryDirectory()), "checkpoint")
            link.symlink_to(folder)
            folder = link
        # This process acts alone, and must not wait for the run's other processes.
        process = jax.process_index() if jax.distributed.is_initialized() else 0
        alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
        # Weights hardly compress, and trying takes the cores from training.
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, use_compression=False)
        checkpointer = stack.enter_context(ocp.Checkpointer(handler, multiprocessing_options=alone))
        yield checkpointer, folder / "arrays"


def _file_crc(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(2**22):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _crc(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())
