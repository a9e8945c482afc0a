"""SM3 (Anil et al., 2019), in Trax's form."""

import functools
import math
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from seedbed.config import Share, setting
from seedbed.optim.optimizers import OptimizerConfig

_TINY = 1e-16

_Covers = dict[str, Array]
"""For each axis of a tensor, an upper bound on the squared gradients at each of its indices."""


class _Bounds(NamedTuple):
    squares: dict[str, _Covers]
    sums: dict[str, _Covers]
    """The plain sums of squares, which are kept only when `squares` is a moving average."""


class Sm3(OptimizerConfig):
    """SM3: Adagrad that stores a vector for each axis of a tensor, in place of a whole tensor."""

    momentum: Share = setting(
        "The fraction of the momentum buffer that each step keeps.", default=0.9
    )
    momentum_type: Literal["average", "heavy_ball", "nesterov"] = setting(
        "With `average`, the buffer is a moving average of the updates. The others sum them.",
        default="average",
    )
    beta2: float = setting(
        "With 1, squared gradients are summed. Below 1, this is the decay of their moving average, "
        "which gives each tensor's update its direction, while the sum still gives its norm.",
        default=1.0,
        ge=0,
        le=1,
    )
    decay_mode: Literal["adapted"] = setting(
        "The decay, rate * w, is added to the scaled gradient before the momentum.",
        default="adapted",
    )  # type: ignore[assignment]

    def build(self, learning_rate: Array) -> optax.GradientTransformation:
        # Optax's own has neither the other kinds of momentum nor the norm of the summed form.
        return optax.chain(
            optax.GradientTransformation(self._initial_bounds, self._scaled),
            optax.stateless(lambda steps, params: self.decay(params).add("adapted", steps, params)),
            self._momentum(),
            optax.scale(-learning_rate),
        )

    def rate_factor(self, batch_ratio: float) -> float:
        return math.sqrt(batch_ratio)

    def inert_settings(self) -> dict[str, str]:
        inert = {} if self.momentum else {"momentum_type": "momentum is 0"}
        return super().inert_settings() | inert

    def _initial_bounds(self, params: Any) -> _Bounds:
        def zeros() -> dict[str, _Covers]:
            return {path: _covers_of(jnp.zeros_like(x)) for path, x in params.items()}

        return _Bounds(zeros(), zeros() if self.beta2 < 1 else {})

    def _scaled(self, gradients: Any, old: _Bounds, params: Any = None) -> tuple[Any, _Bounds]:
        steps, new = {}, _Bounds({}, {})
        for path, gradient in gradients.items():
            step, new.squares[path] = _preconditioned(gradient, old.squares[path], self.beta2)
            if old.sums:
                summed, new.sums[path] = _preconditioned(gradient, old.sums[path], 1)
                step *= jnp.linalg.norm(summed) / (jnp.linalg.norm(step) + _TINY)
            steps[path] = step
        return steps, new

    def _momentum(self) -> optax.GradientTransformation:
        if not self.momentum:
            return optax.identity()
        if self.momentum_type == "average":
            return optax.ema(self.momentum, debias=False)
        return optax.trace(self.momentum, nesterov=self.momentum_type == "nesterov")


def _preconditioned(gradient: Array, covers: _Covers, decay: float) -> tuple[Array, _Covers]:
    """Returns the gradient divided by the root of its tightest bound, and the new bounds."""
    tensor = jnp.atleast_1d(gradient)
    bounds = [
        jnp.expand_dims(covers[f"axis{axis}"], _other_axes(tensor, axis))
        for axis in range(tensor.ndim)
    ]
    share = 1 - decay if decay < 1 else 1
    squares = decay * functools.reduce(jnp.minimum, bounds) + share * jnp.square(tensor)
    step = jnp.where(squares > 0, tensor / (jnp.sqrt(squares) + _TINY), 0)
    return step.reshape(gradient.shape), _covers_of(squares)


def _covers_of(squares: Array) -> _Covers:
    tensor = jnp.atleast_1d(squares)
    return {f"axis{axis}": tensor.max(_other_axes(tensor, axis)) for axis in range(tensor.ndim)}


def _other_axes(tensor: Array, axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(tensor.ndim) if other != axis)
