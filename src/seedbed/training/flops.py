"""The arithmetic in loops, whose bodies the compiler counts only once."""

import math
from typing import Any

from jax.extend.core import jaxprs_in_params


def in_later_iterations(jaxpr: Any, times: int = 1) -> int:
    """The FLOPs of the matrix products in every iteration of a `scan` but the first."""
    total = 0
    for step in jaxpr.eqns:
        if step.primitive.name == "dot_general":
            (summed, _), _ = step.params["dimension_numbers"]
            depth = math.prod(step.invars[0].aval.shape[axis] for axis in summed)
            total += (times - 1) * 2 * depth * step.outvars[0].aval.size
        repeats = step.params["length"] if step.primitive.name == "scan" else 1
        total += sum(in_later_iterations(x, times * repeats) for x in jaxprs_in_params(step.params))
    return total
