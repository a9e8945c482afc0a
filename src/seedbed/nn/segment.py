"""The base class of modules that can be rematerialised."""

import abc
from typing import Any

import jax
from flax import nnx

from seedbed.nn.gathering import all_but_weights, gathered, has_deferred
from seedbed.nn.mode import Mode
from seedbed.nn.norm import SYNCHRONISED

_ONLY_STATISTICS = jax.checkpoint_policies.save_only_these_names(SYNCHRONISED)


class Segment(nnx.Module):
    """A part of a model, such as a residual block, that can run again in the backward pass.

    Under `train.remat` only its input is stored. Its random draws replay, since `mode` keys them.
    Under `mesh.fully_sharded` its weights are whole only while it runs, forwards or backwards.
    """

    rematerialises = True
    """Any other module that honours `mode.remat` declares it with the same attribute."""
    gathers_weights = True
    """Any other module that passes its weights through `gathered` declares it in the same way."""

    @abc.abstractmethod
    def forward(self, x: Any, mode: Mode) -> Any:
        """Computes the module's output. Subclasses implement this in place of `__call__`."""

    def __call__(self, x: Any, mode: Mode) -> Any:
        graph, state = nnx.split(self)
        if not (mode.remat or has_deferred(state)):
            return self.forward(x, mode)

        def pure(state: Any, x: Any) -> tuple[Any, Any]:
            state, x = gathered(state, x)
            copy = nnx.merge(graph, state, copy=True)
            return copy.forward(x, mode), nnx.state(copy, nnx.Not(nnx.Param))

        policy = _ONLY_STATISTICS if mode.remat else all_but_weights
        y, buffers = jax.checkpoint(pure, policy=policy)(state, x)
        if mode.training:  # Evaluation may run inside a loop, where no module can be changed.
            nnx.update(self, buffers)
        return y
