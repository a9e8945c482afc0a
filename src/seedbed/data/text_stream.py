"""Streams the lines of a text file that may be compressed, and too large for memory."""

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from seedbed.config.text import NOT_TEXT, decode, is_plausible_cp1252
from seedbed.errors import DataError, InputError

MAX_LINE_CHARACTERS = 2**19

_SAMPLE_BYTES = 2**22


class TextStream:
    """A text file, possibly in gzip, whose encoding is taken from its first few megabytes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reporting_errors(), path.open("rb") as file:
            self.is_gzip = file.read(2) == b"\x1f\x8b"
        with self._reporting_errors(), self._open() as file:
            sample = _whole_characters(file.read(_SAMPLE_BYTES))
        try:
            self.encoding = decode(sample, path).encoding
        except InputError as error:
            raise DataError(f"{error} A table may also be a Parquet file.") from None

    def lines(self) -> Iterator[str]:
        """Yields every line. Raises a DataError at the first that does not fit the encoding."""
        codec = "utf_8_sig" if self.encoding == "utf_8" else self.encoding
        # Escaping the bad bytes lets the error name their line. Wide encodings cannot do that.
        errors = "surrogateescape" if self.encoding in ("utf_8", "cp1252") else "strict"
        with self._reporting_errors(), io.TextIOWrapper(self._open(), codec, errors) as file:
            number = 0
            while line := file.readline(MAX_LINE_CHARACTERS):
                number += 1
                if len(line) == MAX_LINE_CHARACTERS:
                    fault = f"is longer than the limit of {MAX_LINE_CHARACTERS:,} characters"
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
        return gzip.open(self.path) if self.is_gzip else self.path.open("rb")

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
            raise DataError(
                f"{self.path}: is cut short or damaged ({error}). Copy it again."
            ) from None
        except OSError as error:
            raise DataError(f"{self.path}: cannot be read: {error.strerror}.") from None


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
