"""An exponential moving average (EMA) of the weights."""

from typing import Literal

import jax.numpy as jnp
from jax import Array

from seedbed.config import Clock, Config, Duration, Share, setting
from seedbed.nn import Arrays


class EmaConfig(Config):
    """The settings of the exponential moving average of the weights."""

    decay: Share = setting("The weight of the old average in each step.", default=0.999)
    ramp: bool = setting(
        "Cap the decay at (1 + k) / (10 + k), k steps after `start`, as Model Garden does.",
        default=True,
    )
    start: Duration = setting("Before this step, the average equals the weights.", default=0)
    mean_until: Duration = setting(
        "Until this step, keep the plain mean of all steps, as AXLearn's warm-up does.", default=0
    )
    buffers: bool = setting("Average batch-norm statistics too.", default=True)
    starts_from: Literal["weights", "zero"] = setting(
        "The average's initial value. AXLearn and Model Garden use zero, with no bias correction.",
        default="weights",
    )

    def decay_at(self, updates_done: int, clock: Clock) -> float:
        """Returns the decay for the update that follows `updates_done` completed updates."""
        since_start = updates_done + 1 - clock.steps(self.start)
        if since_start < 0:
            return 0.0
        if updates_done < clock.steps(self.mean_until):
            return updates_done / (1 + updates_done)
        return min(self.decay, (1 + since_start) / (10 + since_start)) if self.ramp else self.decay

    def initial(self, params: Arrays, buffers: Arrays) -> Arrays:
        """Returns the initial average of the floating-point weights."""
        weights = params | buffers if self.buffers else params
        start = jnp.zeros_like if self.starts_from == "zero" else jnp.copy
        return {
            path: start(x) for path, x in weights.items() if jnp.issubdtype(x.dtype, jnp.floating)
        }


def averaged(average: Arrays, weights: Arrays, decay: Array) -> Arrays:
    """Returns the moving average after one more step."""
    return {path: decay * old + (1 - decay) * weights[path] for path, old in average.items()}
