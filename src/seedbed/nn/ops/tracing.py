"""Lets a model's many layers of one shape share a trace, which shortens every start."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

from seedbed.nn.ops.platform import target_platform

Function = TypeVar("Function", bound=Callable[..., Any])


def traced_once(*static: int) -> Callable[[Function], Function]:
    """Makes a function of arrays a `jit`, with the arguments at these positions as constants.

    It does so only for a CPU, whose forms have the most operations. Inside `portable`, a debugger
    therefore sees each call's own lines.
    """

    def decorate(function: Function) -> Function:
        jitted = jax.jit(function, static_argnums=static)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            return (jitted if target_platform() == "cpu" else function)(*arguments)

        return cast(Function, call)

    return decorate
