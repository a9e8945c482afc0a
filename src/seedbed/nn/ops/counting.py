"""Keeps a model's FLOPs those of its definition, where a shortcut computes it."""

import contextlib
import math
import re

import jax


def counted(times: float) -> contextlib.AbstractContextManager[None]:
    """The products traced in here, and their gradients, each stand for `times` their own work."""
    return jax.named_scope(f"counted<{times}>")


def weight_of(scopes: str) -> float:
    return math.prod(map(float, re.findall("counted<(.*?)>", scopes)))
