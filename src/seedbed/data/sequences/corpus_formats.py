"""The formats of corpora that have a document in each row: JSON Lines, Parquet and TFDS."""

import abc
from typing import ClassVar

import numpy as np

from seedbed.config import setting
from seedbed.data.listing import files_matching
from seedbed.data.paths import PathOrUrl
from seedbed.data.records.shards import require_all_shards, shards_matching
from seedbed.data.records.tfds import TfdsSplit
from seedbed.data.sequences.corpus import Corpus
from seedbed.data.sequences.corpus_files import ExampleFile, JsonFile, ParquetFile
from seedbed.data.source import SourceConfig
from seedbed.errors import DataError


class CorpusConfig(SourceConfig):
    """The base class of these formats. `task.fields` says which fields of a row are read."""

    data_kind: ClassVar[str] = "text"
    default_recipe: ClassVar[str] = "quick_gpt"

    @abc.abstractmethod
    def open(self) -> Corpus:
        """Finds the files, and reads none of their rows yet."""


class JsonLines(CorpusConfig):
    """JSON Lines files, with one document on each line."""

    files: tuple[PathOrUrl, ...] = setting(
        "Files or patterns. They may be in gzip or zstd, and a .json file may be one array.",
        min_length=1,
    )

    def open(self) -> Corpus:
        paths = files_matching(self.files, "JSON Lines files")
        require_all_shards(self.files, paths)
        return Corpus([JsonFile(path) for path in paths])


class ParquetText(CorpusConfig):
    """Parquet files, with one document in each row."""

    files: tuple[PathOrUrl, ...] = setting("Files or patterns.", min_length=1)

    def open(self) -> Corpus:
        return Corpus([ParquetFile(path) for path in shards_matching(self.files, "Parquet files")])


class TfdsText(CorpusConfig, TfdsSplit):
    """A split of a prepared TFDS data set of text or token ids, such as c4/en."""

    def open(self) -> Corpus:
        prepared, files, rows = self.records()
        if not len(rows):
            raise DataError(f"{prepared.folder}: {self.split} has no records. Choose more of it.")
        ends = np.cumsum([len(file) for file in files])
        parts = []
        # A split such as train[90%:]+train[:10%] may come back to a file.
        for part in np.split(rows, 1 + np.flatnonzero(np.diff(ends.searchsorted(rows, "right")))):
            number = int(ends.searchsorted(part[0], "right"))
            parts.append(ExampleFile(files[number], part - ends[number] + len(files[number])))
        return Corpus(parts, self.split)
