"""Learns a byte-pair encoding from the training split.

Version 1 of the `tokenizers` library has no trainers. This one also breaks ties by a fixed rule, so
the same text gives the same tokenizer on every host.
"""

import collections
import heapq
import itertools
import logging
import re
from collections.abc import Iterator, Mapping
from typing import IO

from seedbed.data.records.cached import Columns
from seedbed.data.sequences.excerpts import chunks_of
from seedbed.data.sequences.flat_files import flat_file
from seedbed.data.sequences.windows import Windows
from seedbed.seeding import generator
from seedbed.tasks.sequence.tokenization.byte_level import (
    END_OF_TEXT,
    GPT2_PATTERN,
    byte_pair_encoding,
    spelling,
)

logger = logging.getLogger(__name__)

MIN_SIZE = 257
"""The end token and the bytes, before any merge."""

_SAMPLE_BYTES = 2**25
_LONGEST_WORD = 64
# GPT-2's pattern, as nearly as `re` can say it.
_WORD = re.compile(r"'(?:[stmd]|re|ve|ll)| ?[^\W\d_]+| ?\d+| ?(?:[^\s\w]|_)+|\s+(?!\S)|\s+")

Pair = tuple[str, str]


def train_tokenizer(split: Windows, size: int) -> bytes:
    """Returns a tokenizer.json of up to `size` tokens, of which the end token is the first."""

    def write(out: IO[bytes]) -> Columns:
        logger.info("Training a tokenizer of %s tokens on the training split.", f"{size:,}")
        merges = list(itertools.islice(learn_merges(_word_counts(split)), size - MIN_SIZE))
        tokens = [*spelling(bytes(range(256))), *map("".join, merges)]
        ids = {token: id for id, token in enumerate(dict.fromkeys(tokens), 1)}
        out.write(byte_pair_encoding(ids, merges, GPT2_PATTERN, {END_OF_TEXT: 0}))
        return {}

    return flat_file(("tokenizer", split.text_fingerprint(), str(size)), write).content.tobytes()


def learn_merges(word_counts: Mapping[str, int]) -> Iterator[Pair]:
    """Merges the most frequent pair of neighbouring tokens, for as long as any occurs twice."""
    words = [list(word) for word in word_counts]
    weights = list(word_counts.values())
    counts: collections.Counter[Pair] = collections.Counter()
    holders: dict[Pair, set[int]] = collections.defaultdict(set)

    def tally(number: int, sign: int) -> list[Pair]:
        pairs = list(itertools.pairwise(words[number]))
        for pair in pairs:
            counts[pair] += sign * weights[number]
            holders[pair].add(number)
        return pairs

    for number in range(len(words)):
        tally(number, 1)
    queue = [(-count, pair) for pair, count in counts.items()]
    heapq.heapify(queue)
    while queue:
        priority, pair = heapq.heappop(queue)
        if counts[pair] < 2:
            continue
        if -priority != counts[pair]:  # A merge since then has used some of its occurrences.
            heapq.heappush(queue, (-counts[pair], pair))
            continue
        yield pair
        token = "".join(pair)
        formed: set[Pair] = set()
        for number in holders.pop(pair):
            tally(number, -1)
            words[number] = _merged(words[number], pair)
            formed.update(each for each in tally(number, 1) if token in each)
        for each in formed:
            heapq.heappush(queue, (-counts[each], each))


def _merged(word: list[str], pair: Pair) -> list[str]:
    merged: list[str] = []
    for token in word:
        if merged and (merged[-1], token) == pair:
            merged[-1] += token
        else:
            merged.append(token)
    return merged


def _word_counts(split: Windows) -> dict[str, int]:
    """Counts the words of the split, or of a random part of one that is large."""
    share = _SAMPLE_BYTES / max(int(split.runs.lengths.sum()), 1)
    rng = generator(0, "tokenizer")
    counts: collections.Counter[str] = collections.Counter()
    for chunk in chunks_of(split):
        if rng.random() < share:
            counts.update(_WORD.findall(chunk.text.replace(END_OF_TEXT, "\n")))
    words = {spelling(word.encode()): count for word, count in counts.items()}
    return {word: count for word, count in words.items() if len(word) <= _LONGEST_WORD}
