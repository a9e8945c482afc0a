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
        self.documents = documents
        self.length = length
        self._kept = passages
        self.runs = Spans.whole(documents.lengths) if passages is None else passages.spans.joined()
        """The unbroken stretches of the documents that the windows cover."""
        self._firsts = np.concatenate([[0], np.cumsum(-(-self.runs.lengths // length))])
        self.vocabulary = documents.vocabulary

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def read(self, index: int) -> Record:
        return self.documents.span(*self._locate(index))

    def key(self, index: int) -> str:
        document, start, stop = self._locate(index)
        return f"{self.documents.key(document)}:{start}:{stop}"

    def place(self, index: int) -> str:
        document, start, _ = self._locate(index)
        return self.documents.place_at(document, start)

    def digests(self) -> np.ndarray:
        return self._digests

    def target_digests(self) -> np.ndarray:
        return self._weight_digests

    def content_fingerprint(self) -> str:
        """Identifies whole files by their bytes, which saves cutting them into passages."""
        if self._kept is None and isinstance(self.documents, StoredDocuments):
            content = self.documents.content_fingerprint().encode()
        else:
            content = self.units().digests().tobytes() + self.runs.lengths.tobytes()
        weights = self.target_digests().tobytes()
        return f"{digest_of(str(self.length).encode(), content, weights):016x}"

    def text_fingerprint(self) -> str:
        """Identifies what the windows cover, whatever their length, as a key for the cache."""
        return self._text_fingerprint

    def units(self) -> Passages:
        return self._all_passages if self._kept is None else self._kept

    def keeping(self, units: np.ndarray) -> "Windows":
        return Windows(self.documents, self.length, self.units().select(units))

    def records_touching(self, units: np.ndarray) -> np.ndarray:
        marked = self.units().spans.select(units)
        # With the runs laid end to end, each padded to whole windows, a division finds a window.
        offsets = np.cumsum(self.documents.lengths) - self.documents.lengths
        run_starts = offsets[self.runs.documents] + self.runs.starts
        runs = np.searchsorted(run_starts, offsets[marked.documents] + marked.starts, "right") - 1
        shifts = self._firsts[runs] * self.length - self.runs.starts[runs]
        first = (shifts + marked.starts) // self.length
        past = (shifts + marked.stops - 1) // self.length + 1
        size = len(self) + 1
        depths = np.cumsum(np.bincount(first, minlength=size) - np.bincount(past, minlength=size))
        return depths[:-1] > 0

    @functools.cached_property
    def _text_fingerprint(self) -> str:
        if isinstance(self.documents, StoredDocuments):
            content = self.documents.content_fingerprint().encode()
        else:
            content = self.units().digests().tobytes() + self.target_digests().tobytes()
            content += np.asarray(self.documents.lengths).tobytes()
            if self.documents.prompt_lengths is not None:
                content += self.documents.prompt_lengths.tobytes()
        return f"{digest_of(content, *(column.tobytes() for column in self.runs)):016x}"

    @functools.cached_property
    def _all_passages(self) -> Passages:
        return Passages(self.documents, *find_passages(self.documents))

    @functools.cached_property
    def _digests(self) -> np.ndarray:
        return span_digests(self.documents, self._spans())

    @functools.cached_property
    def _weight_digests(self) -> np.ndarray:
        return weight_digests(self.documents, self._spans())

    def _locate(self, index: int) -> tuple[int, int, int]:
        run = int(np.searchsorted(self._firsts, index, "right")) - 1
        document, start, stop = self.runs.at(run)
        start += (index - int(self._firsts[run])) * self.length
        return document, start, min(start + self.length, stop)

    def _spans(self) -> Spans:
        runs = np.repeat(np.arange(len(self._firsts) - 1), np.diff(self._firsts))
        starts = self.runs.starts[runs] + (np.arange(len(self)) - self._firsts[runs]) * self.length
        stops = np.minimum(starts + self.length, self.runs.stops[runs])
        return Spans(self.runs.documents[runs], starts, stops)
