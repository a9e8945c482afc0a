"""Token ids in TFRecord files, as tensor2tensor writes them."""

import functools
from typing import ClassVar

import numpy as np

from seedbed.config import setting
from seedbed.data.paths import PathOrUrl
from seedbed.data.records.cached import Columns
from seedbed.data.records.example import parse_example
from seedbed.data.records.files import (
    Concatenation,
    RecordFile,
    index_records,
    open_record_files,
    require_key,
)
from seedbed.data.sequences.corpus import Corpus
from seedbed.data.sequences.corpus_files import ExampleFile
from seedbed.data.sequences.documents import Documents, StoredDocuments
from seedbed.data.sequences.fields import Fields
from seedbed.data.source import Record, SourceConfig
from seedbed.errors import UnreadableRecordError


class TokenRecords(SourceConfig):
    """Token ids in TFRecord files. Each record is one document."""

    data_kind: ClassVar[str] = "tokens"
    default_recipe: ClassVar[str] = "quick_reformer"

    files: tuple[PathOrUrl, ...] = setting(
        "Files or patterns, such as /data/enwik8_l65k-train-*. They may be in gzip.", min_length=1
    )
    tokens_key: str = setting("The feature that holds a record's token ids.", default="targets")

    def open(self) -> Documents:
        return RecordDocuments(Concatenation(open_record_files(self.files)), self.tokens_key)


class RecordDocuments(StoredDocuments):
    """The ids in one feature of each record."""

    def __init__(self, records: Concatenation, key: str) -> None:
        super().__init__([file.path for file in records.files], f"records {key}")
        self._records = records
        self._key = key
        scanned = index_records(records.files, ("tokens", key), functools.partial(_scan, key=key))
        self.lengths = np.concatenate([each["lengths"] for each in scanned])
        self.vocabulary = 1 + max(int(each["largest"]) for each in scanned)

    def with_fields(self, fields: Fields) -> Documents:
        """Returns the documents that other features make, such as a prompt and its answer."""
        files = [ExampleFile(file, range(len(file))) for file in self._records.files]
        return Corpus(files).documents(fields.replace(text=fields.text or self._key))

    def span(self, index: int, start: int, stop: int) -> Record:
        return {"tokens": _tokens(self._records.read(index), self._key)[start:stop]}

    def key(self, index: int) -> str:
        return self._records.key(index)

    def place(self, index: int) -> str:
        return self._records.place(index)


def _scan(file: RecordFile, key: str) -> Columns:
    require_key(file, key, "tokens_key")
    lengths = np.ones(len(file), np.int64)  # An unreadable record keeps one window.
    largest = 0
    with file.reading() as read:
        for index in range(len(file)):
            try:
                tokens = _tokens(read(index), key)
            except UnreadableRecordError:
                continue
            lengths[index] = len(tokens)
            largest = max(largest, int(tokens.max(initial=0)))
    return {"lengths": lengths, "largest": np.array(largest)}


def _tokens(payload: bytes, key: str) -> np.ndarray:
    values = parse_example(payload).get(key)
    if values is None or not all(isinstance(x, int) for x in values[:1] + values[-1:]):
        raise UnreadableRecordError(f"does not hold whole numbers under {key}")
    if min(values, default=0) < 0:
        raise UnreadableRecordError(f"holds a negative id under {key}")
    return np.array(values, np.int64)
