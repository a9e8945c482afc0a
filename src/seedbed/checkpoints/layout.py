"""One checkpoint's folder: its parts, and a `manifest.json` that says what each of them holds.

Orbax can restore a flipped bit without complaint, so the manifest holds a checksum of every file
and one of itself, and no file is parsed before it has passed.

| Format | Parts |
|---|---|
| 1 | `arrays/` holds every array whole. A small state on one host is still written like this. |
| 2 | The same, but a large table is a `.npy` file for each chunk. It is no longer written. |
| 3 | Each folder in `shards/` holds some of the regions that one host had. |
"""

import json
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from seedbed.checkpoints import parts, regions
from seedbed.checkpoints.pieces import Part
from seedbed.checkpoints.regions import Region
from seedbed.chunked import Chunked
from seedbed.errors import InputError, RunError
from seedbed.storage import Location, durable, read_bytes

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
ONLY_PART = "arrays"

Manifest = dict[str, Any]


class Checkpoint(NamedTuple):
    """Everything that is saved at one step."""

    step: int
    arrays: Mapping[str, Any]
    """The arrays by name, such as `params/head/bias`: in memory, on the devices or in files."""
    notes: dict[str, Any]
    """What else a resumed run needs, as JSON data."""


class Receipt(NamedTuple):
    """What has been written of a checkpoint, as JSON data."""

    files: dict[str, int]
    """The checksum of each file, by its path in the checkpoint."""
    pieces: list[tuple[str, str, Region]]
    """The name of the array, the part and the region of each piece."""


class StoredPiece(NamedTuple):
    """Where a region of an array is stored."""

    region: Region
    part: str
    key: str | None
    """Its name within the part, or None if the part is a `.npy` file."""


class DamagedCheckpointError(RunError):
    """One of a checkpoint's files is missing or fails its checksum."""


def write_part(folder: Path, name: str, part: Part) -> Receipt:
    """Writes a part into a checkpoint's local folder, and waits until it is on the disk."""
    arrays = {_key(x.name, x.region, x.is_whole): x.values for x in part.pieces}
    parts.write(folder / name, arrays)
    files = sorted(path for path in (folder / name).rglob("*") if path.is_file())
    for file in files:
        durable.sync(file)
    checksums = {file.relative_to(folder).as_posix(): file_crc(file) for file in files}
    return Receipt(checksums, [(piece.name, name, piece.region) for piece in part.pieces])


def describe(checkpoint: Checkpoint) -> Manifest:
    """Returns the part of the manifest that is known before anything is written."""
    arrays = checkpoint.arrays
    return {
        "step": checkpoint.step,
        "notes": checkpoint.notes,
        "arrays": {name: [x.dtype.name, list(x.shape)] for name, x in arrays.items()},
        "tables": [
            name
            for name, x in arrays.items()
            if isinstance(x, Chunked) or getattr(x, "is_table", False)
        ],
    }


def manifest_text(description: Manifest, receipts: Sequence[Receipt]) -> str:
    """Returns the manifest of a checkpoint whose parts have all been written."""
    pieces: dict[str, list[tuple[str, Region]]] = {name: [] for name in description["arrays"]}
    for receipt in receipts:
        for name, part, region in receipt.pieces:
            pieces[name].append((part, region))
    for name, (_, shape) in description["arrays"].items():
        written = sum(regions.size_of(region) for _, region in pieces[name])
        assert written == regions.size_of(regions.whole(shape)), f"{name} was not written whole."
    files = {name: crc for receipt in receipts for name, crc in receipt.files.items()}
    manifest = {"format": 1, **description, "files": files}
    if not all(name.startswith(f"{ONLY_PART}/") for name in files):
        manifest |= {"format": FORMAT_VERSION, "pieces": pieces}
    return json.dumps(manifest | {"crc32": _crc(manifest)})


def read_manifest(folder: Location) -> Manifest:
    """Returns a checkpoint's manifest, if it passes its checksum and its format is known."""
    try:
        manifest: Manifest = json.loads(read_bytes(folder / MANIFEST))
        is_intact = manifest.pop("crc32") == _crc(manifest)
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        is_intact = False
    if not is_intact:
        raise DamagedCheckpointError(f"{folder} is damaged: {MANIFEST} is missing or corrupt")
    if manifest["format"] > FORMAT_VERSION:
        raise InputError(f"{folder}: a newer Seedbed wrote this checkpoint. Upgrade to open it.")
    return manifest


def stored_pieces(manifest: Manifest, name: str) -> list[StoredPiece]:
    """Returns the pieces that tile one array, in any of the formats."""
    shape = manifest["arrays"][name][1]
    whole = regions.whole(shape)
    if "pieces" in manifest:
        listed = [(tuple(map(tuple, region)), part) for part, region in manifest["pieces"][name]]
        return [StoredPiece(x, part, _key(name, x, x == whole)) for x, part in listed]
    if rows := manifest.get("rows_a_chunk", {}).get(name):
        return [
            StoredPiece(
                ((start, min(start + rows, shape[0])), *whole[1:]),
                f"tables/{name}/{number:05}.npy",
                None,
            )
            for number, start in enumerate(range(0, shape[0], rows))
        ]
    return [StoredPiece(whole, ONLY_PART, name)]


def files_by_part(manifest: Manifest) -> dict[str, dict[str, int]]:
    """Groups the checksums by part, in the order of the hosts that wrote them."""
    depths = {ONLY_PART: 1, "shards": 2}  # Each file in `tables` is a part of its own.
    grouped: dict[str, dict[str, int]] = {}
    for name, checksum in manifest["files"].items():
        folders = name.split("/")
        grouped.setdefault("/".join(folders[: depths.get(folders[0])]), {})[name] = checksum
    return grouped


def is_table(manifest: Manifest, name: str) -> bool:
    """Returns whether the array is an embedding table, or mirrors one."""
    return name in (manifest.get("tables") or manifest.get("rows_a_chunk") or ())


def file_crc(path: Path) -> int:
    """Returns the CRC-32 of a file."""
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(2**22):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _key(name: str, region: Region, is_whole: bool) -> str:
    return name if is_whole else f"{name}@{'_'.join(str(start) for start, _ in region)}"


def _crc(manifest: Manifest) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())
