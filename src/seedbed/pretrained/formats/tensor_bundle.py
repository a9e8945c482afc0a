"""Reads a TensorFlow checkpoint: PREFIX.index, a sorted table, and PREFIX.data-* beside it."""

import contextlib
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
_INTEGER_TYPES = {3: np.int32, 9: np.int64}
_SLICE = "\0"
"""What the key of a part of a tensor begins with."""
_SCHEMA = {
    "Header": "shards:int32",
    "Dimension": "size:int64",
    "Shape": "unused:int32 dimensions:Dimension*",
    "Entry": "dtype:int32 shape:Shape shard:int32 offset:int64 size:int64 checksum:fixed32 "
    "slices:bytes*",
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
    """The tensors of a TensorFlow checkpoint. `keys` lists the names of the floating-point ones."""

    def __init__(self, index: Path) -> None:
        self.index = index
        try:
            if index.stat().st_size > _MAX_INDEX_BYTES:
                raise ValueError("too large")
            table = dict(_table(index.read_bytes()))
            self._shards = message_class(_SCHEMA, "Header").FromString(table.pop(b"")).shards
            entry = message_class(_SCHEMA, "Entry")
            self._entries = {
                key.decode(errors="surrogateescape"): entry.FromString(x)
                for key, x in table.items()
            }
        except (ValueError, IndexError, KeyError, struct.error, DecodeError):
            raise InputError(
                f"{index}: is damaged or cut short, or is no TensorFlow checkpoint's index. "
                "Copy it again."
            ) from None
        self.keys = [
            key
            for key, x in self._entries.items()
            if x.dtype in _FLOAT_TYPES and not key.startswith(_SLICE)
        ]

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def shape(self, key: str) -> tuple[int, ...]:
        """Returns a tensor's shape, without reading it."""
        return tuple(dimension.size for dimension in self._entries[key].shape.dimensions)

    def read(self, key: str) -> np.ndarray:
        """Returns one tensor, after verifying its checksum. Floats become float32."""
        entry = self._entries[key]
        if entry.slices:
            return self._from_slices(key)
        content = self._content(key)
        if checksum(content) != entry.checksum:
            raise self._damaged(key)
        try:
            dtype = (_FLOAT_TYPES | _INTEGER_TYPES)[entry.dtype]
            tensor = np.frombuffer(content, dtype).reshape(self.shape(key))
        except (KeyError, ValueError):
            raise InputError(f"{self.index}: {key} is not an array of numbers.") from None
        return tensor.astype(np.float32, copy=False) if entry.dtype in _FLOAT_TYPES else tensor

    def read_string(self, key: str) -> bytes:
        """Returns a tensor that is one string, after verifying its checksum."""
        content = self._content(key)
        # The string follows its length and that length's checksum. The tensor's checksum covers
        # the length in four bytes, where the file has a variable number.
        with contextlib.suppress(IndexError, struct.error):
            (length,), start = _varints(content, 0, 1)
            if checksum(struct.pack("<I", length) + content[start:]) == self._entries[key].checksum:
                return content[start + 4 :]
        raise self._damaged(key)

    def _from_slices(self, key: str) -> np.ndarray:
        """Joins a variable that was saved in shards. Their keys sort by their first row."""
        slices = [self.read(x) for x in self._entries if x.startswith(f"{_SLICE}{key}\0\1")]
        rows, *others = self.shape(key) or (0,)
        are_rows = all(x.ndim and list(x.shape[1:]) == others for x in slices)
        if not (slices and are_rows and sum(map(len, slices)) == rows):
            raise InputError(
                f"{self.index}: {key} is split other than by rows. Save it again, unsharded."
            )
        return np.concatenate(slices)

    def _file_of(self, key: str) -> Path:
        return self.index.with_suffix(f".data-{self._entries[key].shard:05}-of-{self._shards:05}")

    def _content(self, key: str) -> bytes:
        entry, file = self._entries[key], self._file_of(key)
        if not file.is_file():
            raise InputError(f"{file}: is missing. Copy the checkpoint's files together.")
        if not 0 <= entry.offset <= entry.offset + entry.size <= file.stat().st_size:
            raise InputError(f"{file}: is cut short. Copy it again.")
        with file.open("rb") as stream:
            stream.seek(entry.offset)
            return stream.read(entry.size)

    def _damaged(self, key: str) -> InputError:
        return InputError(f"{self._file_of(key)}: {key} fails its checksum. Copy it again.")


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
