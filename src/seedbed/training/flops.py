"""Counts the arithmetic of a traced step. The compiler's own count takes a loop's body once."""

import math
from typing import Any

from jax.extend.core import jaxprs_in_params

from seedbed.nn.counting import weight_of


def in_products(jaxpr: Any) -> int:
    """The FLOPs of matrix products and convolutions. Only a `scan` is known to repeat."""
    total = 0
    for step in jaxpr.eqns:
        repeats = step.params["length"] if step.primitive.name == "scan" else 1
        own = round(_own(step) * weight_of(str(step.source_info.name_stack)))
        total += own + repeats * sum(map(in_products, jaxprs_in_params(step.params)))
    return total


def _own(step: Any) -> int:
    if step.primitive.name == "dot_general":
        (summed, _), _ = step.params["dimension_numbers"]
        depth = math.prod(step.invars[0].aval.shape[axis] for axis in summed)
        return int(2 * depth * step.outvars[0].aval.size)
    if step.primitive.name == "conv_general_dilated":
        kernel = step.invars[1].aval
        depth = kernel.size // kernel.shape[step.params["dimension_numbers"].rhs_spec[0]]
        holes = math.prod(step.params["lhs_dilation"])  # A stride's gradient skips them.
        return int(2 * depth * step.outvars[0].aval.size // holes)
    return 0
