"""Streams the lines of a text file that may be compressed, and too large for memory."""

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from seedbed.config.text import NOT_TEXT, decode, is_plausible_cp1252
from seedbed.errors import DataError, InputError, require_extra

MAX_LINE_CHARACTERS = 2**19

_SAMPLE_BYTES = 2**22
_ZSTD_SIGNATURES = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # pzstd starts with the second.


class TextStream:
    """A text file, possibly in gzip or zstd, whose first few megabytes tell its encoding."""

    def __init__(
        self,
        path: Path,
        max_line: int = MAX_LINE_CHARACTERS,
        hint: str = " A table may also be a Parquet file.",
    ) -> None:
        """`max_line` limits a line's characters. `hint` is for a file that is not text."""
        self.path = path
        self._max_line = max_line
        with self._reporting_errors(), path.open("rb") as file:
            signature = file.read(4)
        self.is_gzip = signature.startswith(b"\x1f\x8b")
        self._is_zstd = signature in _ZSTD_SIGNATURES
        with self._reporting_errors(), self._open() as file:
            sample = _whole_characters(file.read(_SAMPLE_BYTES))
        try:
            self.encoding = decode(sample, path).encoding
        except InputError as error:
            raise DataError(f"{error}{hint}") from None

    def lines(self) -> Iterator[str]:
        """Yields every line. Raises a DataError at the first that does not fit the encoding."""
        codec = "utf_8_sig" if self.encoding == "utf_8" else self.encoding
        # Escaping the bad bytes lets the error name their line. Wide encodings cannot do that.
        errors = "surrogateescape" if self.encoding in ("utf_8", "cp1252") else "strict"
        with self._reporting_errors(), io.TextIOWrapper(self._open(), codec, errors) as file:
            number = 0
            while line := file.readline(self._max_line):
                number += 1
                if len(line) == self._max_line:
                    fault = f"is longer than the limit of {self._max_line:,} characters"
                    raise DataError(f"{self.path}:{number}: {fault}.")
                self._check_encoding(line, number)
                yield line

    def refuse_mixed_encodings(self) -> None:
        """Checks all of a cp1252 file, since another reader would misread UTF-8 in it silently."""
        if self.encoding == "cp1252":
            for _ in self.lines():
                pass

    def _check_encoding(self, line: str, number: int) -> None:
        try:
            line.encode()
        except UnicodeEncodeError:
            raise DataError(f"{self.path}:{number}: {NOT_TEXT}") from None
        if self.encoding == "cp1252" and not is_plausible_cp1252(line.encode("cp1252")):
            raise DataError(
                f"{self.path}:{number}: is not cp1252 text, unlike the start of the file. "
                "Save the file as UTF-8."
            )

    def _open(self) -> io.BufferedReader | gzip.GzipFile:
        if not self._is_zstd:
            return gzip.open(self.path) if self.is_gzip else self.path.open("rb")
        require_extra("text", f"{self.path}: reading zstd", "pyarrow")
        import pyarrow

        return io.BufferedReader(pyarrow.CompressedInputStream(str(self.path), "zstd"))

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, UnicodeError, OSError) as error:
            if isinstance(error, OSError) and error.errno:  # A decompressor's errors have none.
                raise DataError(f"{self.path}: cannot be read: {error.strerror}.") from None
            raise DataError(
                f"{self.path}: is cut short or damaged ({error}). Copy it again."
            ) from None


def _whole_characters(sample: bytes) -> bytes:
    """Shortens the start of a longer file so that it does not end inside a character."""
    if len(sample) < _SAMPLE_BYTES:
        return sample
    for end in range(len(sample) - 4, 0, -4):  # UTF-32 has four bytes per character.
        continues_utf_8 = 0x80 <= sample[end] <= 0xBF
        continues_utf_16 = any(0xDC <= byte <= 0xDF for byte in sample[end : end + 2])
        if not (continues_utf_8 or continues_utf_16):
            return sample[:end]
    return sample
