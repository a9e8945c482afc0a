"""Adafactor (Shazeer and Stern, 2018), in Trax's form."""

import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from seedbed.config import Share, setting
from seedbed.optim.optimizers import OptimizerConfig


class _Moments(NamedTuple):
    updates_done: Array
    squares: Any
    """The moving averages of each tensor's squared gradients, per value or per row and column."""


class Adafactor(OptimizerConfig):
    """Adafactor, which stores a matrix's second moments per row and per column."""

    factored: bool = setting(
        "Factor the second moments of matrices. If false, each value has its own.", default=True
    )
    decay_exponent: float = setting(
        "The decay of the second moments at update t is 1 - t^-decay_exponent.", default=0.8, gt=0
    )
    first_update: Literal[1, 2] = setting(
        "The value of t at the first update. Trax uses 2.", default=1
    )
    epsilon: float = setting("A constant added to the second moments.", default=1e-16, gt=0)
    clip_rms: float | None = setting(
        "Clip each tensor's update to this root mean square.", default=1.0, gt=0
    )
    min_scale: float | None = setting(
        "Updates are scaled by their tensor's root mean square, or by this if it is larger. If "
        "null, they are not scaled.",
        default=1e-3,
        ge=0,
    )
    momentum: Share = setting("The decay of a moving average of the updates.", default=0.0)

    def build(self, learning_rate: Array) -> optax.GradientTransformation:
        # Optax's own factors the two largest axes, not the last two, and adds epsilon elsewhere.
        def init(params: Any) -> _Moments:
            squares = {path: self._squares(jnp.zeros_like(x)) for path, x in params.items()}
            return _Moments(jnp.zeros((), jnp.int32), squares)

        def update(gradients: Any, state: _Moments, params: Any) -> tuple[Any, _Moments]:
            share = (state.updates_done + float(self.first_update)) ** -self.decay_exponent
            new = {path: self._squares(g) for path, g in gradients.items()}
            squares = jax.tree.map(lambda a, b: (1 - share) * a + share * b, state.squares, new)
            steps = {
                path: -learning_rate * self._step(g, squares[path], params[path])
                for path, g in gradients.items()
            }
            return steps, _Moments(state.updates_done + 1, squares)

        averaged = [optax.ema(self.momentum, debias=False)] if self.momentum else []
        return optax.chain(optax.GradientTransformation(init, update), *averaged)

    def rate_factor(self, batch_ratio: float) -> float:
        return math.sqrt(batch_ratio)

    def _squares(self, gradient: Array) -> Any:
        squares = jnp.square(gradient)
        if self.factored and gradient.ndim >= 2:
            return {"rows": squares.mean(-1), "columns": squares.mean(-2)}
        return squares

    def _step(self, gradient: Array, squares: Any, weights: Array) -> Array:
        if isinstance(squares, dict):
            rows = squares["rows"][..., :, None]
            columns = squares["columns"][..., None, :]
            by_row = jnp.sqrt(rows.mean(-2, keepdims=True) / (rows + self.epsilon))
            step = gradient * by_row * jax.lax.rsqrt(columns + self.epsilon)
        else:
            step = gradient * jax.lax.rsqrt(squares + self.epsilon)
        if self.clip_rms:
            step /= jnp.maximum(_rms(step) / self.clip_rms, 1)
        return step if self.min_scale is None else step * jnp.maximum(_rms(weights), self.min_scale)


def _rms(x: Array) -> Array:
    return jnp.sqrt(jnp.square(x).mean())
