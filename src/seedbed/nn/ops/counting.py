"""Lets a fast form report the FLOPs of the operation that it replaces, and not its own."""

import contextlib
import math
import re

import jax


def scaled_flops(factor: float) -> contextlib.AbstractContextManager[None]:
    """Multiplies the FLOPs counted for matmuls in this block, and their gradients, by `factor`."""
    return jax.named_scope(f"counted<{factor}>")


def flops_scale(scopes: str) -> float:
    """Returns the product of the `scaled_flops` factors in an operation's name stack."""
    return math.prod(map(float, re.findall("counted<(.*?)>", scopes)))
