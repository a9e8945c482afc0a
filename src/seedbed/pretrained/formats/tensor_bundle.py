"""Reads a TensorFlow checkpoint: PREFIX.index, a sorted table, and PREFIX.data-* beside it."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from google.protobuf.message import DecodeError

from seedbed.errors import InputError
from seedbed.protos import checksum, message_class

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_BYTES = 48
_MAX_INDEX_BYTES = 2**28
_FLOAT_TYPES = {1: np.float32, 2: np.float64, 14: jnp.bfloat16, 19: np.float16}
_SCHEMA = {
    "Header": "shards:int32",
    "Dimension": "size:int64",
    "Shape": "unused:int32 dimensions:Dimension*",
    "Entry": "dtype:int32 shape:Shape shard:int32 offset:int64 size:int64 checksum:fixed32",
}


def find_index(path: Path) -> Path | None:
    """Returns the index file for a prefix, a checkpoint's file, or a folder's newest checkpoint."""
    if not path.is_dir():
        index = Path(re.sub(r"\.(index|data-[0-9]+-of-[0-9]+)$", "", str(path)) + ".index")
        return index if index.is_file() else None
    indexes = [file for file in path.iterdir() if file.suffix == ".index"]
    return max(indexes, key=_numbers_in_name, default=None)


def _numbers_in_name(file: Path) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", file.name)]


class TensorBundle:
    """The floating-point tensors of a TensorFlow checkpoint. `keys` lists their names."""

    def __init__(self, index: Path) -> None:
        self._index = index
        try:
            if index.stat().st_size > _MAX_INDEX_BYTES:
                raise ValueError("too large")
            table = dict(_table(index.read_bytes()))
            self._shards = message_class(_SCHEMA, "Header").FromString(table.pop(b"")).shards
            entry = message_class(_SCHEMA, "Entry")
            entries = {
                key.decode(errors="replace"): entry.FromString(x) for key, x in table.items()
            }
        except (ValueError, IndexError, KeyError, struct.error, DecodeError):
            raise InputError(
                f"{index}: is damaged, or not the index of a TensorFlow checkpoint. Copy it again."
            ) from None
        self._entries = {key: x for key, x in entries.items() if x.dtype in _FLOAT_TYPES}
        self.keys = list(self._entries)

    def read(self, key: str) -> np.ndarray:
        """Returns one tensor as float32, after verifying its checksum."""
        entry = self._entries[key]
        file = self._index.with_suffix(f".data-{entry.shard:05}-of-{self._shards:05}")
        if not file.is_file():
            raise InputError(f"{file}: is missing. Copy the checkpoint's files together.")
        with file.open("rb") as stream:
            stream.seek(entry.offset)
            content = stream.read(min(entry.size, file.stat().st_size))
        if len(content) != entry.size or checksum(content) != entry.checksum:
            raise InputError(f"{file}: {key} is cut short or fails its checksum. Copy it again.")
        shape = [dimension.size for dimension in entry.shape.dimensions]
        return np.frombuffer(content, _FLOAT_TYPES[entry.dtype]).reshape(shape).astype(np.float32)


def _table(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields the entries of a LevelDB table, whose footer points to an index of its blocks."""
    if not content.endswith(_MAGIC):
        raise ValueError("no table")
    (*_, offset, size), _ = _varints(content, len(content) - _FOOTER_BYTES, 4)
    for _, pointer in _block(content, offset, size):
        yield from _block(content, *_varints(pointer, 0, 2)[0])


def _block(content: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    block = content[offset : offset + size + 1]
    is_compressed = block[-1]
    (stated,) = struct.unpack_from("<I", content, offset + size + 1)
    if is_compressed or checksum(block) != stated:
        raise ValueError("unreadable block")
    (restarts,) = struct.unpack_from("<I", block, size - 4)
    position = 0
    key = b""
    while position < size - 4 * (restarts + 1):
        (shared, unshared, length), position = _varints(block, position, 3)
        key = key[:shared] + block[position : position + unshared]
        position += unshared + length
        yield key, block[position - length : position]


def _varints(content: bytes, position: int, count: int) -> tuple[list[int], int]:
    """Returns `count` variable-length integers, and the position after them."""
    numbers = []
    for _ in range(count):
        number = 0
        for shift in range(0, 70, 7):
            number |= (content[position] & 127) << shift
            position += 1
            if content[position - 1] < 128:
                break
        numbers.append(number)
    return numbers, position
