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
    """A tensor's moving mean squares: of each value, or else of its rows and of its columns."""


class Adafactor(OptimizerConfig):
    """Keeps a matrix's second moments by row and by column."""

    factored: bool = setting("false keeps one for each value.", default=True)
    decay_exponent: float = setting("Update t keeps 1 - t^-this of them.", default=0.8, gt=0)
    first_update: Literal[1, 2] = setting("The t of the first update: 2 in Trax.", default=1)
    epsilon: float = setting("Added to the second moments.", default=1e-16, gt=0)
    clip_rms: float | None = setting("A limit on a step's root mean square.", default=1.0, gt=0)
    min_scale: float | None = setting(
        "Steps are scaled by their tensor's root mean square, or by this if that is less. null: "
        "they are not scaled.",
        default=1e-3,
        ge=0,
    )
    momentum: Share = setting("Of a moving mean of the steps.", default=0.0)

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
            rows, columns = squares["rows"][..., :, None], squares["columns"][..., None, :]
            by_row = jnp.sqrt(rows.mean(-2, keepdims=True) / (rows + self.epsilon))
            step = gradient * by_row * jax.lax.rsqrt(columns + self.epsilon)
        else:
            step = gradient * jax.lax.rsqrt(squares + self.epsilon)
        if self.clip_rms:
            step /= jnp.maximum(_rms(step) / self.clip_rms, 1)
        return step if self.min_scale is None else step * jnp.maximum(_rms(weights), self.min_scale)


def _rms(x: Array) -> Array:
    return jnp.sqrt(jnp.square(x).mean())
