"""Arranges documents of any length in rows of one length."""

from typing import Literal, NamedTuple

import numpy as np

from seedbed.data.sequences.documents import Spans

Packing = Literal["none", "documents", "joined"]


class Layout(NamedTuple):
    """The pieces of documents that each row holds."""

    documents: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    row_starts: np.ndarray
    """The number of each row's first piece, followed by the number of pieces."""

    @property
    def pieces(self) -> Spans:
        """All the pieces, in the order of their rows."""
        return Spans(self.documents, self.starts, self.stops)


def lay_out(
    lengths: np.ndarray, prompt_lengths: np.ndarray, row_length: int, packing: Packing
) -> Layout:
    """Gives every token a place, except in pieces that have nothing to score.

    With `joined`, the documents are laid end to end and cut wherever a row is full. Otherwise only
    a document that is longer than a row is cut, and with `documents` the pieces then share rows.
    """
    offsets = np.cumsum(lengths) - lengths if packing == "joined" else np.zeros_like(lengths)
    first_rows = offsets // row_length
    counts = np.where(lengths > 0, -(-(offsets + lengths) // row_length) - first_rows, 0)
    documents = np.repeat(np.arange(len(lengths)), counts)
    rows = first_rows[documents] + np.arange(len(documents)) - (counts.cumsum() - counts)[documents]
    starts = rows * row_length - offsets[documents]
    stops = np.minimum(starts + row_length, lengths[documents])
    pieces = Spans(documents, starts.clip(0), stops)

    is_scored = stops > prompt_lengths[documents]
    if packing == "joined":
        is_scored = np.isin(rows, rows[is_scored])
    pieces, rows = pieces.select(is_scored), rows[is_scored]
    if packing == "documents":
        rows = rows_for(pieces.lengths, row_length)
    elif packing == "none":
        rows = np.arange(len(rows))
    order = np.argsort(rows, kind="stable")
    row_starts = np.flatnonzero(np.diff(rows[order], prepend=-1))
    return Layout(*pieces.select(order), np.append(row_starts, len(rows)))


def rows_for(sizes: np.ndarray, capacity: int) -> np.ndarray:
    """Returns a row for each item, such that none overflows and little room is left.

    It fills one row from the counts of the sizes, and then makes as many rows of that pattern as
    there are items for. Its time thus depends on the number of sizes, more than of items.
    """
    order = np.argsort(sizes, kind="stable")
    distinct, taken, left = np.unique(sizes[order], return_index=True, return_counts=True)
    rows = np.zeros(len(sizes), np.int64)
    row_count = 0
    while left.any():
        pattern = _fill_one_row(distinct, left, capacity)
        used = np.flatnonzero(pattern)
        repeats = int((left[used] // pattern[used]).min())
        for size in used:
            items = order[taken[size] : taken[size] + repeats * pattern[size]]
            rows[items] = row_count + np.arange(len(items)) // pattern[size]
        taken += repeats * pattern
        left -= repeats * pattern
        row_count += repeats
    return rows


def _fill_one_row(sizes: np.ndarray, available: np.ndarray, room: int) -> np.ndarray:
    """Returns how many items of each of the rising `sizes` go into one row.

    It takes the largest item that fits, until two more can fill the rest. Taking the largest to
    the end, as first-fit decreasing does, leaves gaps that no item is small enough for.
    """
    left = available.copy()
    while len(fitting := np.flatnonzero((left > 0) & (sizes <= room))):
        choice = fitting[-1]
        is_first = np.array_equal(left, available)
        if not is_first and sizes[choice] < room <= 2 * sizes[choice] + sizes[fitting[0]]:
            choice = fitting[_start_of_the_fullest_pair(sizes[fitting], left[fitting], room)]
        left[choice] -= 1
        room -= int(sizes[choice])
    return available - left


def _start_of_the_fullest_pair(sizes: np.ndarray, counts: np.ndarray, room: int) -> int:
    """Returns the index of the largest item that, alone or with one more, best fills the room."""
    partners = np.searchsorted(sizes, room - sizes, "right") - 1
    partners -= (partners == np.arange(len(sizes))) & (counts < 2)
    totals = sizes + np.where(partners >= 0, sizes[partners], 0)
    return int(np.flatnonzero(totals == totals.max())[-1])
