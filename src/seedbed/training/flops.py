"""Counts the FLOPs of a traced step. The compiler's own count includes a loop's body only once."""

import math
from typing import Any

from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from seedbed import kernels
from seedbed.nn.ops.counting import flops_scale, has_summed_products


def in_products(jaxpr: Any) -> int:
    """Returns the FLOPs of the matmuls and convolutions on which the outputs of `jaxpr` depend.

    The body of a `scan` counts once per iteration, and the body of any other loop counts once.
    """
    live, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return _flops_in(live)


def _flops_in(jaxpr: Any) -> int:
    total = 0
    for equation in jaxpr.eqns:
        repeats = equation.params["length"] if equation.primitive.name == "scan" else 1
        scopes = str(equation.source_info.name_stack)
        own = round(_flops_of(equation, scopes) * flops_scale(scopes))
        total += own + repeats * sum(map(_flops_in, jaxprs_in_params(equation.params)))
    return total


def _flops_of(equation: Any, scopes: str) -> int:
    if equation.primitive.name == "dot_general":
        (summed, _), _ = equation.params["dimension_numbers"]
        depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
        return int(2 * depth * equation.outvars[0].aval.size)
    if equation.primitive.name == "conv_general_dilated":
        kernel = equation.invars[1].aval
        depth = kernel.size // kernel.shape[equation.params["dimension_numbers"].rhs_spec[0]]
        # The gradient of a strided convolution inserts zeros into its input, and skips them.
        dilation = math.prod(equation.params["lhs_dilation"])
        return int(2 * depth * equation.outvars[0].aval.size // dilation)
    if equation.primitive.name == "mul" and has_summed_products(scopes):
        return int(2 * equation.outvars[0].aval.size)
    return kernels.flops_of(equation)
