"""Turns bytes into text. Every reader of a user's text files gets its encoding from here."""

import re
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
from charset_normalizer.utils import identify_sig_or_bom

from seedbed.errors import InputError, LimitError

NOT_TEXT = "is not UTF-8 text. Save the file as UTF-8."

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# Almost any bytes are valid cp1252. Control characters show that they are binary, and the UTF-8
# forms of accented letters and typographic punctuation show that they are damaged or mixed text.
_NOT_CP1252 = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]|[\xc2\xc3][\x80-\xbf]|\xe2\x80")


class Decoded(NamedTuple):
    """A text without its byte-order mark, and Python's name for the encoding that it had."""

    text: str
    encoding: str


def decode(raw: bytes | bytearray, path: Path) -> Decoded:
    """Decodes UTF-8, UTF-16 or UTF-32 with a byte-order mark, or cp1252, which Excel writes.

    Raises an InputError that names `path` if the bytes are binary or damaged.
    """
    # With no chunk to score, the library guesses nothing: it takes the first encoding that fits,
    # in the order byte-order mark, UTF-8, cp1252.
    match = charset_normalizer.from_bytes(
        raw, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None or (match.encoding == "cp1252" and not is_plausible_cp1252(raw)):
        before_fault, fault, _ = raw.decode(errors="replace").partition("\ufffd")
        line = before_fault.count("\n") + 1 if fault else 1
        raise InputError(f"{path}:{line}: {NOT_TEXT}")
    text = str(match)
    if "\0" in text:
        raise InputError(f"{path}: {NOT_TEXT}")
    return Decoded(text, match.encoding)


def is_plausible_cp1252(raw: bytes | bytearray) -> bool:
    """Returns False for bytes that are valid cp1252, but are really binary or damaged Unicode."""
    return byte_order_mark(raw)[0] is None and not _NOT_CP1252.search(raw)


def byte_order_mark(raw: bytes | bytearray) -> tuple[str | None, int]:
    """Returns the encoding that the leading byte-order mark names, if any, and the mark's size."""
    encoding, mark = identify_sig_or_bom(raw)
    return (encoding, len(mark)) if encoding in _ENCODINGS else (None, 0)


def read_text(path: Path, max_mib: int) -> str:
    """Returns the text of a file, with every kind of line ending turned into a line feed."""
    text = decode(read_bytes(path, max_mib), path).text
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_bytes(path: Path, max_mib: int) -> bytearray:
    """Returns the content of a file. Raises a LimitError if it is larger than `max_mib` MiB."""
    max_bytes = max_mib * 2**20
    raw = bytearray()
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            # A read reserves all that it asks for, so the file is read in pieces. A pipe has no
            # size, so the pieces are counted too.
            while max(size, len(raw)) <= max_bytes and (piece := file.read(2**16)):
                raw += piece
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error
    if max(size, len(raw)) > max_bytes:
        raise LimitError(f"{path}: is larger than the limit of {max_mib} MiB for such a file.")
    return raw
