"""The unit of rematerialisation."""

import abc
from typing import Any

import jax
from flax import nnx

from seedbed.nn.mode import Mode


class Segment(nnx.Module):
    """A part of a model, such as a residual block, that can run again in the backward pass.

    Under `train.remat` only its input is stored. Its random draws replay, since `mode` keys them.
    """

    rematerialises = True
    """Another module that honours `mode.remat` says so in the same way."""

    @abc.abstractmethod
    def forward(self, x: Any, mode: Mode) -> Any: ...

    def __call__(self, x: Any, mode: Mode) -> Any:
        if not mode.remat:
            return self.forward(x, mode)
        graph, state = nnx.split(self)

        def pure(state: Any, x: Any) -> tuple[Any, Any]:
            copy = nnx.merge(graph, state, copy=True)
            return copy.forward(x, mode), nnx.state(copy, nnx.Not(nnx.Param))

        y, buffers = jax.checkpoint(pure)(state, x)
        nnx.update(self, buffers)
        return y
