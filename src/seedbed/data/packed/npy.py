"""Streams the arrays in .npy and .npz files. Nothing is ever unpickled."""

import contextlib
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from seedbed.errors import DataError, did_you_mean
from seedbed.storage import Location
from seedbed.storage.ranges import RangedFile

_ZIP_HEADER = struct.Struct("<26xHH")
"""A member's own header, which ends with the lengths of the two fields before its content."""
_FAULTS = (
    *(OSError, ValueError, EOFError, SyntaxError, TypeError, RuntimeError, struct.error),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


class StoredArray(NamedTuple):
    """An array whose header has been read."""

    shape: tuple[int, ...]
    dtype: np.dtype
    is_fortran: bool
    stream: IO[bytes]
    """The values, from the first one on."""
    offset: int | None
    """Where the values start in the file, or None if they are compressed."""

    @property
    def row_bytes(self) -> int:
        """The size of one item along the first axis."""
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def total_bytes(self) -> int:
        """The size of all the values."""
        return math.prod(self.shape) * self.dtype.itemsize

    def values(self) -> np.ndarray:
        """Reads the whole array into memory."""
        values = np.frombuffer(self.read(self.total_bytes), self.dtype)
        return values.reshape(self.shape, order="F" if self.is_fortran else "C")

    def read(self, size: int) -> bytes:
        """Returns the next bytes of the values."""
        content = self.stream.read(size)
        if len(content) < size:
            raise EOFError("it is cut short")
        return content


def keys_in(path: Location) -> list[str | None]:
    """Returns the names of the arrays in a .npz file, or only None for a .npy file."""
    if path.suffix.lower() != ".npz":
        return [None]
    with _reading(path) as stream, zipfile.ZipFile(stream) as archive:
        return [x.removesuffix(".npy") for x in archive.namelist() if x.endswith(".npy")]


@contextlib.contextmanager
def opened_array(path: Location, key: str | None) -> Iterator[StoredArray]:
    """Yields an array, and turns any failure to read it into a DataError that names the file."""
    with _reading(path) as stream, contextlib.ExitStack() as stack:
        start: int | None = 0
        if path.suffix.lower() == ".npz":
            keys = [str(each) for each in keys_in(path)]
            if key not in keys:
                hint = did_you_mean(key or "", keys)
                raise DataError(f"{path}: has no array {key}. Set the source's key. {hint}")
            archive = stack.enter_context(zipfile.ZipFile(stream))
            member = archive.getinfo(f"{key}.npy")
            start = None
            if member.compress_type == zipfile.ZIP_STORED:
                stream.seek(member.header_offset)
                lengths = _ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size))
                start = member.header_offset + _ZIP_HEADER.size + sum(lengths)
            values = stack.enter_context(archive.open(member))
        elif key is not None:
            raise DataError(f"{path}: holds one array, without a name. Unset the key {key}.")
        else:
            values = stream
        if np.lib.format.read_magic(values) == (1, 0):
            shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(values)
        else:
            shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(values)
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {shape}")
        offset = None if start is None else start + values.tell()
        yield StoredArray(shape, dtype, is_fortran, values, offset)


@contextlib.contextmanager
def _reading(path: Location) -> Iterator[IO[bytes]]:
    try:
        with RangedFile(path).stream() as stream:
            yield stream
    except _FAULTS as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"{path}: cannot be read as NumPy's format ({cause}).") from None
