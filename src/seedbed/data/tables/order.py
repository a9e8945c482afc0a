"""Shuffles that need no list of all the rows."""

import functools
import itertools

import numpy as np

from seedbed.data.digests import mixed
from seedbed.seeding import generator

BLOCK_ROWS = 256
WINDOW_BLOCKS = 1024

_ROUNDS = 6


def permuted(indices: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns where a random permutation of range(count) sends the indices.

    A Feistel network permutes a power of four, and is applied again to what lands beyond `count`.
    """
    keys = rng.integers(2**64, size=_ROUNDS, dtype=np.uint64)
    half = (count.bit_length() + 1) // 2
    mask = (1 << half) - 1
    result = indices.astype(np.uint64)
    pending = np.arange(len(indices))
    while len(pending):
        left, right = result[pending] >> half, result[pending] & mask
        for key in keys:
            left, right = right, left ^ (mixed(right ^ key) & mask)
        result[pending] = left << half | right
        pending = pending[result[pending] >= count]
    return result.astype(np.int64)


class BlockShuffle:
    """Assigns blocks of rows from all over a file to windows, and shuffles within each window.

    Memory therefore does not grow with the file, and each block is read from disk once per epoch.
    """

    def __init__(self, rows: int) -> None:
        self._rows = rows
        blocks = -(-rows // BLOCK_ROWS)
        windows = max(-(-blocks // WINDOW_BLOCKS), 1)
        self._starts = np.minimum(np.arange(windows + 1) * blocks // windows * BLOCK_ROWS, rows)
        self._window = functools.lru_cache(maxsize=3)(self._shuffled_window)

    def __call__(self, seed: int, epoch: int, offsets: np.ndarray) -> np.ndarray:
        """Returns the rows at these positions of an epoch. `offsets` must be ascending."""
        first, last = np.searchsorted(self._starts, offsets[[0, -1]], side="right") - 1
        cuts = itertools.pairwise(np.searchsorted(offsets, self._starts[first : last + 2]))
        return np.concatenate(
            [
                self._window(seed, epoch, number)[offsets[start:stop] - self._starts[number]]
                for number, (start, stop) in enumerate(cuts, int(first))
            ]
        )

    def _shuffled_window(self, seed: int, epoch: int, number: int) -> np.ndarray:
        start, stop = self._starts[number : number + 2]
        blocks = np.arange(start // BLOCK_ROWS, -(-stop // BLOCK_ROWS))
        whole = self._rows // BLOCK_ROWS  # A last, short block stays where it is.
        rng = generator(seed, "blocks", epoch)
        blocks[blocks < whole] = permuted(blocks[blocks < whole], whole, rng)
        rows = (blocks[:, None] * BLOCK_ROWS + np.arange(BLOCK_ROWS)).ravel()[: stop - start]
        return generator(seed, "shuffle", epoch, number).permutation(rows)
