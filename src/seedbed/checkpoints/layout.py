"""One checkpoint's folder: `arrays/`, written by Orbax, and `manifest.json`.

Orbax can restore a flipped bit without complaint, so the manifest holds a checksum of every file
and one of itself, and Orbax only sees files that have passed.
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

from seedbed.errors import InputError, RunError
from seedbed.storage import durable

FORMAT_VERSION = 1
MANIFEST = "manifest.json"


class Checkpoint(NamedTuple):
    step: int
    arrays: Mapping[str, Any]
    """By slash-joined name."""
    notes: dict[str, Any]
    """What else a resumed run needs, as JSON data."""


class DamagedCheckpointError(RunError):
    pass


def write(folder: Path, checkpoint: Checkpoint) -> None:
    arrays = {name: np.asarray(array) for name, array in checkpoint.arrays.items()}
    folder.mkdir(parents=True)
    # A write that fails inside Orbax leaves its others to print pages of tracebacks.
    durable.require_room(folder, sum(x.nbytes + 2048 for x in arrays.values()) + 16384)
    with _orbax(folder) as (checkpointer, path):
        checkpointer.save(path, unflatten_dict(arrays, sep="/"))
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    for file in files:
        durable.sync(file)
    manifest = {
        "format": FORMAT_VERSION,
        "step": checkpoint.step,
        "notes": checkpoint.notes,
        "arrays": {name: [x.dtype.name, list(x.shape)] for name, x in arrays.items()},
        "files": {file.relative_to(folder).as_posix(): _file_crc(file) for file in files},
    }
    durable.write_text(folder / MANIFEST, json.dumps(manifest | {"crc32": _crc(manifest)}))


def read(folder: Path, shown_as: str) -> Checkpoint:
    """NumPy arrays, whichever devices saved them."""
    manifest = _read_manifest(folder, shown_as)
    for name, checksum in manifest["files"].items():
        try:
            fault = None if _file_crc(folder / name) == checksum else "fails its checksum"
        except FileNotFoundError:
            fault = "is missing"
        if fault:
            raise DamagedCheckpointError(f"{shown_as} is damaged: {name} {fault}")
    with _orbax(folder) as (checkpointer, path):
        tree = checkpointer.restore(path)
    arrays = {name: np.asarray(x) for name, x in flatten_dict(tree, sep="/").items()}
    return Checkpoint(manifest["step"], arrays, manifest["notes"])


def _read_manifest(folder: Path, shown_as: str) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        sound = manifest.pop("crc32") == _crc(manifest)
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        sound = False
    if not sound:
        raise DamagedCheckpointError(f"{shown_as} is damaged: {MANIFEST} is missing or corrupt")
    if manifest["format"] > FORMAT_VERSION:
        raise InputError(f"{shown_as}: a newer Seedbed wrote this checkpoint. Upgrade to open it.")
    return manifest


@contextlib.contextmanager
def _orbax(folder: Path) -> Iterator[tuple[Any, Path]]:
    """A checkpointer, and the path to give it."""
    with contextlib.ExitStack() as stack:
        folder = folder.resolve()
        # Orbax globs its path: under a name such as run[1] it saves what it cannot restore.
        if not re.fullmatch(r"[\w ./:-]+", folder.as_posix(), re.ASCII):
            link = Path(stack.enter_context(tempfile.TemporaryDirectory()), "checkpoint")
            link.symlink_to(folder)
            folder = link
        # This process acts alone, and must not wait for the run's others.
        me = jax.process_index() if jax.distributed.is_initialized() else 0
        alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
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
