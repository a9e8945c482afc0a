"""Operations that compute indices, or read an array at them."""

import math

import numpy as np
from jax import lax

from seedbed.exports.onnx.graph import BATCH, Value, integers
from seedbed.exports.onnx.layout import Tensor, elementwise
from seedbed.exports.onnx.rules.operation import Operation, Rule, other_axes, require


def _argmax(op: Operation, x: Tensor) -> Tensor:
    (axis,) = op.params["axes"]
    x, positions = x.along(axis)
    values = x.source
    if op.input_dtypes[0].kind == "b":  # The operator takes only numbers.
        values = op.graph.cast(values, np.int32)
    y = op.graph("ArgMax", values, axis=positions[0])
    return x.resized(y, [axis], positions, (*x.shape[:axis], 1)).reshaped(op.shape)


def _top_k(op: Operation, x: Tensor) -> list[Tensor]:
    axis = op.params.get("axis", -1) % len(x.shape)
    x, positions = x.along(axis)
    results = op.graph.several(2, "TopK", x.source, [op.params["k"]], axis=positions[0])
    return [x.resized(y, [axis], positions, op.shape) for y in results]


def _gather(op: Operation, x: Tensor, indices: Tensor) -> Tensor:
    """Gathers whole rows: each axis is either indexed or taken in full."""
    graph, numbers = op.graph, op.params["dimension_numbers"]
    shared, starts = numbers.operand_batching_dims, numbers.start_index_map
    # A full axis can only start at 0.
    indexed = [axis for axis in starts if op.params["slice_sizes"][axis] == 1]
    whole = other_axes(len(x.shape), *shared, *indexed)
    is_whole = all(op.params["slice_sizes"][n] == x.shape[n] or x.shape[n] >= BATCH for n in whole)
    require(bool(indexed) and is_whole, "a gather of windows")

    first = numbers.start_indices_batching_dims
    order = [*first, *other_axes(len(indices.shape) - 1, *first)]
    places = [indices.shape[axis] for axis in order]
    outer = [size for size in places[: len(first)] if size != 1]
    inner = [size for size in places[len(first) :] if size != 1] or [1]
    wanted = indices.transposed([*order, len(order)]).reshaped([*outer, *inner, len(starts)])
    at = wanted.value()
    if len(indexed) < len(starts):
        at = graph("Gather", at, integers([*map(starts.index, indexed)]), axis=-1)
    within = _clipped(op, at, [x.shape[axis] - 1 for axis in indexed])

    if outer or len(indexed) > 1:
        row = [x.shape[axis] for axis in whole if x.shape[axis] != 1]
        table = x.transposed([*shared, *indexed, *whole])
        table = table.reshaped([*outer, *(x.shape[axis] for axis in indexed), *row])
        y = graph("GatherND", table.value(), within, batch_dims=len(outer))
        rows = op.tensor(y, [*outer, *inner, *row])
    else:
        rows = _taken(op, x, indexed[0], graph.reshape(within, [math.prod(inner)]))
        rows = rows.transposed([*shared, *indexed, *whole])
    taken = other_axes(len(x.shape), *shared, *numbers.collapsed_slice_dims)
    rows = rows.reshaped([*places, *(x.shape[axis] if axis in whole else 1 for axis in taken)])

    if op.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP and within is not at:
        is_inside = graph("Equal", at, within)
        if len(indexed) > 1:
            is_inside = graph.cast(graph("ReduceMin", graph.cast(is_inside, np.int64), [-1]), bool)
        mask = op.tensor(is_inside, [*outer, *inner, 1]).reshaped([*places, *[1] * len(taken)])
        fill = Tensor.known(graph, op.number(op.params["fill_value"]))
        rows = elementwise(lambda *values: graph("Where", *values), rows.shape, mask, rows, fill)
    free = other_axes(len(op.shape), *numbers.offset_dims)
    return rows.transposed(np.argsort([*(free[n] for n in order), *numbers.offset_dims]).tolist())


def _clipped(op: Operation, indices: Value, last: list[int]) -> Value:
    """Moves indices into the array, as JAX does. If all are known to be inside, it is a no-op."""
    require(max(last) < BATCH - 1, "an index into the batch")
    if isinstance(indices, str):
        return op.graph("Max", op.graph("Min", indices, integers(last)), 0)
    within = np.clip(indices, 0, last)
    return indices if np.array_equal(within, indices) else within


def _taken(op: Operation, x: Tensor, axis: int, indices: Value) -> Tensor:
    """Reads one axis at a list of indices."""
    count = op.graph.shapes[indices][0] if isinstance(indices, str) else len(indices)
    if count == x.shape[axis] and np.array_equal(indices, np.arange(count)):
        return x
    x, positions = x.along(axis)
    y = op.graph("Gather", x.source, indices, axis=positions[0])
    return x.resized(y, [axis], positions, (*x.shape[:axis], count))


RULES: dict[str, Rule] = {"argmax": _argmax, "gather": _gather, "top_k": _top_k}
