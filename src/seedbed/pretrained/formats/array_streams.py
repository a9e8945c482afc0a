"""Reads files of arrays, which may be in gzip, up to a limit on their unpacked size."""

import contextlib
import gzip
import math
import tokenize
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np

from seedbed.errors import InputError, LimitError

MAX_ARRAYS = 100_000

_GZIP = b"\x1f\x8b"
_MAX_LINE = 1024


class BoundedStream:
    """A file's unpacked bytes. A read that would pass `limit` fails before it takes any memory."""

    def __init__(self, path: Path, file: BinaryIO, limit: int) -> None:
        self.path = path
        self._file = file
        self._limit = limit
        self._left = limit

    def read(self, size: int) -> bytes:
        """Returns exactly `size` bytes, or raises EOFError."""
        self._count(size)
        found = self._file.read(size)
        if len(found) < size:
            raise EOFError
        return found

    def readline(self) -> bytes:
        """Returns the next line, or the start of a very long one."""
        line = self._file.readline(_MAX_LINE)
        self._count(len(line))
        return line

    def is_at_end(self) -> bool:
        """Returns whether nothing is left. Reaching the end also verifies gzip's checksum."""
        return not cast(gzip.GzipFile, self._file).peek(1)

    def _count(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise LimitError(
                f"{self.path}: unpacks to more than {self._limit / 2**20:,.0f} MiB, the limit for "
                "this model. It is a checkpoint of a far larger model, or it is damaged."
            )


@contextlib.contextmanager
def open_stream(path: Path, limit: int) -> Iterator[BoundedStream]:
    """Opens a file, and turns the errors of a cut or damaged one into an `InputError`."""
    advice = "Copy it again, or use another checkpoint."
    try:
        with path.open("rb") as file:
            if not file.peek(1):
                raise EOFError
            unpacked = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
            yield BoundedStream(path, cast(BinaryIO, unpacked), limit)
    except EOFError:
        raise InputError(f"{path}: is cut short. {advice}") from None
    except (gzip.BadGzipFile, zlib.error, ValueError, tokenize.TokenError) as error:
        raise InputError(f"{path}: is damaged ({str(error)[:200]}). {advice}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). {advice}") from None


def array_of(content: bytes, dtype: np.dtype, shape: tuple[int, ...], fortran: bool) -> np.ndarray:
    """Returns a view of bytes as an array. Raises ValueError if they do not fill the shape."""
    if len(content) != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"an array of shape {shape} has {len(content):,} bytes")
    return np.frombuffer(content, dtype).reshape(shape, order="F" if fortran else "C")


def read_npy_sequence(stream: BoundedStream) -> list[np.ndarray]:
    """Returns the arrays that `numpy.save` wrote into one file, one after another."""
    arrays: list[np.ndarray] = []
    file = cast(BinaryIO, stream)
    while not stream.is_at_end():
        if len(arrays) == MAX_ARRAYS:
            raise LimitError(f"{stream.path}: exceeds the limit of {MAX_ARRAYS:,} arrays.")
        # `numpy.load` would reserve whatever size a header states.
        if np.lib.format.read_magic(file) != (1, 0):
            raise ValueError("an array has a header that is not for plain numbers")
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.kind not in "biuf" or min(shape, default=0) < 0:
            raise ValueError(f"it holds {dtype} of shape {shape}, which is not plain numbers")
        content = stream.read(math.prod(shape) * dtype.itemsize)
        arrays.append(array_of(content, dtype, shape, fortran))
    return arrays
