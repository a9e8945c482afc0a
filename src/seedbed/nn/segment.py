"""The base class of modules that can be rematerialised."""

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
    """Any other module that honours `mode.remat` declares it with the same attribute."""

    @abc.abstractmethod
    def forward(self, x: Any, mode: Mode) -> Any:
        """Computes the module's output. Subclasses implement this in place of `__call__`."""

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
