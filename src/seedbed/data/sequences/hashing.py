"""Reads through documents to hash their passages and windows."""

import array
import functools
import hashlib
import logging
from collections.abc import Callable, Iterable

import numpy as np

from seedbed.data.digests import digest_of, short_digest
from seedbed.data.records.cached import Columns
from seedbed.data.sequences.cutting import find_cuts
from seedbed.data.sequences.documents import Documents, Spans, StoredDocuments
from seedbed.errors import UnreadableRecordError

logger = logging.getLogger(__name__)

_READ_TOKENS = 2**22
_TOKENS_WORTH_A_MESSAGE = 2**28


def find_passages(documents: Documents) -> tuple[Spans, np.ndarray]:
    """Returns the passages that cover the documents, and the hash of each one's tokens."""
    columns = _cached(documents, "passages", functools.partial(_scan, documents))
    return Spans(columns["documents"], columns["starts"], columns["stops"]), columns["digests"]


def span_digests(documents: Documents, spans: Spans) -> np.ndarray:
    """Returns the hash of each span's tokens."""

    def make() -> Columns:
        reader = _Reader(documents)
        return {"digests": np.fromiter((reader.digest(*x) for x in spans.each()), np.uint64)}

    return _cached(documents, f"spans {digest_of(*(x.tobytes() for x in spans))}", make)["digests"]


def weight_digests(documents: Documents, spans: Spans) -> np.ndarray:
    """Returns the hash of each span's `weights`, which only a user's own documents can have."""
    digests = np.zeros(len(spans.starts), np.uint64)
    if isinstance(documents, StoredDocuments):
        return digests
    for index, span in enumerate(spans.each()):
        try:
            weights = documents.span(*span).get("weights")
        except UnreadableRecordError:
            continue
        if weights is None:
            break
        digests[index] = digest_of(np.asarray(weights, "<f4").tobytes())
    return digests


def _cached(documents: Documents, purpose: str, make: Callable[[], Columns]) -> Columns:
    return documents.cached(purpose, make) if isinstance(documents, StoredDocuments) else make()


def _scan(documents: Documents) -> Columns:
    total = int(np.sum(documents.lengths))
    if total >= _TOKENS_WORTH_A_MESSAGE:
        logger.info("Hashing %s tokens.", f"{total:,}")
    reader = _Reader(documents)
    places = array.array("q")
    digests = array.array("Q")
    for document in np.flatnonzero(documents.lengths).tolist():
        for start, stop in reader.passages(document):
            places.extend((document, start, stop))
            digests.append(reader.digest(document, start, stop))
    columns = np.frombuffer(places, np.int64).reshape(-1, 3).T
    return dict(zip(Spans._fields, columns, strict=True), digests=np.frombuffer(digests, np.uint64))


class _Reader:
    """Reads ahead in large blocks, since a call of `Documents.span` may open or parse a file."""

    def __init__(self, documents: Documents) -> None:
        self._documents = documents
        self._document = -1
        self._start = 0
        self._block = np.zeros(0, np.uint8)

    def passages(self, document: int) -> Iterable[tuple[int, int]]:
        length = int(self._documents.lengths[document])
        # An answer never leaves its prompt, and a text is trimmed from its own start.
        if self._documents.prompt_lengths is not None or self._documents.trim:
            return [(0, length)]
        try:
            cuts = find_cuts(functools.partial(self._tokens, document), length)
        except UnreadableRecordError:
            cuts = []
        return zip([0, *cuts], [*cuts, length], strict=True)

    def digest(self, document: int, start: int, stop: int) -> int:
        """Hashes a span. An unreadable document is hashed by its name, and reported when used."""
        hasher = hashlib.sha256()
        try:
            for first in range(start, stop, _READ_TOKENS):
                hasher.update(self._tokens(document, first, min(first + _READ_TOKENS, stop)).data)
        except UnreadableRecordError:
            return digest_of(ascii((self._documents.key(document), start)).encode())
        return short_digest(hasher)

    def _tokens(self, document: int, start: int, stop: int) -> np.ndarray:
        """Returns text as uint8 and ids as int64, so that a file's dtype changes no hash."""
        is_held = self._start <= start and stop <= self._start + len(self._block)
        if document != self._document or not is_held:
            end = min(start + _READ_TOKENS, int(self._documents.lengths[document]))
            record = self._documents.span(document, start, end)
            if "bytes" in record:
                self._block = np.ascontiguousarray(record["bytes"], np.uint8)
            else:
                self._block = np.ascontiguousarray(record["tokens"], "<i8")
            self._document, self._start = document, start
        return self._block[start - self._start : stop - self._start]
