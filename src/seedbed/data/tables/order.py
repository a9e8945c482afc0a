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
    """Where a random permutation of range(count) sends them: a Feistel network.

    It permutes a power of four, and is applied again to what lands beyond `count`.
    """
    keys, half = rng.integers(2**64, size=_ROUNDS, dtype=np.uint64), (count.bit_length() + 1) // 2
    mask, result, pending = (1 << half) - 1, indices.astype(np.uint64), np.arange(len(indices))
    while len(pending):
        left, right = result[pending] >> half, result[pending] & mask
        for key in keys:
            left, right = right, left ^ (mixed(right ^ key) & mask)
        result[pending] = left << half | right
        pending = pending[result[pending] >= count]
    return result.astype(np.int64)


class BlockShuffle:
    """Deals blocks of rows from all over a file into windows, and shuffles each window whole.

    So memory does not grow with the file, and a disk reads each block once an epoch.
    """

    def __init__(self, rows: int) -> None:
        self._rows, blocks = rows, -(-rows // BLOCK_ROWS)
        windows = max(-(-blocks // WINDOW_BLOCKS), 1)
        self._starts = np.minimum(np.arange(windows + 1) * blocks // windows * BLOCK_ROWS, rows)
        self._window = functools.lru_cache(maxsize=3)(self._shuffled_window)

    def __call__(self, seed: int, epoch: int, offsets: np.ndarray) -> np.ndarray:
        """`offsets` are in ascending order."""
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
        dealer = generator(seed, "blocks", epoch)
        blocks[blocks < whole] = permuted(blocks[blocks < whole], whole, dealer)
        rows = (blocks[:, None] * BLOCK_ROWS + np.arange(BLOCK_ROWS)).ravel()[: stop - start]
        return generator(seed, "shuffle", epoch, number).permutation(rows)
