"""One checkpoint's folder: `arrays/`, written by Orbax, and `manifest.json`.

Orbax restores a flipped bit without complaint, so the manifest holds a checksum of every array,
and one of itself.
"""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orbax.checkpoint as ocp
from flax.traverse_util import flatten_dict, unflatten_dict

from seedbed.checkpoints import durable
from seedbed.errors import InputError, RunError

FORMAT_VERSION = 1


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
    with _checkpointer() as checkpointer:
        checkpointer.save((folder / "arrays").absolute(), unflatten_dict(arrays, sep="/"))
    manifest = {
        "format": FORMAT_VERSION,
        "step": checkpoint.step,
        "notes": checkpoint.notes,
        "arrays": {name: _describe(array) for name, array in arrays.items()},
    }
    durable.write_text(folder / "manifest.json", json.dumps(manifest | {"crc32": _crc(manifest)}))


def read(folder: Path) -> Checkpoint:
    """NumPy arrays, whichever devices saved them."""
    manifest = _read_manifest(folder)
    try:
        with _checkpointer() as checkpointer:
            arrays = flatten_dict(checkpointer.restore((folder / "arrays").absolute()), sep="/")
    except MemoryError:
        raise
    except Exception as error:  # Orbax and TensorStore report damage in many types.
        cause = str(error).partition("\n")[0][:200]
        raise DamagedCheckpointError(f"{folder} is damaged: {cause}") from error
    for name, expected in manifest["arrays"].items():
        if name not in arrays or _describe(np.asarray(arrays[name])) != expected:
            raise DamagedCheckpointError(f"{folder} is damaged: {name} fails its checksum")
    arrays = {name: np.asarray(arrays[name]) for name in manifest["arrays"]}
    return Checkpoint(manifest["step"], arrays, manifest["notes"])


def _read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((folder / "manifest.json").read_bytes())
        sound = manifest.pop("crc32") == _crc(manifest)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        sound = False
    if not sound:
        raise DamagedCheckpointError(f"{folder} is damaged: manifest.json is missing or corrupt")
    if manifest["format"] > FORMAT_VERSION:
        raise InputError(f"{folder}: a newer Seedbed wrote this checkpoint. Upgrade to open it.")
    return manifest


def _checkpointer() -> ocp.Checkpointer:
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler())


def _describe(array: np.ndarray) -> dict[str, Any]:
    checksum = zlib.crc32(array.ravel().view(np.uint8).data)
    return {"shape": list(array.shape), "dtype": array.dtype.name, "crc32": checksum}


def _crc(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())
