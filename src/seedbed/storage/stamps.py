"""Checksums of output files, which show that Seedbed wrote a file and nobody has edited it."""

import contextlib
import dataclasses
import hashlib
import io
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import cast

from seedbed.cache import cache_entry
from seedbed.storage.location import Location, read_bytes
from seedbed.storage.outputs import read_start

_DIGITS = 16


@dataclasses.dataclass(frozen=True)
class Stamp:
    """A comment at a fixed place in a file, with the command's name and a checksum of the rest."""

    command: str
    offset: int
    comment: Callable[[bytes], bytes]
    """Wraps a text so that readers of the file's format ignore it."""

    def added_to(self, content: bytes) -> bytes:
        """Returns the content with its stamp."""
        checksum = hashlib.sha256(content).hexdigest()[:_DIGITS]
        comment = self.comment(self._label + checksum.encode())
        return content[: self.offset] + comment + content[self.offset :]

    def is_on(self, file: Location) -> bool:
        """Says whether the file has this stamp, and is unchanged since it was stamped."""
        end = self.offset + len(self.added_to(b""))
        if self._label not in read_start(file, end):
            return False
        content = read_bytes(file)
        return self.added_to(content[: self.offset] + content[end:]) == content

    @property
    def _label(self) -> bytes:
        return f"Written by seedbed {self.command}, checksum ".encode()


def yaml_stamp(command: str) -> Stamp:
    """Returns a stamp that is a comment on the first line."""
    return Stamp(command, 0, lambda text: b"# " + text + b"\n")


def html_stamp(command: str) -> Stamp:
    """Returns a stamp that is a comment on the line after the document type."""
    return Stamp(command, len("<!doctype html>\n"), lambda text: b"<!-- " + text + b" -->\n")


def png_stamp(command: str) -> Stamp:
    """Returns a stamp that is a text chunk, after the 33 bytes of signature and header."""

    def chunk(text: bytes) -> bytes:
        body = b"tEXtComment\0" + text
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    return Stamp(command, 33, chunk)


def jpeg_stamp(command: str) -> Stamp:
    """Returns a stamp that is a comment segment, after the 20 bytes of Pillow's JFIF header."""
    return Stamp(command, 20, lambda text: b"\xff\xfe" + struct.pack(">H", len(text) + 2) + text)


def stamped_json(content: bytes) -> bytes:
    """Appends a checksum as a line of spaces and tabs, since JSON has no comments."""
    bits = f"{zlib.crc32(content):032b}".encode()
    return content + b"\n" + bits.translate(bytes.maketrans(b"01", b" \t")) + b"\n"


def is_stamped_json(file: Location) -> bool:
    """Says whether the file is unchanged since `stamped_json` made its content."""
    content = read_bytes(file)
    return stamped_json(content[: -len(stamped_json(b""))]) == content


def remember(file: Location) -> None:
    """Keeps the checksum in the cache, for a format that has no place for one, such as CSV."""
    with contextlib.suppress(OSError):  # The file is then never replaced, which loses nothing.
        _record_of(file).touch()


def is_remembered(file: Location) -> bool:
    """Says whether `remember` has been given a file with exactly this content."""
    with contextlib.suppress(OSError):
        return _record_of(file).exists()
    return False


def _record_of(file: Location) -> Path:
    with file.open("rb") as stream:
        digest = hashlib.file_digest(cast(io.BufferedReader, stream), "sha256")
    return cache_entry("outputs", digest.hexdigest())
