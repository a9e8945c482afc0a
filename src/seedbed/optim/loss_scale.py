"""Loss scaling, which keeps small float16 gradients from vanishing."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

MAX_SCALE = 2.0**64


class LossScale(NamedTuple):
    """The state of a dynamic scale."""

    scale: Any
    good_steps: Any
    """The number of steps without an overflow since the scale last changed."""

    def after(self, finite: Array, growth_interval: int) -> "LossScale":
        """Returns the state after a step whose gradients were or were not `finite`.

        The scale halves on an overflow, though not below 1, and doubles after `growth_interval`
        steps without one.
        """
        good_steps = jnp.where(finite, self.good_steps + 1, 0)
        grows = good_steps >= growth_interval
        factor = jnp.where(finite, jnp.where(grows, 2, 1), 0.5)
        return LossScale(jnp.clip(self.scale * factor, 1, MAX_SCALE), good_steps * ~grows)
