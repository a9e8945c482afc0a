"""Passages, the pieces of text by which a run recognises its corpus and holds part of it out."""

import math

import numpy as np

from seedbed.data.groups import groups_by_pattern, joined_groups
from seedbed.data.sequences.cutting import local_minima
from seedbed.data.sequences.documents import Documents, Spans
from seedbed.data.sequences.hashing import span_digests
from seedbed.data.source import Record, Source

_LARGEST_WHOLE_SHARE = 0.15
"""A document with more of the corpus than this is too large to be held out whole."""

_MIN_SECTIONS = 20
_MAX_SECTIONS = 500
_SECTION_TOKENS = 2**14
_LARGEST_JOINED_SHARE = 0.5
_LARGEST_JOINED_SHARE_OF_STATED_GROUPS = 0.9


class Passages(Source):
    """Stretches of documents whose boundaries depend on their content, not on the window length."""

    def __init__(self, documents: Documents, spans: Spans, digests: np.ndarray) -> None:
        self._documents = documents
        self.spans = spans
        self._digests = digests
        self.vocabulary = documents.vocabulary

    def __len__(self) -> int:
        return len(self._digests)

    def read(self, index: int) -> Record:
        return self._documents.span(*self.spans.at(index))

    def key(self, index: int) -> str:
        document, start, stop = self.spans.at(index)
        return f"{self._documents.key(document)}:{start}:{stop}"

    def place(self, index: int) -> str:
        document, start, _ = self.spans.at(index)
        return self._documents.place_at(document, start)

    def digests(self) -> np.ndarray:
        return self._digests

    def select(self, mask: np.ndarray) -> "Passages":
        """Returns the passages that a boolean mask selects."""
        return Passages(self._documents, self.spans.select(mask), self._digests[mask])

    def groups(self, by: str | None) -> np.ndarray | None:
        """Groups the passages by document, or by section where a document is too long for that.

        `by` is a pattern over the documents' names.
        """
        if not len(self):
            return None
        _, first, contents = np.unique(self._digests, return_index=True, return_inverse=True)
        distinct_tokens = np.zeros(len(self), np.int64)
        distinct_tokens[first] = self.spans.lengths[first]
        if by is None:
            groups = self._by_prompt()
            if groups is None:
                groups = self._sections(int(distinct_tokens.sum()))
            limit = _LARGEST_JOINED_SHARE
        else:
            documents, within = np.unique(self.spans.documents, return_inverse=True)
            names = [self._documents.key(document) for document in documents.tolist()]
            groups = groups_by_pattern(by, names)[within]
            limit = _LARGEST_JOINED_SHARE_OF_STATED_GROUPS
        if len(first) == len(self):
            return groups
        is_entangled = _joined_shares(groups, contents, distinct_tokens) > limit
        return np.where(is_entangled, _owners(groups, contents, self._digests), groups)

    def _by_prompt(self) -> np.ndarray | None:
        """Groups the answers to each prompt, unless one prompt has too many to be held out."""
        if (prompt_lengths := self._documents.prompt_lengths) is None:
            return None
        prompts = self.spans._replace(stops=prompt_lengths[self.spans.documents])
        _, groups, counts = np.unique(
            span_digests(self._documents, prompts), return_inverse=True, return_counts=True
        )
        return groups if counts.max() <= _LARGEST_WHOLE_SHARE * len(self) else None

    def _sections(self, corpus_tokens: int) -> np.ndarray:
        """Numbers the documents, and the sections of those that are long.

        Every held-out section costs training one short window, so sections are as long as they
        can be while the corpus still has enough of them to choose from.
        """
        count = min(max(corpus_tokens / _SECTION_TOKENS, _MIN_SECTIONS), _MAX_SECTIONS)
        passages_in_section = corpus_tokens / count / self.spans.lengths.mean()
        # Rounded to a power of two, so that a small edit leaves the other sections as they were.
        radius = 2 ** round(math.log2(passages_in_section / 2))

        is_first = np.diff(self.spans.documents, prepend=-1) != 0
        firsts = np.flatnonzero(is_first)
        stops = np.append(firsts[1:], len(self))
        is_long = np.add.reduceat(self.spans.lengths, firsts) > _LARGEST_WHOLE_SHARE * corpus_tokens
        for start, stop in zip(firsts[is_long], stops[is_long], strict=True):
            if radius < 1:
                is_first[start:stop] = True
            else:
                is_first[start + local_minima(self._digests[start:stop], radius)] = True
        return np.cumsum(is_first) - 1


def _joined_shares(groups: np.ndarray, contents: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Returns the share of all tokens that each passage is tied to, through groups and copies."""
    components = joined_groups(groups, contents)
    return np.bincount(components, tokens)[components] / tokens.sum()


def _owners(groups: np.ndarray, contents: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Returns one group for all the copies of each passage, among the groups that have a copy.

    A licence at the top of every file would otherwise tie the whole corpus together, and leave
    nothing to hold out. The choice follows from the groups' content and not from their order.
    """
    group_digests = np.zeros(int(groups.max()) + 1, np.uint64)
    np.add.at(group_digests, groups, digests)
    order = np.lexsort((group_digests[groups], contents))
    owners = order[np.diff(contents[order], prepend=-1) != 0]
    return groups[owners][contents]
