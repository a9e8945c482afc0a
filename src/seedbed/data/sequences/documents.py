"""Documents, which are token sequences of any length, and the spans that are cut from them."""

import abc
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from seedbed.data.digests import digest_of
from seedbed.data.records.cached import Columns, cached
from seedbed.data.records.indexing import content_digests
from seedbed.data.source import Record, Source
from seedbed.errors import UnreadableRecordError
from seedbed.storage import Location

_DOCUMENTS_TO_TRY = 20


class Trim(NamedTuple):
    """What is done to each document once it is tokens. `Fields` describes each."""

    max_prompt: int | None
    max_text: int | None
    separator_id: int | None


class Documents(Source):
    """A source of token sequences.

    Its records hold `bytes` (of text) or `tokens` (ids), as one-dimensional arrays.
    """

    lengths: np.ndarray

    prompt_lengths: np.ndarray | None = None
    """How much of the start of each document is a prompt, which is read but not scored."""

    trim: Trim | None = None
    """How each is shortened and joined after it is tokenised, if it is."""

    has_inner_ends = False
    """Whether each is a stream of shorter documents, which only an end token tells apart."""

    @abc.abstractmethod
    def span(self, index: int, start: int, stop: int) -> Record:
        """Returns the record for tokens `start` to `stop` of a document."""

    def __len__(self) -> int:
        return len(self.lengths)

    def read(self, index: int) -> Record:
        return self.span(index, 0, int(self.lengths[index]))

    @functools.cached_property
    def holds_text(self) -> bool:
        """Whether the records hold `bytes`, judging by the first one that can be read."""
        for index in np.flatnonzero(self.lengths)[:_DOCUMENTS_TO_TRY].tolist():
            with contextlib.suppress(UnreadableRecordError):
                return "bytes" in self.span(index, 0, 1)
        return False

    def place_at(self, index: int, start: int) -> str:
        """Describes a position in a document, for a message."""
        return self.place(index) + (f", from token {start:,}" if start else "")


class StoredDocuments(Documents):
    """Documents that depend only on the bytes of files, so that work on them can be cached."""

    def __init__(self, paths: Sequence[Location], reading: str) -> None:
        """`reading` names the format, and any setting that changes which tokens are read."""
        self._stored_paths = paths
        self._reading = reading

    def content_fingerprint(self) -> str:
        return self._files_fingerprint

    @functools.cached_property
    def _files_fingerprint(self) -> str:
        digests = content_digests(self._stored_paths)
        return f"{digest_of(self._reading.encode(), digests.tobytes()):016x}"

    def cached(self, purpose: str, make: Callable[[], Columns]) -> Columns:
        """Returns what `make` returns, which is called again only once a file has changed."""
        return cached(self._stored_paths[0], (purpose, self.content_fingerprint()), make)


class Spans(NamedTuple):
    """Stretches of documents that do not overlap, in the order of the documents."""

    documents: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def whole(cls, lengths: np.ndarray) -> "Spans":
        """Returns one span for each document."""
        lengths = np.asarray(lengths, np.int64)
        return cls(np.arange(len(lengths)), np.zeros_like(lengths), lengths)

    @property
    def lengths(self) -> np.ndarray:
        """The number of tokens in each span."""
        return self.stops - self.starts

    def at(self, index: int) -> tuple[int, int, int]:
        """Returns the document, the start and the stop of one span."""
        return int(self.documents[index]), int(self.starts[index]), int(self.stops[index])

    def each(self) -> Iterator[tuple[int, int, int]]:
        """Yields the document, the start and the stop of every span."""
        return zip(
            map(int, self.documents), map(int, self.starts), map(int, self.stops), strict=True
        )

    def select(self, mask: np.ndarray) -> "Spans":
        """Returns the spans that a boolean mask or an array of indices selects."""
        return Spans(self.documents[mask], self.starts[mask], self.stops[mask])

    def joined(self) -> "Spans":
        """Returns the same tokens, with spans that touch each other made into one."""
        is_first = np.ones(len(self.starts), bool)
        is_first[1:] = (np.diff(self.documents) != 0) | (self.starts[1:] != self.stops[:-1])
        is_last = np.roll(is_first, -1)
        return Spans(self.documents[is_first], self.starts[is_first], self.stops[is_last])
