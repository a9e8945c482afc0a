"""Rectangular regions of an array, in which shards are saved and from which they are rebuilt."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from seedbed import chunked

Region: TypeAlias = tuple[tuple[int, int], ...]
"""The start and the stop along each axis."""

Index: TypeAlias = tuple[slice, ...]


def whole(shape: Sequence[int]) -> Region:
    """Returns the region that covers an array."""
    return tuple((0, side) for side in shape)


def region_of(index: Index, shape: Sequence[int]) -> Region:
    """Returns the region that `array[index]` covers. The slices must have no step."""
    given = tuple(part.indices(side)[:2] for part, side in zip(index, shape, strict=False))
    return given + whole(shape[len(index) :])


def shape_of(region: Region) -> tuple[int, ...]:
    """Returns the length of each side."""
    return tuple(max(stop - start, 0) for start, stop in region)


def size_of(region: Region) -> int:
    """Returns the number of elements."""
    return math.prod(shape_of(region))


def merged(regions: Sequence[Region]) -> list[Region]:
    """Joins regions that do not overlap into one, if together they fill a rectangle."""
    sides = zip(*regions, strict=True)
    hull = tuple((min(side)[0], max(side)[1]) for side in sides)
    return [hull] if size_of(hull) == sum(map(size_of, regions)) else list(regions)


def in_chunks(region: Region, dtype: np.dtype[Any]) -> Iterator[Region]:
    """Cuts a region along its first axis, into chunks that hold at least one row."""
    if not region:
        yield region
    elif size_of(region):
        (start, stop), others = region[0], region[1:]
        rows = max(chunked.CHUNK_BYTES // (size_of(others) * dtype.itemsize), 1)
        for first in range(start, stop, rows):
            yield ((first, min(first + rows, stop)), *others)


def assemble(
    wanted: Region,
    dtype: np.dtype[Any],
    sources: Sequence[Region],
    read: Callable[[int, Index], np.ndarray],
) -> np.ndarray:
    """Returns the values in `wanted`, from `sources` that tile the array.

    `read` gets the number of a source, and an index into that source.
    """
    values = np.empty(shape_of(wanted), dtype)
    filled = 0
    for number, source in enumerate(sources):
        sides = zip(wanted, source, strict=True)
        common = tuple((max(a[0], b[0]), min(a[1], b[1])) for a, b in sides)
        if not size_of(common):
            continue
        if common == wanted:
            return read(number, _index_within(source, common))
        values[_index_within(wanted, common)] = read(number, _index_within(source, common))
        filled += size_of(common)
    assert filled == values.size, f"The sources do not tile {wanted}."
    return values


def _index_within(outer: Region, inner: Region) -> Index:
    return tuple(
        slice(start - origin, stop - origin)
        for (origin, _), (start, stop) in zip(outer, inner, strict=True)
    )
