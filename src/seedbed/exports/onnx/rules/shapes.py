"""Operations that rearrange an array at places that are known beforehand."""

from collections.abc import Sequence

import numpy as np

from seedbed.exports.onnx.graph import BATCH, Shape, carried_as, integers
from seedbed.exports.onnx.layout import Factor, Tensor, regrouped
from seedbed.exports.onnx.rules.operation import Operation, Rule, require


def concatenated(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Joins arrays in the layout of the first that is computed and has the axis."""
    parts = [x for x in parts if x.shape[axis]] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    first, positions = max(parts, key=lambda x: (not x.is_known, x.shape[axis] > 1)).along(axis)
    values = [x.like(first.resized(None, [axis], positions, x.shape)).value() for x in parts]
    shape = (*first.shape[:axis], sum(x.shape[axis] for x in parts), *first.shape[axis + 1 :])
    joined = first.graph("Concat", *values, axis=positions[0])
    return first.resized(joined, [axis], positions, shape)


def stacked(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Joins arrays along a new axis."""
    return concatenated([x.reshaped((*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def unstacked(x: Tensor, axis: int) -> list[Tensor]:
    """Returns the slices along an axis, without that axis."""
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    return [part.reshaped(shape) for part in _split(x, [1] * x.shape[axis], axis)]


def _split(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    if len(sizes) == 1:
        return [x]
    x, positions = x.along(axis)
    parts = x.graph.several(len(sizes), "Split", x.source, integers(sizes), axis=positions[0])
    return [
        x.resized(part, [axis], positions, (*x.shape[:axis], size))
        for part, size in zip(parts, sizes, strict=True)
    ]


def _broadcast(op: Operation, x: Tensor) -> Tensor:
    own = dict(zip(op.params["broadcast_dimensions"], x.axes, strict=True))
    axes = tuple(own.get(axis, ()) for axis in range(len(op.shape)))
    return Tensor(op.graph, x.source, x.stored, axes).broadcast(op.shape)


def _reshape(op: Operation, x: Tensor) -> Tensor:
    if order := op.params["dimensions"]:
        x = x.transposed(order)
    return _upsampled(op, x) or x.reshaped(op.shape)


def _upsampled(op: Operation, x: Tensor) -> Tensor | None:
    """Recognises a feature map whose rows and columns are repeated."""
    axes = regrouped(x.factors, op.shape)
    if axes is None or len(x.stored) != 4 or op.dtype != np.float32:
        return None
    scales = [1] * 4
    new: list[tuple[Factor, ...]] = []
    for axis in axes:
        if [factor.place for factor in axis] in ([(2,), ()], [(3,), ()]):
            (place, size), (_, repeats) = axis
            scales[place[0]] = repeats
            new.append((Factor(place, size * repeats),))
        elif all(factor.place for factor in axis):
            new.append(axis)
        else:
            return None
    if scales == [1] * 4:
        return None
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    y = op.graph("Resize", x.source, "", np.array(scales, np.float32), mode="nearest", **nearest)
    stored: Shape = tuple(size * scale for size, scale in zip(x.stored, scales, strict=True))
    return Tensor(op.graph, y, stored, tuple(new))


def _slice(op: Operation, x: Tensor) -> Tensor:
    axes = [axis for axis, size in enumerate(x.shape) if size != op.shape[axis]]
    if not axes:
        return x
    require(all(x.shape[axis] < BATCH for axis in axes), "a slice of the batch")
    x, positions = x.along(*axes)
    starts, stops, steps = (
        integers([op.params[name][axis] if op.params[name] else 1 for axis in axes])
        for name in ("start_indices", "limit_indices", "strides")
    )
    y = op.graph("Slice", x.source, starts, stops, integers(positions), steps)
    return x.resized(y, axes, positions, op.shape)


def _reverse(op: Operation, x: Tensor) -> Tensor:
    axes = op.params["dimensions"]
    x, positions = x.along(*axes)
    ones = integers([1] * len(axes))
    y = op.graph("Slice", x.source, -ones, np.iinfo(np.int64).min * ones, positions, -ones)
    return x.resized(y, axes, positions, op.shape)


def _pad(op: Operation, x: Tensor, fill: Tensor) -> Tensor:
    config = op.params["padding_config"]
    require(not any(between for _, _, between in config), "padding between elements")
    axes = [axis for axis, each in enumerate(config) if any(each)]
    if not axes:
        return x
    x, positions = x.along(*axes)
    pads = np.zeros((2, len(x.stored)), np.int64)
    pads[:, positions] = np.transpose([config[axis][:2] for axis in axes])
    y = op.graph("Pad", x.source, pads.ravel(), fill.value())
    return x.resized(y, axes, positions, op.shape)


def _tile(op: Operation, x: Tensor) -> Tensor:
    axes = [axis for axis, repeats in enumerate(op.params["reps"]) if repeats != 1]
    if not axes:
        return x
    x, positions = x.along(*axes)
    repeats = np.ones(len(x.stored), np.int64)
    repeats[positions] = [op.params["reps"][axis] for axis in axes]
    return x.resized(op.graph("Tile", x.source, repeats), axes, positions, op.shape)


def _iota(op: Operation) -> Tensor:
    graph, axis = op.graph, op.params["dimension"]
    count = graph.reshape(graph.sizes([op.shape[axis]]), ())
    line = graph.cast(graph("Range", 0, count, 1), carried_as(op.dtype))
    shape = [size if at == axis else 1 for at, size in enumerate(op.shape)]
    return op.tensor(line, [op.shape[axis]]).reshaped(shape).broadcast(op.shape)


RULES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda op, *parts: concatenated(parts, op.params["dimension"]),
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "rev": _reverse,
    "slice": _slice,
    "split": lambda op, x: _split(x, [*map(int, op.params["sizes"])], op.params["axis"]),
    "squeeze": lambda op, x: x.reshaped(op.shape),
    "stack": lambda op, *parts: stacked(parts, op.params["axis"]),
    "tile": _tile,
    "transpose": lambda op, x: x.transposed(op.params["permutation"]),
    "unstack": lambda op, x: unstacked(x, op.params["axis"]),
}
