"""Runs of tokens of any length, and their cutting into a task's windows."""

import abc

import numpy as np

from seedbed.data.source import Record, Source


class Documents(Source):
    """Its records hold `bytes` (of text) or `tokens` (ids), as one-dimensional arrays."""

    lengths: np.ndarray

    @abc.abstractmethod
    def span(self, index: int, start: int, stop: int) -> Record: ...

    def __len__(self) -> int:
        return len(self.lengths)

    def read(self, index: int) -> Record:
        return self.span(index, 0, int(self.lengths[index]))


class Windows(Source):
    """Every token once. A window never spans two documents, so each one's last may be short."""

    def __init__(self, documents: Documents, length: int) -> None:
        self._documents, self._length = documents, length
        self._starts = np.concatenate([[0], np.cumsum(-(-documents.lengths // length))])
        self.vocabulary = documents.vocabulary

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, index: int) -> Record:
        return self._documents.span(*self._locate(index))

    def key(self, index: int) -> str:
        document, start, stop = self._locate(index)
        return f"{self._documents.key(document)}:{start}:{stop}"

    def place(self, index: int) -> str:
        document, start, _ = self._locate(index)
        return self._documents.place(document) + (f", from token {start:,}" if start else "")

    def _locate(self, index: int) -> tuple[int, int, int]:
        document = int(np.searchsorted(self._starts, index, "right")) - 1
        start = (index - int(self._starts[document])) * self._length
        return document, start, min(start + self._length, int(self._documents.lengths[document]))
