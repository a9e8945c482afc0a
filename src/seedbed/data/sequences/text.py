"""Text files, as their bytes."""

import codecs
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from seedbed.config import setting
from seedbed.data import findings
from seedbed.data.listing import files_matching
from seedbed.data.sequences.documents import Documents, StoredDocuments
from seedbed.data.source import PathOrUrl, Record, SourceConfig
from seedbed.errors import DataError, UnreadableRecordError, some_of

logger = logging.getLogger(__name__)

_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_BYTES_TO_SNIFF = 4096


class TextFiles(SourceConfig):
    files: tuple[PathOrUrl, ...] = setting("Files, folders or patterns.", min_length=1)

    def open(self) -> Documents:
        return Texts(files_matching(self.files, "text files", folders_too=True))


class Texts(StoredDocuments):
    def __init__(self, paths: Sequence[Path]) -> None:
        heads = {path: _head(path) for path in paths}
        wide = {path for path, head in heads.items() if head.startswith(_WIDE_MARKS)}
        faults = [f"{path}: is UTF-16 or UTF-32 text. Save it as UTF-8." for path in sorted(wide)]
        findings.refuse("unreadable", faults, among=len(paths))
        paths = [path for path in paths if path not in wide]
        if crlf := [str(path) for path in paths if b"\r\n" in heads[path]]:
            logger.warning(
                "%s: lines end in CRLF, and both bytes are tokens. Save with LF to avoid that.",
                some_of(crlf),
            )
        super().__init__(paths, "text")
        self._paths, self._root = paths, os.path.commonpath([path.parent for path in paths])
        self._starts = [len(codecs.BOM_UTF8) * heads[x].startswith(codecs.BOM_UTF8) for x in paths]
        self.lengths = np.array([path.stat().st_size for path in paths]) - self._starts

    def span(self, index: int, start: int, stop: int) -> Record:
        offset = self._starts[index] + start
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
    head = _head(path)
    return head.startswith(_WIDE_MARKS) or b"\0" not in head


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_BYTES_TO_SNIFF)
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}.") from error
