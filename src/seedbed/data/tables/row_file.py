"""The file that holds a converted table.

It has the rows, which are of one size, then a few arrays with a value for each row or block, and
then a JSON footer. Each of these has a checksum, which is checked when that part is read.
"""

import contextlib
import hashlib
import json
import os
import struct
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

import google_crc32c
import numpy as np

from seedbed.data.digests import short_digest
from seedbed.data.tables.hashing import row_digests
from seedbed.data.tables.order import BLOCK_ROWS
from seedbed.data.tables.schema import Schema

_ARRAYS = {"digests": "<u8", "targets": "<u8", "times": "<f8", "checksums": "<u4"}
_TRAILER = struct.Struct("<QI")
"""The footer's size and checksum."""
_MAX_FOOTER_BYTES = 2**20
_COPY_BYTES = 2**20


class DamageError(Exception):
    """The file does not hold what was written to it."""


class RowFile:
    """Reads what `write_rows` wrote, and owns the open file. It is not thread-safe."""

    def __init__(self, file: IO[bytes], schema: Schema) -> None:
        self._file = file
        self._row_bytes = schema.dtype.itemsize
        weakref.finalize(self, file.close)
        self.footer = self._read_footer()
        self._arrays: dict[str, np.ndarray] = {}

    def block(self, number: int) -> bytes:
        """Returns one block of rows. Only the last one may be short."""
        first = number * BLOCK_ROWS
        count = min(BLOCK_ROWS, self.footer["rows"] - first)
        content = self._read(first * self._row_bytes, count * self._row_bytes)
        # Damage to the list of checksums shows as a mismatch too.
        place = self.footer["arrays"]["checksums"]["start"] + 4 * number
        if google_crc32c.value(content) != int.from_bytes(self._read(place, 4), "little"):
            raise DamageError
        return content

    def array(self, name: str) -> np.ndarray:
        """Returns `digests`, `targets` or `times` as a read-only memory map."""
        if name not in self._arrays:
            entry = self.footer["arrays"][name]
            dtype = np.dtype(_ARRAYS[name])
            start, size = entry["start"], entry["size"]
            checksum = 0
            for done in range(0, size, _COPY_BYTES):
                content = self._read(start + done, min(_COPY_BYTES, size - done))
                checksum = google_crc32c.extend(checksum, content)
            if checksum != entry["checksum"]:
                raise DamageError
            if not size:
                return np.zeros(0, dtype)
            mapped = np.memmap(self._file, dtype, "r", start, (size // dtype.itemsize,))
            self._arrays[name] = np.asarray(mapped)
        return self._arrays[name]

    def _read(self, start: int, size: int) -> bytes:
        try:
            self._file.seek(start)
            return self._file.read(size)
        except OSError as error:
            raise DamageError from error

    def _read_footer(self) -> dict[str, Any]:
        end = self._file.seek(0, os.SEEK_END) - _TRAILER.size
        if end < 0:
            raise DamageError
        size, checksum = _TRAILER.unpack(self._read(end, _TRAILER.size))
        if not 0 < size <= min(end, _MAX_FOOTER_BYTES):
            raise DamageError
        content = self._read(end - size, size)
        if google_crc32c.value(content) != checksum:
            raise DamageError
        footer: dict[str, Any] = json.loads(content)
        if footer["start"] != end - size:
            raise DamageError
        return footer


def write_rows(
    file: IO[bytes], batches: Iterable[np.ndarray], schema: Schema, folder: str | None = None
) -> None:
    """Writes the batches in one pass. Until the end, the arrays wait in files in `folder`."""
    with contextlib.ExitStack() as stack:
        spools = {
            name: stack.enter_context(tempfile.SpooledTemporaryFile(_COPY_BYTES, dir=folder))
            for name in _ARRAYS
        }
        count = 0
        crc32 = 0
        largest = None
        checksums = _BlockChecksums(BLOCK_ROWS * schema.dtype.itemsize, spools["checksums"])
        for rows in filter(len, batches):
            content = rows.tobytes()
            file.write(content)
            count += len(rows)
            crc32 = zlib.crc32(content, crc32)
            largest = _largest_codes(rows, largest)
            checksums.update(content)
            spools["digests"].write(row_digests(rows, schema).tobytes())
            spools["targets"].write(_targets(rows, schema).tobytes())
            spools["times"].write(rows["time"].tobytes())
        checksums.finish()

        hasher = hashlib.sha256()
        for content in _contents(spools["digests"], spools["targets"]):
            hasher.update(content)
        file.write(bytes(-file.tell() % 8))  # NumPy is slow on arrays that are not aligned.
        arrays = {name: _append(spool, file) for name, spool in spools.items()}

    footer = {
        "rows": count,
        "crc32": crc32,
        "content": f"{short_digest(hasher):016x}",
        "largest": [] if largest is None else largest.tolist(),
        "arrays": arrays,
        "start": file.tell(),
    }
    content = json.dumps(footer).encode()
    file.write(content + _TRAILER.pack(len(content), google_crc32c.value(content)))
    file.flush()


class _BlockChecksums:
    """Writes a checksum for each block of a stream that arrives in pieces of any size."""

    def __init__(self, block_bytes: int, target: IO[bytes]) -> None:
        self._block_bytes = block_bytes
        self._target = target
        self._checksum = 0
        self._filled = 0

    def update(self, content: bytes) -> None:
        done = 0
        while piece := content[done : done + self._block_bytes - self._filled]:
            self._checksum = google_crc32c.extend(self._checksum, piece)
            self._filled += len(piece)
            done += len(piece)
            if self._filled == self._block_bytes:
                self.finish()

    def finish(self) -> None:
        if self._filled:
            self._target.write(self._checksum.to_bytes(4, "little"))
        self._checksum = 0
        self._filled = 0


def _targets(rows: np.ndarray, schema: Schema) -> np.ndarray:
    """Returns each row's class id or the bits of its number, below the bits of any weight."""
    labels = rows["label"].view("<u4") if schema.target.type == "number" else rows["label"]
    targets = labels.astype("<u8")
    if schema.weight:
        targets |= rows["weight"][:, 0].view("<u4").astype("<u8") << 32
    return targets


def _largest_codes(rows: np.ndarray, so_far: np.ndarray | None) -> np.ndarray:
    """Returns each column's largest code, beside the origin of the first row that has it."""
    found = np.stack([rows["codes"].max(0), rows["origin"][rows["codes"].argmax(0)]], 1)
    return found if so_far is None else np.where(found[:, :1] > so_far[:, :1], found, so_far)


def _contents(*spools: IO[bytes]) -> Iterator[bytes]:
    for spool in spools:
        spool.seek(0)
        while content := spool.read(_COPY_BYTES):
            yield content


def _append(spool: IO[bytes], file: IO[bytes]) -> dict[str, int]:
    start = file.tell()
    checksum = 0
    for content in _contents(spool):
        file.write(content)
        checksum = google_crc32c.extend(checksum, content)
    return {"start": start, "size": file.tell() - start, "checksum": checksum}
