"""Lets a fast form report the FLOPs of the operation that it replaces, and not its own."""

import contextlib
import math
import re

import jax

_SUMMED = "summed_products"


def scaled_flops(factor: float) -> contextlib.AbstractContextManager[None]:
    """Multiplies the FLOPs counted for matmuls in this block, and their gradients, by `factor`."""
    return jax.named_scope(f"counted<{factor}>")


def summed_products() -> contextlib.AbstractContextManager[None]:
    """Counts each elementwise product in this block as a multiply-add, as a matmul's is."""
    return jax.named_scope(_SUMMED)


def has_summed_products(scopes: str) -> bool:
    """Returns whether an operation's name stack shows that it is in `summed_products`."""
    return _SUMMED in scopes


def flops_scale(scopes: str) -> float:
    """Returns the product of the `scaled_flops` factors in an operation's name stack."""
    return math.prod(map(float, re.findall("counted<(.*?)>", scopes)))
