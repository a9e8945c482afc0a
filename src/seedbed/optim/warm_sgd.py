"""The SGD of Model Garden's YOLO, which also warms up its momentum and its biases' rate."""

from typing import Any

import optax
from jax import Array

from seedbed.config import Clock, Duration, Share, setting
from seedbed.optim.optimizers import OptimizerConfig, Warmup
from seedbed.optim.schedules import Schedule


class SgdTorch(OptimizerConfig):
    """SGD with a momentum warm-up. Its momentum buffer sums gradients, as in PyTorch."""

    momentum: Share = setting(
        "The fraction of the momentum buffer that each step keeps.", default=0.9
    )
    nesterov: bool = setting("Use Nesterov momentum.", default=False)
    momentum_from: Share = setting("The momentum at step 0.", default=0.0)
    momentum_warmup: Duration = setting(
        "How long the momentum takes to go linearly from `momentum_from` to `momentum`.", default=0
    )
    bias_rate_from: float | None = setting(
        "The learning rate of all biases, including those of norms, at the start of the warm-up. "
        "If unset, it is `schedule.warmup_from`.",
        default=None,
        ge=0,
    )

    def warmup_at(self, updates_done: int, schedule: Schedule, clock: Clock) -> Warmup:
        length = clock.steps(self.momentum_warmup)
        progress = min(updates_done / length, 1) if length else 1
        if self.bias_rate_from is None:
            return Warmup(progress)
        bias_schedule = schedule.model_copy(update={"warmup_from": self.bias_rate_from})
        bias_rate = bias_schedule.rate(updates_done, clock)
        return Warmup(progress, bias_rate - schedule.rate(updates_done, clock))

    def build(self, learning_rate: Array) -> optax.GradientTransformation:
        return self.build_during(Warmup(), learning_rate)

    def build_during(self, warmup: Warmup, learning_rate: Array) -> optax.GradientTransformation:
        def scaled(updates: dict[str, Array], params: Any) -> dict[str, Array]:
            bias_rate = learning_rate + warmup.extra_bias_rate
            rates = {
                path: bias_rate if path.endswith("bias") else learning_rate for path in updates
            }
            return {path: -rates[path] * x for path, x in updates.items()}

        momentum = self.momentum + (1 - warmup.momentum) * (self.momentum_from - self.momentum)
        return optax.chain(optax.trace(momentum, self.nesterov), optax.stateless(scaled))

    def inert_settings(self) -> dict[str, str]:
        inert = {} if self.momentum_warmup else {"momentum_from": "momentum_warmup is 0"}
        return super().inert_settings() | inert

    def inert_under(self, schedule: Schedule) -> dict[str, str]:
        if self.bias_rate_from is not None and schedule.warmup == 0:
            return {"bias_rate_from": "the schedule has no warm-up"}
        return {}
