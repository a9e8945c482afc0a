"""Moves the rows of a tensor to where another model keeps the same classes, columns or tokens."""

import collections
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from seedbed.chunked import Chunked
from seedbed.errors import some_of
from seedbed.task.warm_start import Axes, Axis, Block

_MAX_STREAMED_SPANS = 1000


class Matched(NamedTuple):
    """The tensors that both models name, rearranged for the new one."""

    arrays: dict[str, Any]
    unrelated: list[str]
    """The paths of tensors that have nothing in common with the source's."""
    new: dict[str, list[Block]]
    """The blocks that only the new model has, by path."""
    dropped: dict[str, list[Block]]
    """The blocks that only the source has, by path."""


class _Span(NamedTuple):
    """A range of rows to copy, by its start in the new tensor and in the source's."""

    target: int
    source: int
    size: int


def match_rows(
    arrays: Mapping[str, Any],
    theirs: Axes,
    ours: Axes,
    shapes: Mapping[str, tuple[int, ...]],
    fresh: Callable[[], Mapping[str, Any]],
) -> Matched:
    """Rearranges `arrays` from their axes to ours. `fresh` gives the values of new rows.

    A tensor that also differs on an axis without names is left out, for the caller to report.
    """
    matched = Matched({}, [], {}, {})
    for path, axes in ours.items():
        if path not in arrays or path not in shapes or axes.keys() != theirs.get(path, {}).keys():
            continue
        array, old = arrays[path], theirs[path]
        if _unnamed_sides(array.shape, old) != _unnamed_sides(shapes[path], axes):
            continue
        matched.new[path], matched.dropped[path] = [], []
        for number, axis in axes.items():
            matched.new[path] += _absent_from(old[number], axis)
            matched.dropped[path] += _absent_from(axis, old[number])
        spans = {number: _spans(old[number], axis) for number, axis in axes.items()}
        is_related = all(
            spans[number] and _are_related(old[number], axes[number]) for number in axes
        )
        is_in_order = all(spans[number] == [_Span(0, 0, axes[number].size)] for number in axes)
        if not is_related:
            matched.unrelated.append(path)
        elif is_in_order and array.shape == shapes[path]:
            matched.arrays[path] = array
        else:
            matched.arrays[path] = _rearranged(array, fresh()[path], axes, spans)
    return matched


def first_moved_row(theirs: Axes, ours: Axes) -> str | None:
    """Describes the first position that has another meaning in the two models, if any has."""
    for path, axes in ours.items():
        for number, axis in axes.items():
            if old := theirs.get(path, {}).get(number):
                for before, after in zip(old.blocks, axis.blocks, strict=False):
                    if (before.key, before.size) != (after.key, after.size):
                        return _moved(path, before, after)
    return None


def describe_blocks(blocks: Iterable[Block], max_names: int = 20) -> str:
    """Lists blocks, each once, in the form `classes cat, dog; 12 categories of site`."""
    by_kind: dict[str, dict[Hashable, Block]] = collections.defaultdict(dict)
    for block in blocks:
        if block.kind:
            by_kind[block.kind][block.name or block.key] = block
    phrases = []
    for kind, found in by_kind.items():
        if names := [block.name for block in found.values() if block.name]:
            phrases.append(f"{kind} {some_of(names, max_names)}")
        else:
            phrases.append(f"{sum(block.size for block in found.values()):,} {kind}")
    return some_of(phrases, 8, "; ")


def _moved(path: str, before: Block, after: Block) -> str:
    if before.name and after.name and before.name != after.name:
        return f"among the {after.kind}, {after.name!r} is now where {before.name!r} was"
    return f"the {after.kind or before.kind or 'rows'} in {path} have changed"


def _unnamed_sides(shape: tuple[int, ...], axes: Mapping[int, Axis]) -> list[int]:
    """Returns the shape, with zero for each axis whose names cover it exactly."""
    sides = list(shape)
    for number, axis in axes.items():
        if -len(sides) <= number < len(sides):
            sides[number] = 0 if sides[number] == axis.size else -sides[number]
    return sides


def _are_related(old: Axis, new: Axis) -> bool:
    """Returns whether any name is shared. A background or spare output alone does not count."""
    keys = {block.key for block in new.blocks if block.kind}
    return not keys or any(block.key in keys for block in old.blocks)


def _absent_from(other: Axis, axis: Axis) -> list[Block]:
    sizes = {block.key: block.size for block in other.blocks}
    return [
        block._replace(size=block.size - sizes.get(block.key, 0))
        for block in axis.blocks
        if block.size > sizes.get(block.key, 0)
    ]


def _spans(old: Axis, new: Axis) -> list[_Span]:
    """Returns the ranges to copy, with adjacent ones merged."""
    places = {}
    start = 0
    for block in old.blocks:
        places[block.key] = (start, block.size)
        start += block.size
    spans: list[_Span] = []
    target = 0
    for block in new.blocks:
        source, available = places.get(block.key, (0, 0))
        if size := min(available, block.size):
            last = spans[-1] if spans else None
            if last and (last.target + last.size, last.source + last.size) == (target, source):
                spans[-1] = last._replace(size=last.size + size)
            else:
                spans.append(_Span(target, source, size))
        target += block.size
    return spans


def _rearranged(
    array: Any, fresh: Any, axes: Mapping[int, Axis], spans: Mapping[int, list[_Span]]
) -> Any:
    if isinstance(fresh, Chunked) and list(spans) == [0] and len(spans[0]) <= _MAX_STREAMED_SPANS:
        return _streamed(array, fresh, spans[0])
    result = np.array(fresh)
    targets = [np.arange(side) for side in result.shape]
    sources = [np.arange(side) for side in array.shape]
    for number, found in spans.items():
        targets[number] = np.concatenate([np.arange(span.size) + span.target for span in found])
        sources[number] = np.concatenate([np.arange(span.size) + span.source for span in found])
        if axes[number].is_input:
            is_new = np.ones(result.shape[number], bool)
            is_new[targets[number]] = False
            np.moveaxis(result, number, 0)[is_new] = 0
    result[np.ix_(*targets)] = np.asarray(array)[np.ix_(*sources)]
    return result


def _streamed(table: Any, fresh: Chunked, spans: Sequence[_Span]) -> Chunked:
    """Rearranges lazily, for an embedding table that is too large to hold twice."""

    def read(start: int, stop: int) -> np.ndarray:
        rows = np.array(fresh[start:stop])
        for target, source, size in spans:
            first, last = max(start, target), min(stop, target + size)
            if first < last:
                shift = source - target
                rows[first - start : last - start] = table[first + shift : last + shift]
        return rows

    return Chunked(fresh.shape, fresh.dtype, read)
