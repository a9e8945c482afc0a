"""Text files, read as bytes."""

import codecs
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from seedbed.config import setting
from seedbed.config.text import byte_order_mark
from seedbed.data import findings
from seedbed.data.images import is_image_name
from seedbed.data.listing import files_matching
from seedbed.data.paths import PathOrUrl
from seedbed.data.sequences.documents import Documents, StoredDocuments
from seedbed.data.source import Record, SourceConfig
from seedbed.errors import DataError, UnreadableRecordError, some_of

logger = logging.getLogger(__name__)

_WIDE_ENCODINGS = {"utf_16": "UTF-16", "utf_32": "UTF-32"}
_BYTES_TO_SNIFF = 4096


class TextFiles(SourceConfig):
    """Text files, read as bytes. Each file is one document."""

    data_kind: ClassVar[str] = "text"
    default_recipe: ClassVar[str] = "quick_gpt"

    files: tuple[PathOrUrl, ...] = setting("Files, folders or patterns.", min_length=1)
    skip_binary: bool = setting(
        "Leave out images and other files that are not text. `--data` sets it for folders.",
        default=False,
    )

    def open(self) -> Documents:
        paths = files_matching(self.files, "text files", folders_too=True)
        return Texts(self._without_binary(paths) if self.skip_binary else paths)

    def _without_binary(self, paths: list[Path]) -> list[Path]:
        is_kept = {path: is_text(path) for path in paths}
        if not any(is_kept.values()):
            raise DataError(f"{self.files[0]}: holds no text file. Give another path with --data.")
        if others := [str(path) for path in paths if not is_kept[path]]:
            findings.note("left_out", others, "is not text")
            logger.warning("Left out, as they are not text: %s.", some_of(others))
        return [path for path in paths if is_kept[path]]


class Texts(StoredDocuments):
    """Text files as they are stored, less any byte-order mark. UTF-16 and UTF-32 become UTF-8."""

    def __init__(self, paths: Sequence[Path]) -> None:
        if not (files := findings.read_each("unreadable", paths, _inspect)):
            raise DataError(f"{paths[0].parent}: no text file of the split can be read.")
        if crlf := [str(path) for path, file in files.items() if file.has_crlf]:
            logger.warning(
                "%s: lines end in CRLF, and both bytes are tokens. Save with LF to avoid that.",
                some_of(crlf),
            )
        self._paths, self._files = list(files), list(files.values())
        super().__init__(self._paths, "text")
        self._root = os.path.commonpath(list({path.parent for path in files}))
        self.lengths = np.array([file.length for file in self._files])

    def span(self, index: int, start: int, stop: int) -> Record:
        file = self._files[index]
        if file.converted is not None:
            return {"bytes": np.frombuffer(file.converted[start:stop], np.uint8)}
        offset = file.offset + start
        try:
            found = np.fromfile(self._paths[index], np.uint8, stop - start, offset=offset)
        except (OSError, ValueError) as error:
            raise UnreadableRecordError(f"cannot be read: {error}") from error
        if len(found) < stop - start:
            raise UnreadableRecordError("has become shorter since it was opened")
        return {"bytes": found}

    def key(self, index: int) -> str:
        return os.path.relpath(self._paths[index], self._root)

    def place(self, index: int) -> str:
        return str(self._paths[index])


def is_text(path: Path) -> bool:
    """Returns whether a file is text, judging by its name and its first few kilobytes."""
    if is_image_name(path.name):
        return False
    head = _read(path, _BYTES_TO_SNIFF)
    encoding, _ = byte_order_mark(head)
    return encoding in _WIDE_ENCODINGS or b"\0" not in head


def is_plain_text(path: Path) -> bool:
    """Returns whether a file starts as UTF-8 without control characters, as ids hardly could."""
    start = codecs.getincrementaldecoder("utf-8")("replace").decode(_read(path, _BYTES_TO_SNIFF))
    return bool(start) and not re.search("[\0-\x08\ufffd]", start)


class _TextFile(NamedTuple):
    offset: int
    length: int
    has_crlf: bool
    converted: bytes | None = None
    """The text in UTF-8, if the file has another encoding."""


def _inspect(path: Path) -> _TextFile:
    head = _read(path, _BYTES_TO_SNIFF)
    encoding, offset = byte_order_mark(head)
    if encoding is None or encoding not in _WIDE_ENCODINGS:
        # The bytes are the tokens, so they are not decoded, and need not be valid UTF-8.
        return _TextFile(offset, path.stat().st_size - offset, b"\r\n" in head)
    try:
        converted = _read(path).decode(encoding).encode()
    except UnicodeDecodeError as error:
        raise DataError(
            f"{path}: starts as {_WIDE_ENCODINGS[encoding]} text, but is damaged at byte "
            f"{error.start:,}. Save it as UTF-8, or remove it."
        ) from None
    return _TextFile(0, len(converted), b"\r\n" in converted[:_BYTES_TO_SNIFF], converted)


def _read(path: Path, size: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}.") from error
