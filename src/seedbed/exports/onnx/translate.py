"""Walks a traced function. What is known already is computed, and the rest becomes nodes."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from seedbed.exports.onnx.folding import fold_into_layers
from seedbed.exports.onnx.graph import BATCH, Graph, Shape, carried_as
from seedbed.exports.onnx.layout import Tensor
from seedbed.exports.onnx.rules import RULES, STANDARD_RULES
from seedbed.exports.onnx.rules.operation import Operation, Rule, require
from seedbed.exports.onnx.rules.shapes import stacked, unstacked
from seedbed.nn.ops.standard import standard_name

Traced = Any
"""A `Tensor`, or an array that is known already."""

_CALLS = (
    "jit",
    "closed_call",
    "custom_jvp_call",
    "custom_vjp_call",
    "custom_vmap_call",
    "checkpoint",
    "remat2",
    "eval_jaxpr",
)
_MAX_UNROLLED = 1024


def translated(function: Any, weights: Any, inputs: dict[str, jax.ShapeDtypeStruct]) -> Graph:
    """Returns the graph of `function(weights, inputs)`, which gives a dict of arrays.

    The inputs have one symbolic size, on their first axis. What has no ONNX form raises
    NotImplementedError.
    """
    traced, outputs = jax.make_jaxpr(function, return_shape=True)(weights, inputs)
    translator = _Translator(inputs)
    graph, arguments = translator.graph, jax.tree.leaves(weights)
    for name, x in sorted(inputs.items()):  # As JAX orders them.
        value = name if x.dtype == carried_as(x.dtype) else graph.cast(name, carried_as(x.dtype))
        arguments.append(Tensor.of(graph, value, graph.inputs[name]))
    results = translator.call(traced, arguments)
    for (name, x), result in zip(sorted(outputs.items()), results, strict=True):
        tensor = translator.tensor(result)
        value = tensor.value()
        if x.dtype != carried_as(x.dtype):
            value = graph.cast(value, x.dtype)
        if name in inputs:
            # A name has one value. Comparing with the run shows whether it is really the input.
            require(tensor.shape == graph.inputs[name], f"an input and an output named {name}")
            value = name
        graph.outputs[name], graph.shapes[value] = value, tensor.shape
    fold_into_layers(graph)
    return graph


class _Translator:
    def __init__(self, inputs: dict[str, jax.ShapeDtypeStruct]) -> None:
        self._batch = next(iter(inputs.values())).shape[0]
        self.graph = Graph({name: self._shape(x) for name, x in inputs.items()})

    def call(self, function: Any, arguments: Sequence[Traced]) -> list[Traced]:
        """Translates a jaxpr, without the equations that none of its results needs."""
        jaxpr = getattr(function, "jaxpr", function)
        jaxpr, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        values |= zip(jaxpr.constvars, getattr(function, "consts", ()), strict=True)

        def read(x: Any) -> Traced:
            is_literal = isinstance(x, core.Literal)
            return np.asarray(x.val, x.aval.dtype) if is_literal else values[x]

        for equation in jaxpr.eqns:
            results = self._applied(equation, [*map(read, equation.invars)])
            values |= zip(equation.outvars, results, strict=True)
        return [*map(read, jaxpr.outvars)]

    def tensor(self, x: Traced) -> Tensor:
        """Wraps an array that is known already."""
        return x if isinstance(x, Tensor) else Tensor.known(self.graph, x)

    def _applied(self, equation: Any, inputs: list[Traced]) -> Sequence[Traced]:
        primitive, params = equation.primitive, equation.params
        has_fixed_size = all(isinstance(n, int) for x in equation.outvars for n in x.aval.shape)
        is_known = has_fixed_size and not any(isinstance(x, Tensor) for x in inputs)
        has_key = any(map(_is_a_key, equation.invars))
        if primitive.name in _CALLS:
            rule = None if is_known else STANDARD_RULES.get(standard_name(params.get("name", "")))
            if rule and (result := self._by_rule(rule, equation, inputs)):
                return [result]
            body = params.get("jaxpr") or params.get("call") or params["call_jaxpr"]
            return self.call(body, inputs)
        if primitive.name == "call_hi_primitive":
            return self.call(_expanded(equation), inputs)
        results: Any
        if is_known and primitive.name == "broadcast_in_dim" and not has_key:
            results = _broadcast_view(inputs[0], params["shape"], params["broadcast_dimensions"])
        elif is_known:
            results = primitive.bind(*inputs, **params)
        elif primitive.name == "scan":
            return self._unrolled(params, inputs)
        elif primitive.name in RULES and not has_key:
            results = self._by_rule(RULES[primitive.name], equation, inputs)
        else:
            raise NotImplementedError(f"the operation {primitive.name}")
        return results if primitive.multiple_results else [results]

    def _by_rule(self, rule: Rule, equation: Any, inputs: list[Traced]) -> Any:
        result, dtypes = equation.outvars[0].aval, tuple(x.aval.dtype for x in equation.invars)
        op = Operation(self.graph, equation.params, self._shape(result), result.dtype, dtypes)
        return rule(op, *map(self.tensor, inputs))

    def _unrolled(self, scan: dict[str, Any], inputs: list[Traced]) -> list[Traced]:
        length = scan["length"]
        require(isinstance(length, int), "a loop over the batch")
        require(length <= _MAX_UNROLLED, f"a loop of {length:,} steps")
        start, count = _constants_and_carries(scan)
        fixed, carry = inputs[:start], inputs[start : start + count]
        columns = [unstacked(x, 0) if isinstance(x, Tensor) else x for x in inputs[start + count :]]
        rows: list[Any] = [None] * length
        for step in reversed(range(length)) if scan["reverse"] else range(length):
            results = self.call(scan["jaxpr"], [*fixed, *carry, *(x[step] for x in columns)])
            carry, rows[step] = results[:count], [*map(self.tensor, results[count:])]
        return [*carry, *(stacked(column, 0) for column in zip(*rows, strict=True))]

    def _shape(self, x: Any) -> Shape:
        return tuple(n if isinstance(n, int) else self._size(n) for n in x.shape)

    def _size(self, symbolic: Any) -> int:
        factor = symbolic // self._batch
        is_multiple = isinstance(factor, int) and symbolic == factor * self._batch
        require(is_multiple, "a size that is no multiple of the batch's")
        return factor * BATCH


def _broadcast_view(x: Any, shape: Shape, axes: Sequence[int]) -> np.ndarray:
    """Broadcasts without copying, so that a file need not store the repeats."""
    own = dict(zip(axes, np.shape(x), strict=True))
    return np.broadcast_to(
        np.reshape(np.asarray(x), [own.get(n, 1) for n in range(len(shape))]), shape
    )


def _expanded(equation: Any) -> Any:
    """Newer JAX traces functions such as `searchsorted` as one operation. This gives its parts."""
    expand = functools.partial(equation.primitive.to_lojax, **equation.params)
    shapes = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in equation.invars]
    return jax.make_jaxpr(expand)(*shapes)


def _constants_and_carries(params: dict[str, Any]) -> tuple[int, int]:
    """Counts a scan's inputs of these two kinds. Newer JAX describes them by a tree."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    constants, carries, _ = params["ft_in"].unpack()
    return len(constants), len(carries)


def _is_a_key(variable: Any) -> bool:
    return jnp.issubdtype(variable.aval.dtype, jax.dtypes.prng_key)
