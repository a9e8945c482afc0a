"""Walks a traced function. What is known already is computed, and the rest becomes nodes."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr
from onnx import helper

from seedbed.errors import UnsupportedError
from seedbed.exports.onnx.graph import IR_VERSION, OPSET, Graph, Value, carried_as
from seedbed.exports.onnx.rules import RULES
from seedbed.exports.served import Served, Shapes
from seedbed.task.embedding import EMBEDDING

_CALLS = (
    "jit",
    "closed_call",
    "custom_jvp_call",
    "custom_vjp_call",
    "checkpoint",
    "remat2",
    "eval_jaxpr",
)
_MAX_UNROLLED = 1024
_MAX_STORED_FILL = 2**16


def translated(model: Served) -> onnx.ModelProto:
    """Returns the model as ONNX, or raises UnsupportedError naming what has no ONNX form."""
    traced = jax.make_jaxpr(model.predict)(model.weights, model.inputs)
    graph = Graph(model.batch, next(iter(model.inputs)))
    inputs = [graph.cast(name, carried_as(x.dtype)) for name, x in model.inputs.items()]
    try:
        results = _call(graph, traced, [*jax.tree.leaves(model.weights), *inputs])
    except NotImplementedError as error:
        raise UnsupportedError(
            f"This model has {error}, which Seedbed cannot write as ONNX. Use --format stablehlo."
        ) from None
    for (name, x), result in zip(model.outputs.items(), results, strict=True):
        if name not in model.inputs:  # A name has one value, so a detector's `size` is its input.
            graph.nodes.append(helper.make_node("Identity", [graph.cast(result, x.dtype)], [name]))
        elif x.shape != model.inputs[name].shape:
            raise UnsupportedError(
                f"The task has both an input and an output named {name}, which ONNX cannot hold. "
                "Rename one, or use --format stablehlo."
            )
    # The embedding comes last, so that it moves no other output for those who read by position.
    outputs = dict(sorted(model.outputs.items(), key=lambda output: output[0] == EMBEDDING))
    ends = _declared(model.inputs), _declared(outputs)
    return helper.make_model(
        helper.make_graph(graph.nodes, "model", *ends, list(graph.constants.values())),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="seedbed",
    )


def _declared(shapes: Shapes) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), ["batch", *x.shape[1:]]
        )
        for name, x in shapes.items()
    ]


def _call(graph: Graph, function: Any, arguments: Sequence[Value]) -> list[Value]:
    jaxpr = getattr(function, "jaxpr", function)
    jaxpr, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    values |= zip(jaxpr.constvars, getattr(function, "consts", ()), strict=True)

    def read(x: Any) -> Value:
        is_literal = isinstance(x, core.Literal)
        return np.asarray(x.val, x.aval.dtype) if is_literal else values[x]

    for equation in jaxpr.eqns:
        results = _applied(graph, equation, [*map(read, equation.invars)])
        values |= zip(equation.outvars, results, strict=True)
    return [*map(read, jaxpr.outvars)]


def _applied(graph: Graph, equation: Any, inputs: list[Value]) -> Sequence[Value]:
    primitive, params = equation.primitive, equation.params
    if primitive.name in _CALLS:
        return _call(graph, params.get("jaxpr") or params["call_jaxpr"], inputs)
    if primitive.name == "call_hi_primitive":
        return _call(graph, _expanded(equation), inputs)
    has_fixed_size = all(isinstance(n, int) for x in equation.outvars for n in x.aval.shape)
    is_known = has_fixed_size and not any(isinstance(x, str) for x in inputs)
    if is_known and not _is_a_large_fill(equation):
        results = primitive.bind(*inputs, **params)
    elif primitive.name == "scan":
        return _unrolled(graph, equation, inputs)
    elif primitive.name in RULES and not any(map(_is_a_key, equation.invars)):
        results = RULES[primitive.name](graph, equation, *inputs)
    else:
        raise NotImplementedError(f"the operation {primitive.name}")
    return results if primitive.multiple_results else [results]


def _is_a_large_fill(equation: Any) -> bool:
    """Returns whether it repeats one float, as `jnp.where` does, too often to be worth storing."""
    if equation.primitive.name != "broadcast_in_dim" or equation.invars[0].aval.shape:
        return False
    result = equation.outvars[0].aval
    return result.dtype == np.float32 and result.size > _MAX_STORED_FILL


def _expanded(equation: Any) -> Any:
    """Newer JAX traces functions such as `searchsorted` as one operation. This gives its parts."""
    expand = functools.partial(equation.primitive.to_lojax, **equation.params)
    shapes = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in equation.invars]
    return jax.make_jaxpr(expand)(*shapes)


def _unrolled(graph: Graph, scan: Any, inputs: list[Value]) -> list[Value]:
    length, body, reverse = (scan.params[name] for name in ("length", "jaxpr", "reverse"))
    if length > _MAX_UNROLLED:
        raise NotImplementedError(f"a loop of {length:,} steps")
    start, count = _constants_and_carries(scan.params)
    fixed, carry, stacked = inputs[:start], inputs[start : start + count], inputs[start + count :]
    rows: list[Any] = [None] * length
    for step in reversed(range(length)) if reverse else range(length):
        sliced = [graph("Gather", x, step) if isinstance(x, str) else x[step] for x in stacked]
        results = _call(graph, body, [*fixed, *carry, *sliced])
        carry, rows[step] = results[:count], [graph("Unsqueeze", y, [0]) for y in results[count:]]
    return [*carry, *(graph("Concat", *column, axis=0) for column in zip(*rows, strict=True))]


def _constants_and_carries(params: dict[str, Any]) -> tuple[int, int]:
    """Counts a scan's inputs of these two kinds. Newer JAX describes them by a tree."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    constants, carries, _ = params["ft_in"].unpack()
    return len(constants), len(carries)


def _is_a_key(variable: Any) -> bool:
    return jnp.issubdtype(variable.aval.dtype, jax.dtypes.prng_key)
