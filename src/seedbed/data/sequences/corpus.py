"""A corpus of rows, whose documents are copied once into a flat file in the cache."""

import array
import functools
import json
import logging
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from seedbed.data import findings
from seedbed.data.records.cached import Columns
from seedbed.data.sequences.corpus_files import Row, RowFile
from seedbed.data.sequences.documents import Documents, StoredDocuments
from seedbed.data.sequences.fields import Document, Fields
from seedbed.data.sequences.flat_files import flat_file
from seedbed.data.source import Record, Source
from seedbed.errors import DataError, UnreadableRecordError

logger = logging.getLogger(__name__)

_MAX_FAULTS = 1000
_BYTES_BETWEEN_REPORTS = 2**30
_HINT = "Correct or remove such rows. `seedbed data` lists them."

_Fault = tuple[int, int, str]
"""The numbers of a file and of a row in it, and what is wrong with that row."""


class Corpus(Source):
    """The rows of some files. They become documents once a task says which fields to read."""

    def __init__(self, files: Sequence[RowFile], selection: str = "") -> None:
        """`selection` names whatever else decides which rows are read, such as a slice."""
        self._files = files
        self._selection = selection

    def documents(self, fields: Fields) -> Documents:
        """Returns one document for each row that has any text."""
        fields = self._chosen(fields)
        return _RowDocuments(self._files, fields, fields.holds_ids(self.sample), self._selection)

    def holds_ids(self, fields: Fields) -> bool:
        """Returns whether the documents are token ids, without reading them all."""
        return self._chosen(fields).holds_ids(self.sample)

    @functools.cached_property
    def sample(self) -> list[Row]:
        """The first few rows."""
        return next(filter(None, (file.sample() for file in self._files)), [])

    def __len__(self) -> int:
        return len(self._default_documents)

    def read(self, index: int) -> Record:
        return self._default_documents.read(index)

    @functools.cached_property
    def _default_documents(self) -> Documents:
        return self.documents(Fields())

    def _chosen(self, fields: Fields) -> Fields:
        for file in self._files:
            for number, row in file.rows():
                if not self.sample:
                    raise DataError(f"{file.place(number)}: {row}. Correct the file.")
                return fields.chosen(self.sample, file.place(number))
        raise DataError(f"{self._files[0].path}: has no rows. Give other data.")


class _RowDocuments(StoredDocuments):
    def __init__(
        self, files: Sequence[RowFile], fields: Fields, holds_ids: bool, selection: str
    ) -> None:
        paths = [file.path for file in files]
        super().__init__(paths, f"rows {json.dumps(fields.to_tree())} {selection}")
        self._files = files
        self._record_key = "tokens" if holds_ids else "bytes"
        content, index = flat_file(
            ("documents", self.content_fingerprint()),
            functools.partial(_write, files, fields, holds_ids),
        )
        findings.refuse("bad_row", _messages(files, json.loads(str(index["faults"]))), _HINT)
        self._values = content.view("<u4") if holds_ids else content
        self.lengths = index["lengths"]
        self._starts = np.cumsum(self.lengths) - self.lengths
        self._file_ends = index["file_ends"]
        self._row_numbers = index["row_numbers"]
        self.trim = fields.trim
        if fields.prompt is not None:
            self.prompt_lengths = index["prompt_lengths"]
        if holds_ids:
            self.vocabulary = 1 + int(index["largest"])

    def span(self, index: int, start: int, stop: int) -> Record:
        offset = int(self._starts[index])
        values = self._values[offset + start : offset + stop]
        return {self._record_key: values.astype(np.int64) if self.vocabulary else values}

    def key(self, index: int) -> str:
        return f"{self._file_of(index).path.name}:{self._row_numbers[index]}"

    def place(self, index: int) -> str:
        return self._file_of(index).place(int(self._row_numbers[index]))

    def _file_of(self, index: int) -> RowFile:
        return self._files[int(np.searchsorted(self._file_ends, index, "right"))]


def _write(files: Sequence[RowFile], fields: Fields, holds_ids: bool, out: IO[bytes]) -> Columns:
    """Writes the documents end to end. Only `seedbed data` goes on past a faulty row."""
    columns = {name: array.array("q") for name in ("lengths", "prompt_lengths", "row_numbers")}
    file_ends = []
    faults: list[_Fault] = []
    largest = reported = 0
    for file_number, file in enumerate(files):
        for number, document in _documents_in(file, fields, holds_ids):
            if isinstance(document, str):
                faults.append((file_number, number, document))
                if len(faults) > _MAX_FAULTS or not findings.are_collected():
                    raise DataError(f"{_messages(files, faults)[0]}\n{_HINT}")
            elif len(document.values):
                out.write(document.values.data)
                columns["lengths"].append(len(document.values))
                columns["prompt_lengths"].append(document.prompt_length)
                columns["row_numbers"].append(number)
                if holds_ids:
                    largest = max(largest, int(document.values.max()))
        file_ends.append(len(columns["lengths"]))
        if out.tell() - reported > _BYTES_BETWEEN_REPORTS:
            logger.info("Reading the corpus, once: file %d of %d", file_number + 1, len(files))
            reported = out.tell()
    return {name: np.array(column, np.int64) for name, column in columns.items()} | {
        "file_ends": np.array(file_ends),
        "largest": np.array(largest),
        "faults": np.array(json.dumps(faults)),
    }


def _documents_in(
    file: RowFile, fields: Fields, holds_ids: bool
) -> Iterator[tuple[int, Document | str]]:
    """Yields each row's number with its document, or with the reason why it has none."""
    names = [name for name in dict.fromkeys((fields.prompt, fields.text)) if name is not None]
    for number, row in file.rows(names):
        try:
            yield number, row if isinstance(row, str) else fields.document(row, holds_ids)
        except UnreadableRecordError as error:
            yield number, str(error)


def _messages(files: Sequence[RowFile], faults: Sequence[_Fault]) -> list[str]:
    messages = [f"{files[file].place(row)}: {cause}" for file, row, cause in faults]
    return [message if message.endswith("?") else f"{message}." for message in messages]
