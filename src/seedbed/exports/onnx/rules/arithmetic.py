"""Elementwise operations and reductions, and the usual operators that several of them add up to."""

import functools
import math
from collections.abc import Callable

import numpy as np
from jax import lax

from seedbed.exports.onnx.graph import Graph, Node, Value, carried_as, integers, is_all
from seedbed.exports.onnx.layout import Tensor, elementwise
from seedbed.exports.onnx.rules.operation import Operation, Rule, other_axes, require

_ONE_TO_ONE = {
    **{name: name.title() for name in ("pow", "neg", "abs", "sign", "floor", "ceil", "sqrt")},
    **{name: name.title() for name in ("exp", "log", "tanh", "erf", "sin", "cos")},
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "lt_to": "Less",
    "le_to": "LessOrEqual",
    "logistic": "Sigmoid",
}
_LOGICAL = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}
_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}


def on_elements(compute: Callable[..., Value]) -> Rule:
    """Returns the rule that calls `compute` with the graph, the operation and its values."""

    def rule(op: Operation, *inputs: Tensor) -> Tensor:
        return elementwise(functools.partial(compute, op.graph, op), op.shape, *inputs)

    return rule


def _one_to_one(operator: str, graph: Graph, op: Operation, *inputs: Value) -> Value:
    return graph(operator, *inputs)


def _logical(operator: str, graph: Graph, op: Operation, *inputs: Value) -> Value:
    require(op.dtype == bool, "arithmetic on bits")
    return graph(operator, *inputs)


def _commutative(
    operator: str, neutral: float, graph: Graph, op: Operation, a: Value, b: Value
) -> Value:
    """Puts a constant second, where runtimes look for it, or leaves out a neutral one."""
    if not isinstance(a, str):
        a, b = b, a
    if _is_scalar(b, neutral):
        return a
    if operator == "Max" and _is_scalar(b, 0) and op.dtype == np.float32:
        return graph("Relu", a)
    relu = graph.producer(a, "Relu")
    if operator == "Min" and relu and not isinstance(b, str) and not b.ndim and b > 0:
        return graph("Clip", relu.inputs[0], op.number(0), b)
    return graph(operator, a, b)


def _divide(graph: Graph, op: Operation, a: Value, b: Value) -> Value:
    if op.dtype.kind in "iu":
        return graph("Div", a, b)
    return _softmax(graph, a, b) or _mean(graph, a, b) or graph("Div", a, b)


def _softmax(graph: Graph, a: Value, b: Value) -> str | None:
    """Recognises exp(x - max(x)) over its own sum."""
    power, total = graph.producer(a, "Exp"), graph.producer(b, "ReduceSum")
    if not (power and total and total.sources == [a] and len(axes := total.inputs[1]) == 1):
        return None
    shift = graph.producer(power.inputs[0], "Sub")
    if shift is None:
        return None
    peak = graph.producer(shift.inputs[1], "ReduceMax")
    if not (peak and peak.sources == shift.sources[:1] and _axes(peak) == _axes(total)):
        return None
    is_last = axes[0] == len(graph.shapes[a]) - 1
    return graph("Softmax", shift.inputs[0], axis=-1 if is_last else int(axes[0]))


def _mean(graph: Graph, a: Value, b: Value) -> str | None:
    """Recognises a sum, over axes or over windows, that is divided by its number of terms."""
    if (total := graph.producer(a, "ReduceSum")) and total.sources:
        x, axes = total.inputs
        shape = graph.shapes[x]
        if not _is_scalar(b, math.prod(shape[axis] for axis in axes)):
            return None
        if len(shape) > 3 and _axes(total) == list(range(2, len(shape))):
            return graph("GlobalAveragePool", x)
        return graph("ReduceMean", x, axes)
    total = graph.producer(a, "Mul")
    if total and graph.producer(total.inputs[0], "AveragePool") and len(total.sources) == 1:
        area = total.inputs[1]
        if not area.ndim and is_all(b, area) and (not b.ndim or graph.shapes[a][2:] == b.shape):
            return total.inputs[0]
    return None


def _select(graph: Graph, op: Operation, which: Value, *cases: Value) -> Value:
    require(len(cases) == 2 and op.input_dtypes[0].kind == "b", "a choice among many")
    if op.dtype != bool:
        return graph("Where", which, cases[1], cases[0])
    return graph("Or", graph("And", which, cases[1]), graph("And", graph("Not", which), cases[0]))


def _convert(graph: Graph, op: Operation, x: Value) -> Value:
    dtype = carried_as(op.dtype)
    return x if dtype == carried_as(op.input_dtypes[0]) else graph.cast(x, dtype)


def _round(graph: Graph, op: Operation, x: Value) -> Value:
    is_to_even = op.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
    require(is_to_even, "rounding away from zero")
    return graph("Round", x)


def _reduce(kind: str, op: Operation, x: Tensor) -> Tensor:
    """Reduces the stored axes in place, so that the result broadcasts against the input."""
    graph, axes = op.graph, op.params["axes"]
    places = [factor.place for axis in axes for factor in x.axes[axis]]
    positions = sorted(place[0] for place in places if len(place) == 1)
    if len(positions) < len(places):
        x, positions = x.along(*axes)
    kept = tuple(x.axes[axis] for axis in other_axes(len(x.axes), *axes))
    if not positions:
        return Tensor(graph, x.source, x.stored, kept)
    y = graph.cast(x.source, np.int64) if op.dtype == bool else x.source
    y = graph(f"Reduce{kind}", y, integers(positions))
    stored = tuple(1 if at in positions else size for at, size in enumerate(x.stored))
    return Tensor(graph, graph.cast(y, bool) if op.dtype == bool else y, stored, kept)


def _is_scalar(x: Value, number: float) -> bool:
    return is_all(x, number) and not x.ndim


def _axes(reduction: Node) -> list[int]:
    return reduction.inputs[1].tolist()


_ON_ELEMENTS: dict[str, Callable[..., Value]] = {
    **{name: functools.partial(_one_to_one, operator) for name, operator in _ONE_TO_ONE.items()},
    **{name: functools.partial(_logical, operator) for name, operator in _LOGICAL.items()},
    "add": functools.partial(_commutative, "Add", 0),
    "add_any": functools.partial(_commutative, "Add", 0),
    "mul": functools.partial(_commutative, "Mul", 1),
    "max": functools.partial(_commutative, "Max", -math.inf),
    "min": functools.partial(_commutative, "Min", math.inf),
    "sub": lambda g, op, a, b: a if _is_scalar(b, 0) else g("Sub", a, b),
    "div": lambda g, op, a, b: a if _is_scalar(b, 1) else _divide(g, op, a, b),
    "convert_element_type": _convert,
    "round": _round,
    "select_n": _select,
    "clamp": lambda g, op, low, x, high: g("Min", g("Max", x, low), high),
    "erfc": lambda g, op, x: g("Sub", op.number(1), g("Erf", x)),
    "expm1": lambda g, op, x: g("Sub", g("Exp", x), op.number(1)),
    "integer_pow": lambda g, op, x: g("Pow", x, op.number(op.params["y"])),
    "is_finite": lambda g, op, x: g("Not", g("Or", g("IsNaN", x), g("IsInf", x))),
    "log1p": lambda g, op, x: g("Log", g("Add", x, op.number(1))),
    "ne": lambda g, op, a, b: g("Not", g("Equal", a, b)),
    "rem": lambda g, op, a, b: g("Mod", a, b, fmod=1),
    "rsqrt": lambda g, op, x: g("Reciprocal", g("Sqrt", x)),
    "shift_left": lambda g, op, x, places: g("Mul", x, g("Pow", 2, places)),
    "square": lambda g, op, x: g("Pow", x, op.number(2)),
}

RULES: dict[str, Rule] = {
    **{name: on_elements(compute) for name, compute in _ON_ELEMENTS.items()},
    **{f"reduce_{name}": functools.partial(_reduce, kind) for name, kind in _REDUCTIONS.items()},
    **dict.fromkeys(("copy", "stop_gradient"), lambda op, x: x),
}
