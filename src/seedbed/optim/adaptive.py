"""Optimizers that scale updates by each value's past gradients, or by each tensor's norm."""

import math
import re
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from seedbed.config import Share, setting
from seedbed.config.pattern import Pattern
from seedbed.optim.optimizers import Adam, OptimizerConfig

_UNADAPTED = "Patterns of the parameters whose updates are not scaled by the trust ratio."


class RmsProp(OptimizerConfig):
    """RMSProp, which divides each gradient by the root of a moving average of its squares."""

    rho: Share = setting("The decay of the squared gradients' moving average.", default=0.9)
    momentum: Share = setting(
        "The momentum, applied to updates that include the learning rate.", default=0.0
    )
    epsilon: float = setting("A constant added to the denominator.", default=1e-7, gt=0)
    epsilon_in_root: bool = setting(
        "Add epsilon inside the square root, as Keras does when there is momentum.", default=False
    )
    centered: bool = setting(
        "Divide by the gradient's standard deviation, not its root mean square.", default=False
    )
    initial_accumulator: float = setting(
        "The initial value of the squared gradients' moving average. Trax uses 1.",
        default=0.0,
        ge=0,
    )

    def build(self, learning_rate: Array) -> optax.GradientTransformation:
        scaler = optax.scale_by_stddev if self.centered else optax.scale_by_rms
        stages = [
            scaler(self.rho, self.epsilon, self.initial_accumulator, self.epsilon_in_root),
            optax.scale(-learning_rate),
        ]
        if self.momentum:
            stages.append(optax.trace(self.momentum))
        return optax.chain(*stages)

    def rate_factor(self, batch_ratio: float) -> float:
        return math.sqrt(batch_ratio)


class _Sums(NamedTuple):
    sum_of_squares: Any


class Adagrad(OptimizerConfig):
    """Adagrad, which divides each gradient by the root of the sum of its squares so far."""

    initial_accumulator: float = setting(
        "The initial value of each sum of squares.", default=0.1, ge=0
    )
    epsilon: float = setting("A constant added to the square root of the sum.", default=1e-7, gt=0)

    def build(self, learning_rate: Array) -> optax.GradientTransformation:
        # Optax's own puts epsilon inside the root, unlike Keras's and PyTorch's.
        def init(params: Any) -> _Sums:
            return _Sums(jax.tree.map(lambda x: jnp.full_like(x, self.initial_accumulator), params))

        def update(gradients: Any, state: _Sums, params: Any) -> tuple[Any, _Sums]:
            sums = {path: state.sum_of_squares[path] + g * g for path, g in gradients.items()}
            roots = {path: jnp.sqrt(total) + self.epsilon for path, total in sums.items()}
            steps = {path: -learning_rate * g / roots[path] for path, g in gradients.items()}
            return steps, _Sums(sums)

        return optax.GradientTransformation(init, update)

    def rate_factor(self, batch_ratio: float) -> float:
        return math.sqrt(batch_ratio)


class Lars(OptimizerConfig):
    """SGD whose step for each tensor is proportional to that tensor's norm (You et al., 2017)."""

    momentum: Share = setting(
        "The fraction of the momentum buffer that each step keeps.", default=0.9
    )
    nesterov: bool = setting("Use Nesterov momentum.", default=False)
    trust: float = setting(
        "The ratio of an update's norm to its tensor's norm, at a learning rate of 1.",
        default=0.001,
        gt=0,
    )
    rate_in_momentum: bool = setting(
        "If true, the momentum buffer sums scaled updates. If false, it sums gradients.",
        default=True,
    )
    unadapted: tuple[Pattern, ...] = setting(_UNADAPTED, default=())

    def build(self, learning_rate: Array) -> optax.GradientTransformation:
        stages = [_trust_ratio(self.trust, self.unadapted), optax.scale(-learning_rate)]
        momentum = optax.trace(self.momentum, self.nesterov)
        if self.rate_in_momentum:
            return optax.chain(*stages, momentum)
        return optax.chain(momentum, *stages)


class Lamb(Adam):
    """Adam whose step for each tensor is proportional to that tensor's norm (You et al., 2019)."""

    epsilon: float = setting(
        "A constant added to the square root of the bias-corrected second moment.",
        default=1e-6,
        gt=0,
    )
    decay_mode: Literal["adapted"] = setting(
        "The decay, rate * w, is added to Adam's update before the trust ratio scales it.",
        default="adapted",
    )  # type: ignore[assignment]
    unadapted: tuple[Pattern, ...] = setting(_UNADAPTED, default=())

    def build(self, learning_rate: Array) -> optax.GradientTransformation:
        return optax.chain(
            self.direction(),
            optax.stateless(lambda steps, params: self.decay(params).add("adapted", steps, params)),
            _trust_ratio(1, self.unadapted),
            optax.scale(-learning_rate),
        )


def _trust_ratio(trust: float, unadapted: tuple[str, ...]) -> optax.GradientTransformation:
    def adapted(params: dict[str, Any]) -> dict[str, bool]:
        return {path: not any(re.fullmatch(x, path) for x in unadapted) for path in params}

    return optax.masked(optax.scale_by_trust_ratio(trust_coefficient=trust), adapted)
