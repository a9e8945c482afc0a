"""JAX's primitives in ONNX's operators. A form that has none raises NotImplementedError."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from seedbed.exports.onnx.graph import Graph, Value, carried_as, integers

Rule = Callable[..., Any]
"""Takes the graph, an equation and its inputs, adds the nodes, and returns the result."""

_ONE_TO_ONE = {
    **{name: name.title() for name in ("add", "sub", "mul", "div", "max", "min", "pow", "neg")},
    **{name: name.title() for name in ("abs", "sign", "floor", "ceil", "sqrt", "exp", "log")},
    **{name: name.title() for name in ("tanh", "erf", "sin", "cos")},
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "lt_to": "Less",
    "le_to": "LessOrEqual",
    "logistic": "Sigmoid",
    "add_any": "Add",
    **dict.fromkeys(("copy", "copy_p", "stop_gradient"), "Identity"),
}
_LOGICAL = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}
_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}


def _one_to_one(operator: str, graph: Graph, equation: Any, *inputs: Value) -> Value:
    return graph(operator, *inputs)


def _logical(operator: str, graph: Graph, equation: Any, *inputs: Value) -> Value:
    _require(_result(equation).dtype == bool, "arithmetic on bits")
    return graph(operator, *inputs)


def _reduce(kind: str, graph: Graph, equation: Any, x: Value) -> Value:
    is_bool, axes = _result(equation).dtype == bool, integers(equation.params["axes"])
    x = graph.cast(x, np.int64) if is_bool else x
    y = graph(f"Reduce{kind}", x, axes, keepdims=0, noop_with_empty_axes=1)
    return graph.cast(y, bool) if is_bool else y


def _select(graph: Graph, equation: Any, which: Value, *cases: Value) -> Value:
    _require(len(cases) == 2 and equation.invars[0].aval.dtype == bool, "a choice among many")
    if _result(equation).dtype != bool:
        return graph("Where", which, cases[1], cases[0])
    return graph("Or", graph("And", which, cases[1]), graph("And", graph("Not", which), cases[0]))


def _broadcast(graph: Graph, equation: Any, x: Value) -> Value:
    shape, axes = _result(equation).shape, equation.params["broadcast_dimensions"]
    own = dict(zip(axes, equation.invars[0].aval.shape, strict=True))
    widened = tuple(own.get(axis, 1) for axis in range(len(shape)))
    x = graph.reshape(x, widened)
    return x if widened == shape else graph("Expand", x, graph.sizes(shape))


def _iota(graph: Graph, equation: Any) -> Value:
    like, axis = _result(equation), equation.params["dimension"]
    count = graph.reshape(graph.sizes([like.shape[axis]]), ())
    line = graph.cast(graph("Range", 0, count, 1), carried_as(like.dtype))
    line = graph.reshape(line, [n if at == axis else 1 for at, n in enumerate(like.shape)])
    return graph("Expand", line, graph.sizes(like.shape))


def _reshape(graph: Graph, equation: Any, x: Value) -> Value:
    order = equation.params["dimensions"] if equation.primitive.name == "reshape" else None
    return graph.reshape(graph.transpose(x, order or ()), _result(equation).shape)


def _slice(graph: Graph, equation: Any, x: Value) -> Value:
    starts, stops, steps = (
        equation.params[k] for k in ("start_indices", "limit_indices", "strides")
    )
    axes, steps = integers(range(len(starts))), integers(steps or [1] * len(starts))
    return graph("Slice", x, graph.sizes(starts), graph.sizes(stops), axes, steps)


def _pad(graph: Graph, equation: Any, x: Value, fill: Value) -> Value:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    _require(not any(between), "padding between elements")
    return graph("Pad", x, integers(before + after), fill)


def _dot(graph: Graph, equation: Any, a: Value, b: Value) -> Value:
    """Writes a product of (shared, rows, summed) and (shared, summed, columns) matrices."""
    summed, shared = equation.params["dimension_numbers"]
    matrices = []
    for side, x in enumerate((a, b)):
        shape = equation.invars[side].aval.shape
        own = _others(len(shape), *summed[side], *shared[side])
        groups = [shared[side], *((summed[side], own) if side else (own, summed[side]))]
        x = graph.transpose(x, [axis for group in groups for axis in group])
        sizes = [math.prod(shape[axis] for axis in group) for group in groups]
        matrices.append(graph.reshape(x, sizes if shared[side] else sizes[1:]))
    return graph.reshape(graph("MatMul", *matrices), _result(equation).shape)


def _convolve(graph: Graph, equation: Any, x: Value, kernel: Value) -> Value:
    params = equation.params
    is_plain = set(params["lhs_dilation"]) == {1} and params["batch_group_count"] == 1
    _require(is_plain, "a transposed convolution")
    x_axes, kernel_axes, y_axes = params["dimension_numbers"]
    y = graph(
        "Conv",
        graph.transpose(x, x_axes),
        graph.transpose(kernel, kernel_axes),
        strides=params["window_strides"],
        pads=_ends(params["padding"]),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return graph.transpose(y, np.argsort(y_axes).tolist())


def _pool(kind: str, graph: Graph, equation: Any, x: Value) -> Value:
    """Pools over the axes just before the channels, with all earlier axes as the batch."""
    params, shape = equation.params, equation.invars[0].aval.shape
    window, strides, pads = (params[k] for k in ("window_dimensions", "window_strides", "padding"))
    is_idle = [each == (1, 1, (0, 0)) for each in zip(window, strides, pads, strict=True)]
    if all(is_idle):
        return x
    space = slice(min(is_idle.index(False), max(len(shape) - 3, 1)), -1)
    dilations = {*params["base_dilation"], *params["window_dilation"]}
    is_plain = is_idle[0] and is_idle[-1] and dilations == {1} and len(window[space]) <= 3
    _require(is_plain, "pooling that is dilated, or not over space")
    axes = list(range(1, len(window[space]) + 1))
    x = graph.reshape(x, (math.prod(shape[: space.start]), *shape[space.start :]))
    x = graph.transpose(x, [0, len(axes) + 1, *axes])
    sizes = {"kernel_shape": window[space], "strides": strides[space], "pads": _ends(pads[space])}
    if kind == "max":
        y = graph("MaxPool", x, **sizes)
    else:
        mean = graph("AveragePool", x, count_include_pad=1, **sizes)
        y = graph("Mul", mean, np.float32(math.prod(window)))
    y = graph.transpose(y, [0, *(axis + 1 for axis in axes), 1])
    return graph.reshape(y, _result(equation).shape)


def _gather(graph: Graph, equation: Any, x: Value, indices: Value) -> Value:
    """Gathers whole rows: each axis is either indexed or taken in full."""
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    shape, (*places, _) = (each.aval.shape for each in equation.invars)
    shared, starts = numbers.operand_batching_dims, numbers.start_index_map
    indexed = [axis for axis in starts if sizes[axis] == 1]  # A full axis can only start at 0.
    whole = _others(len(shape), *shared, *indexed)
    _require(bool(indexed) and all(sizes[n] == shape[n] for n in whole), "a gather of windows")
    indices = graph("Gather", indices, integers([*map(starts.index, indexed)]), axis=-1)
    first = numbers.start_indices_batching_dims
    order = [*first, *_others(len(places), *first)]
    indices = graph.transpose(indices, [*order, len(order)])
    within = graph("Max", graph("Min", indices, graph.sizes([shape[n] - 1 for n in indexed])), 0)
    y = graph(
        "GatherND", graph.transpose(x, [*shared, *indexed, *whole]), within, batch_dims=len(shared)
    )
    if equation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
        is_inside = graph.cast(graph("Equal", indices, within), np.int64)
        is_inside = graph.cast(graph("ReduceMin", is_inside, [-1], keepdims=0), bool)
        is_inside = graph.reshape(is_inside, [*(places[n] for n in order), *[1] * len(whole)])
        y = graph(
            "Where",
            is_inside,
            y,
            np.asarray(equation.params["fill_value"], _result(equation).dtype),
        )
    kept = [sizes[n] for n in _others(len(shape), *shared, *numbers.collapsed_slice_dims)]
    y = graph.reshape(y, [*(places[n] for n in order), *kept])
    free = _others(len(_result(equation).shape), *numbers.offset_dims)
    return graph.transpose(
        y, np.argsort([*(free[n] for n in order), *numbers.offset_dims]).tolist()
    )


def _round(graph: Graph, equation: Any, x: Value) -> Value:
    is_to_even = equation.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
    _require(is_to_even, "rounding away from zero")
    return graph("Round", x)


def _reverse(graph: Graph, equation: Any, x: Value) -> Value:
    axes = integers(equation.params["dimensions"])
    ones = np.ones_like(axes)
    return graph("Slice", x, -ones, np.iinfo(np.int64).min * ones, axes, -ones)


def _split(graph: Graph, equation: Any, x: Value) -> list[str]:
    sizes = equation.params["sizes"]
    return graph.several(len(sizes), "Split", x, graph.sizes(sizes), axis=equation.params["axis"])


def _stack(graph: Graph, equation: Any, *inputs: Value) -> Value:
    axis = equation.params["axis"]
    return graph("Concat", *(graph("Unsqueeze", x, [axis]) for x in inputs), axis=axis)


def _result(equation: Any) -> Any:
    return equation.outvars[0].aval


def _number(equation: Any, value: float) -> np.ndarray:
    return np.asarray(value, _result(equation).dtype)


def _others(rank: int, *axes: int) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def _ends(pads: Sequence[tuple[int, int]]) -> list[int]:
    return [each[side] for side in (0, 1) for each in pads]


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise NotImplementedError(otherwise)


RULES: dict[str, Rule] = {
    **{name: functools.partial(_one_to_one, operator) for name, operator in _ONE_TO_ONE.items()},
    **{name: functools.partial(_logical, operator) for name, operator in _LOGICAL.items()},
    **{f"reduce_{name}": functools.partial(_reduce, kind) for name, kind in _REDUCTIONS.items()},
    **{f"reduce_window_{kind}": functools.partial(_pool, kind) for kind in ("max", "sum")},
    "broadcast_in_dim": _broadcast,
    "conv_general_dilated": _convolve,
    "dot_general": _dot,
    "gather": _gather,
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "squeeze": _reshape,
    "stack": _stack,
    "argmax": lambda g, e, x: g("ArgMax", x, axis=e.params["axes"][0], keepdims=0),
    "top_k": lambda g, e, x: g.several(
        2, "TopK", x, [e.params["k"]], axis=e.params.get("axis", -1)
    ),
    "tile": lambda g, e, x: g("Tile", x, integers(e.params["reps"])),
    "rev": _reverse,
    "round": _round,
    "clamp": lambda g, e, low, x, high: g("Min", g("Max", x, low), high),
    "concatenate": lambda g, e, *inputs: g("Concat", *inputs, axis=e.params["dimension"]),
    "convert_element_type": lambda g, e, x: g.cast(x, carried_as(_result(e).dtype)),
    "erfc": lambda g, e, x: g("Sub", _number(e, 1), g("Erf", x)),
    "expm1": lambda g, e, x: g("Sub", g("Exp", x), _number(e, 1)),
    "integer_pow": lambda g, e, x: g("Pow", x, _number(e, e.params["y"])),
    "is_finite": lambda g, e, x: g("Not", g("Or", g("IsNaN", x), g("IsInf", x))),
    "log1p": lambda g, e, x: g("Log", g("Add", x, _number(e, 1))),
    "ne": lambda g, e, a, b: g("Not", g("Equal", a, b)),
    "rem": lambda g, e, a, b: g("Mod", a, b, fmod=1),
    "rsqrt": lambda g, e, x: g("Reciprocal", g("Sqrt", x)),
    "shift_left": lambda g, e, x, places: g("Mul", x, g("Pow", 2, places)),
    "square": lambda g, e, x: g("Mul", x, x),
    "transpose": lambda g, e, x: g.transpose(x, e.params["permutation"]),
    "unstack": lambda g, e, x: [
        g("Gather", x, n, axis=e.params["axis"]) for n in range(len(e.outvars))
    ],
}
