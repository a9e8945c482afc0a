"""Cuts a token sequence at positions that depend on the nearby tokens, and not on their offset.

Each position is scored by a rolling hash of the tokens before it, and is cut if it has the lowest
score in its neighbourhood. An edit therefore moves only the cuts that lie close to it.

Runs store the hashes of the passages between these cuts. Any change to a constant or a rule here
would leave them without their validation split.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

MIN_PASSAGE = 128
"""No cut is closer than this to another, or to an end. A passage is about twice as long."""

_LONG_LINE = 1024  # A line is cut only this far from its ends.
_MARGIN = _LONG_LINE + 1  # Tokens further away than this do not affect a cut.
_BLOCK = 2**16  # Its working arrays fit the processor's cache.
_BASE = 0x9E3779B97F4A7C15
_LINE_FEED = ord("\n")


def find_cuts(read: Callable[[int, int], np.ndarray], length: int) -> list[int]:
    """Returns the positions at which passages start, without 0.

    `read(start, stop)` gives a stretch of the document. If its dtype is uint8 it is text, which is
    cut at the ends of lines.
    """
    cuts: list[int] = []
    end = length - MIN_PASSAGE + 1
    for start in range(MIN_PASSAGE, end, _BLOCK):
        stop = min(start + _BLOCK, end)
        offset = max(start - _MARGIN, 0)
        tokens = read(offset, min(stop + _MARGIN, length))
        cuts += (offset + _cuts_between(tokens, start - offset, stop - offset)).tolist()
    return cuts


def local_minima(scores: np.ndarray, radius: int) -> np.ndarray:
    """Returns the indices of the uint64 scores that are lowest within `radius` on both sides.

    Of equal scores, the earliest counts as the lowest.
    """
    tiles = -(-len(scores) // radius)
    padded = np.full((tiles + 2) * radius, np.iinfo(np.uint64).max, np.uint64)
    padded[radius : radius + len(scores)] = scores
    # Only the lowest score of each tile can qualify, which leaves few neighbourhoods to search.
    candidates = padded[radius:-radius].reshape(tiles, radius).argmin(1) + radius * np.arange(tiles)
    neighbourhoods = sliding_window_view(padded, 2 * radius + 1)[candidates]
    return candidates[neighbourhoods.argmin(1) == radius]


def _cuts_between(tokens: np.ndarray, start: int, stop: int) -> np.ndarray:
    is_text = tokens.dtype == np.uint8
    scores = _rolling_hashes(tokens) | np.uint64(2**63)
    if is_text:
        line_feeds = np.flatnonzero(tokens == _LINE_FEED)
        scores[line_feeds] >>= np.uint64(1)  # The end of a line beats every other position.
    cuts = local_minima(scores, MIN_PASSAGE) + 1
    cuts = cuts[(start <= cuts) & (cuts < stop)]
    if is_text:
        first, last = np.searchsorted(line_feeds, [cuts - _LONG_LINE, cuts + _LONG_LINE])
        cuts = cuts[(tokens[cuts - 1] == _LINE_FEED) | (first == last)]
    # A passage of nothing but padding would make unrelated rows look like copies of each other.
    following = sliding_window_view(tokens, MIN_PASSAGE)[cuts]
    return cuts[(following != following[:, :1]).any(1)]


def _rolling_hashes(tokens: np.ndarray) -> np.ndarray:
    """Returns a polynomial hash, modulo 2**64, of the MIN_PASSAGE tokens up to each position."""
    powers, inverse_powers = _powers()
    sums = np.cumsum((tokens.astype(np.uint64) + np.uint64(1)) * inverse_powers[: len(tokens)])
    sums[MIN_PASSAGE:] = sums[MIN_PASSAGE:] - sums[:-MIN_PASSAGE]
    return sums * powers[1 : len(tokens) + 1]


@functools.cache
def _powers() -> tuple[np.ndarray, np.ndarray]:
    count = _BLOCK + 2 * _MARGIN + 1
    powers = np.cumprod(np.full(count, _BASE, np.uint64))
    inverse_powers = np.cumprod(np.full(count, pow(_BASE, -1, 2**64), np.uint64))
    return powers, inverse_powers
