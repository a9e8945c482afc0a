"""AXLearn's Adastar, which spans Adam and an Adafactor without factors."""

import collections
import math
import re
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from seedbed.config import Share, setting
from seedbed.config.pattern import Pattern
from seedbed.nn import Arrays
from seedbed.optim.decay import DecayMode
from seedbed.optim.optimizers import OptimizerConfig

Average = Literal["gradients", "squares", "updates"]


class _Averages(NamedTuple):
    """The moving averages, named as Adam's are. One whose decay is 0 is not kept."""

    updates_done: Array
    mu: Arrays | None
    nu: Arrays | None
    clipped_average: Arrays | None


class Adastar(OptimizerConfig):
    """Divides gradients by their root mean square, clips the result, and then applies momentum."""

    decay_mode: DecayMode = setting(
        "How the weight decay is applied. The modes are those of sgd.", default="decoupled"
    )
    beta1: Share = setting("The decay of the gradients' moving average.", default=0.0)
    beta2: Share = setting("The decay of the squared gradients' moving average.", default=0.95)
    momentum: Share = setting("The decay of the clipped updates' moving average.", default=0.95)
    bias_corrected: tuple[Average, ...] = setting(
        "The moving averages that are corrected for having started at zero.", default=("squares",)
    )
    epsilon: float = setting(
        "A constant added to the square root of the second moment.", default=0.0, ge=0
    )
    square_epsilon: float = setting(
        "A constant added to each squared gradient.", default=1e-30, ge=0
    )
    clip_rms: float | None = setting(
        "Clip each tensor's update to this root mean square.", default=1.0, gt=0
    )
    clip_together: Pattern | None = setting(
        "Tensors whose paths differ only in a match of this are clipped as one. For a model that "
        "was trained with one fused projection, it is `query|key|value`.",
        default=None,
    )

    def build(self, learning_rate: Array) -> optax.GradientTransformation:
        def init(params: Any) -> _Averages:
            decays = (self.beta1, self.beta2, self.momentum)
            zeros = (optax.tree.zeros_like(params) if decay else None for decay in decays)
            return _Averages(jnp.zeros((), jnp.int32), *zeros)

        def update(gradients: Any, state: _Averages, params: Any) -> tuple[Any, _Averages]:
            count = state.updates_done + 1
            squares = {path: g * g + self.square_epsilon for path, g in gradients.items()}
            first, mu = self._averaged("gradients", self.beta1, state.mu, gradients, count)
            second, nu = self._averaged("squares", self.beta2, state.nu, squares, count)
            steps = {path: g / (jnp.sqrt(second[path]) + self.epsilon) for path, g in first.items()}
            steps, average = self._averaged(
                "updates", self.momentum, state.clipped_average, self._clipped(steps), count
            )
            return optax.tree.scale(-learning_rate, steps), _Averages(count, mu, nu, average)

        return optax.GradientTransformation(init, update)

    def rate_factor(self, batch_ratio: float) -> float:
        return math.sqrt(batch_ratio)

    def inert_settings(self) -> dict[str, str]:
        inert = {} if self.clip_rms else {"clip_together": "clip_rms is null"}
        return super().inert_settings() | inert

    def _averaged(
        self, name: Average, decay: float, old: Arrays | None, values: Arrays, count: Array
    ) -> tuple[Arrays, Arrays | None]:
        """Returns the average to compute with, and the average to keep."""
        if old is None:
            return values, None
        average = jax.tree.map(lambda a, x: decay * a + (1 - decay) * x, old, values)
        if name in self.bias_corrected:
            return optax.tree.bias_correction(average, decay, count), average
        return average, average

    def _clipped(self, steps: Arrays) -> Arrays:
        if not self.clip_rms:
            return steps
        groups = collections.defaultdict(list)
        for path in steps:
            groups[re.sub(self.clip_together or "", "", path)].append(path)
        clipped: Arrays = {}
        for paths in groups.values():
            size = float(sum(steps[path].size for path in paths))
            rms = jnp.sqrt(sum(jnp.square(steps[path]).sum() for path in paths) / size)
            clipped |= {path: steps[path] / jnp.maximum(rms / self.clip_rms, 1) for path in paths}
        return clipped
