"""Lets a traced array and the ONNX value that holds it have different layouts.

JAX's models keep their channels last, and ONNX's convolutions want them first. So a transpose, a
reshape or a broadcast only changes how a `Tensor` is read, as NumPy's strides do. Nodes move the
data once an operator needs one particular layout, and a chain of convolutions needs none.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from seedbed.exports.onnx.graph import Graph, Shape, Value, constant, without_leading_ones


class Factor(NamedTuple):
    """A part of a traced axis, which is the product of its factors. They sort by memory order."""

    place: tuple[int, ...]
    """The stored axis, then a 0 or 1 for each time it was split. Empty if the values repeat."""
    size: int


Axes = tuple[tuple[Factor, ...], ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Tensor:
    """A traced array, as a view of a value of the graph. An axis of size 1 has no factors."""

    graph: Graph
    source: Value
    stored: Shape
    axes: Axes

    def __post_init__(self) -> None:
        if isinstance(self.source, str):
            self.graph.shapes[self.source] = self.stored

    @classmethod
    def of(cls, graph: Graph, source: Value, shape: Sequence[int]) -> "Tensor":
        """Returns a value as it is stored."""
        axes = tuple(_axis((position,), size) for position, size in enumerate(shape))
        return cls(graph, source, tuple(shape), axes)

    @classmethod
    def known(cls, graph: Graph, array: Any) -> "Tensor":
        """Returns a constant. Of an axis that NumPy has broadcast, it stores one element."""
        array = np.asarray(array)
        once = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
        return cls.of(graph, constant(once), once.shape).broadcast(array.shape)

    @property
    def shape(self) -> Shape:
        return tuple(math.prod(factor.size for factor in axis) for axis in self.axes)

    @property
    def is_known(self) -> bool:
        return not isinstance(self.source, str)

    @property
    def factors(self) -> list[Factor]:
        return [factor for axis in self.axes for factor in axis]

    def transposed(self, order: Sequence[int]) -> "Tensor":
        return dataclasses.replace(self, axes=tuple(self.axes[axis] for axis in order))

    def broadcast(self, shape: Sequence[int]) -> "Tensor":
        """Repeats the axes of size 1, so that it has this shape."""
        axes = (axis or _axis((), size) for axis, size in zip(self.axes, shape, strict=True))
        return dataclasses.replace(self, axes=tuple(axes))

    def compact(self) -> "Tensor":
        """Undoes any broadcast."""
        axes = tuple(tuple(factor for factor in axis if factor.place) for axis in self.axes)
        return dataclasses.replace(self, axes=axes)

    def reshaped(self, shape: Sequence[int]) -> "Tensor":
        if tuple(shape) == self.shape:
            return self
        axes = regrouped(self.factors, shape)
        if axes is None or any(len({not f.place for f in axis}) > 1 for axis in axes):
            return Tensor.of(self.graph, self.graph.reshape(self.value(), shape), shape)
        return dataclasses.replace(self, axes=axes)

    def value(self) -> Value:
        """Returns the array in exactly its traced shape, and adds the nodes that this takes."""
        graph, compact = self.graph, self.compact()
        x, factors = self.source, compact.factors
        if factors != (in_memory := sorted(factors)):
            moved = list(dict.fromkeys(factor.place[0] for factor in factors))
            if factors == sorted(in_memory, key=lambda factor: moved.index(factor.place[0])):
                x = graph.transpose(x, _with_unit_axes(moved, self.stored, compact.shape))
            else:
                x = graph.reshape(x, [factor.size for factor in in_memory])
                x = graph.transpose(x, [*map(in_memory.index, factors)])
        x = graph.reshape(x, compact.shape)
        if compact.shape == self.shape:
            return x
        repeats = [n if n != own else 1 for n, own in zip(self.shape, compact.shape, strict=True)]
        return graph("Expand", x, graph.sizes(repeats))

    def like(self, other: "Tensor") -> "Tensor":
        """Returns the view of this array whose axes are those that `other` is stored with.

        Its own axes must have the size of the other's, or 1.
        """
        pairs = zip(self.axes, other.axes, strict=True)
        factors = [Factor(f.place, f.size if own else 1) for own, axis in pairs for f in axis]
        shape = [1] * len(other.stored)
        for factor in factors:
            shape[factor.place[0]] *= factor.size
        split = self.reshaped([factor.size for factor in factors])
        return split.transposed([*map(factors.index, sorted(factors))]).reshaped(shape)

    def along(self, *axes: int) -> tuple["Tensor", list[int]]:
        """Returns this array with each of the axes as one stored axis, and their positions."""
        places = [[factor.place for factor in self.axes[axis]] for axis in axes]
        if all(f.place for f in self.factors) and all(map(_is_one_stored_axis, places)):
            return self, [each[0][0] for each in places]
        kept = [axis for axis, size in enumerate(self.shape) if size != 1 or axis in axes]
        stored = tuple(self.shape[axis] for axis in kept)
        new = [_axis((kept.index(a),), n) if a in kept else () for a, n in enumerate(self.shape)]
        plain = Tensor(self.graph, self.reshaped(stored).value(), stored, tuple(new))
        return plain, [*map(kept.index, axes)]

    def resized(
        self, source: Value, axes: Sequence[int], positions: Sequence[int], shape: Shape
    ) -> "Tensor":
        """Returns the result, of this shape, of an operator that worked `along` the axes."""
        stored, new = list(self.stored), list(self.axes)
        for axis, position in zip(axes, positions, strict=True):
            stored[position], new[axis] = shape[axis], _axis((position,), shape[axis])
        return Tensor(self.graph, source, tuple(stored), tuple(new))


def elementwise(compute: Callable[..., Value], shape: Shape, *operands: Tensor) -> Tensor:
    """Calls `compute` on values that broadcast, in the layout of the largest operand."""
    graph = operands[0].graph
    compact = [x.compact() if x.axes else x.reshaped([1] * len(shape)) for x in operands]
    varying = tuple(n if any(x.axes[axis] for x in compact) else 1 for axis, n in enumerate(shape))
    whole = [x for x in compact if x.shape == varying and not x.is_known]
    # An operand that is not in the traced order comes from a convolution, and the next wants it so.
    layout = max(whole, key=lambda x: x.factors != sorted(x.factors), default=None)
    views = [x.like(layout) for x in compact] if layout else []
    if layout is None or not all(_broadcasts(x.shape, layout.stored) for x in views):
        layout = _with_an_axis_per_factor(graph, layout.axes if layout else _plain(varying))
        views = [x.like(layout) for x in compact]
    values = [x.value() for x in views]
    if not all(x.is_known for x in views):
        values = [x if isinstance(x, str) else without_leading_ones(x) for x in values]
    return dataclasses.replace(layout, source=compute(*values)).broadcast(shape)


def regrouped(factors: Sequence[Factor], shape: Sequence[int]) -> Axes | None:
    """Deals factors out to the axes of a shape, or returns None if their sizes do not divide."""
    if 0 in shape:
        return None
    left, axes = _rejoined(factors), []
    for size in shape:
        axis = []
        while size > 1:
            factor = left.pop(0)
            if size % factor.size:
                if factor.size % size:
                    return None
                outer, inner = ((*factor.place, n) if factor.place else () for n in (0, 1))
                left.insert(0, Factor(inner, factor.size // size))
                factor = Factor(outer, size)
            axis.append(factor)
            size //= factor.size
        axes.append(tuple(axis))
    return tuple(axes)


def _rejoined(factors: Sequence[Factor]) -> list[Factor]:
    """Joins the two parts of each split where they are still side by side."""
    joined: list[Factor] = []
    for factor in factors:
        while joined and len(factor.place) > 1 and factor.place[-1] == 1:
            if joined[-1].place != (*factor.place[:-1], 0):
                break
            factor = Factor(factor.place[:-1], joined.pop().size * factor.size)
        joined.append(factor)
    return joined


def _axis(place: tuple[int, ...], size: int) -> tuple[Factor, ...]:
    return () if size == 1 else (Factor(place, size),)


def _is_one_stored_axis(places: Sequence[tuple[int, ...]]) -> bool:
    return len(places) == 1 and len(places[0]) == 1


def _plain(shape: Shape) -> Axes:
    return tuple(_axis((position,), size) for position, size in enumerate(shape))


def _with_an_axis_per_factor(graph: Graph, axes: Axes) -> Tensor:
    """Returns a layout, without a value, that has the memory order of `axes`."""
    in_memory = sorted(itertools.chain(*axes))
    whole = tuple(tuple(Factor((in_memory.index(f),), f.size) for f in axis) for axis in axes)
    return Tensor(graph, None, tuple(factor.size for factor in in_memory), whole)


def _broadcasts(shape: Shape, to: Shape) -> bool:
    return all(own in (1, size) for own, size in zip(shape, to, strict=True))


def _with_unit_axes(order: list[int], stored: Shape, wanted: Shape) -> list[int]:
    """Completes a permutation with the axes of size 1, so that no reshape follows if possible."""
    units = [axis for axis, size in enumerate(stored) if size == 1]
    if sorted(stored) != sorted(wanted):
        return units + order
    return [(units if size == 1 else order).pop(0) for size in wanted]
