"""Reads a text file as editors and spreadsheets save it."""

import codecs
from pathlib import Path

from seedbed.errors import InputError, LimitError

_ENCODING_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: Path, max_mib: int) -> str:
    """UTF-8, or what a byte-order mark says; every kind of line end becomes a line feed."""
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            # A read reserves all that it asks for, so the file is read in pieces. A pipe has no
            # size, so the pieces are counted too.
            raw = bytearray()
            while max(size, len(raw)) <= max_mib * 2**20 and (piece := file.read(2**16)):
                raw += piece
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error
    if max(size, len(raw)) > max_mib * 2**20:
        raise LimitError(f"{path}: is larger than the limit of {max_mib} MiB for such a file.")
    marked = (name for mark, name in _ENCODING_BY_MARK.items() if raw.startswith(mark))
    try:
        text = raw.decode(next(marked, "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: is not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{path}: is not UTF-8 text. Save the file as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
