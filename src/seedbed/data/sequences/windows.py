"""Cuts documents into the windows of fixed length that a sequence model reads."""

import functools

import numpy as np

from seedbed.data.digests import digest_of
from seedbed.data.sequences.documents import Documents, Spans, StoredDocuments
from seedbed.data.sequences.hashing import find_passages, span_digests, weight_digests
from seedbed.data.sequences.passages import Passages
from seedbed.data.source import Record, Source


class Windows(Source):
    """Windows that cover every token of the documents, or of some `passages`, exactly once.

    A window never spans two documents, nor a passage that is left out, so the window before such an
    end may be short.
    """

    def __init__(self, documents: Documents, length: int, passages: Passages | None = None) -> None:
        self._documents = documents
        self._length = length
        self._kept = passages
        self._runs = Spans.whole(documents.lengths) if passages is None else passages.spans.joined()
        self._firsts = np.concatenate([[0], np.cumsum(-(-self._runs.lengths // length))])
        self.vocabulary = documents.vocabulary

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def read(self, index: int) -> Record:
        return self._documents.span(*self._locate(index))

    def key(self, index: int) -> str:
        document, start, stop = self._locate(index)
        return f"{self._documents.key(document)}:{start}:{stop}"

    def place(self, index: int) -> str:
        document, start, _ = self._locate(index)
        return self._documents.place_at(document, start)

    def digests(self) -> np.ndarray:
        return self._digests

    def target_digests(self) -> np.ndarray:
        return self._weight_digests

    def content_fingerprint(self) -> str:
        """Identifies whole files by their bytes, which saves cutting them into passages."""
        if self._kept is None and isinstance(self._documents, StoredDocuments):
            content = self._documents.content_fingerprint().encode()
        else:
            content = self.units().digests().tobytes() + self._runs.lengths.tobytes()
        weights = self.target_digests().tobytes()
        return f"{digest_of(str(self._length).encode(), content, weights):016x}"

    def units(self) -> Passages:
        return self._all_passages if self._kept is None else self._kept

    def keeping(self, units: np.ndarray) -> "Windows":
        return Windows(self._documents, self._length, self.units().select(units))

    def records_touching(self, units: np.ndarray) -> np.ndarray:
        marked = self.units().spans.select(units)
        # With the runs laid end to end, each padded to whole windows, a division finds a window.
        offsets = np.cumsum(self._documents.lengths) - self._documents.lengths
        run_starts = offsets[self._runs.documents] + self._runs.starts
        runs = np.searchsorted(run_starts, offsets[marked.documents] + marked.starts, "right") - 1
        shifts = self._firsts[runs] * self._length - self._runs.starts[runs]
        first = (shifts + marked.starts) // self._length
        past = (shifts + marked.stops - 1) // self._length + 1
        size = len(self) + 1
        depths = np.cumsum(np.bincount(first, minlength=size) - np.bincount(past, minlength=size))
        return depths[:-1] > 0

    @functools.cached_property
    def _all_passages(self) -> Passages:
        return Passages(self._documents, *find_passages(self._documents))

    @functools.cached_property
    def _digests(self) -> np.ndarray:
        return span_digests(self._documents, self._spans())

    @functools.cached_property
    def _weight_digests(self) -> np.ndarray:
        return weight_digests(self._documents, self._spans())

    def _locate(self, index: int) -> tuple[int, int, int]:
        run = int(np.searchsorted(self._firsts, index, "right")) - 1
        document, start, stop = self._runs.at(run)
        start += (index - int(self._firsts[run])) * self._length
        return document, start, min(start + self._length, stop)

    def _spans(self) -> Spans:
        runs = np.repeat(np.arange(len(self._firsts) - 1), np.diff(self._firsts))
        starts = (
            self._runs.starts[runs] + (np.arange(len(self)) - self._firsts[runs]) * self._length
        )
        stops = np.minimum(starts + self._length, self._runs.stops[runs])
        return Spans(self._runs.documents[runs], starts, stops)
