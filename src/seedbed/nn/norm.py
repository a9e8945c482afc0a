"""Batch normalisation."""

import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jaxtyping import Float

from seedbed.config import Config, Share, setting
from seedbed.nn.initializers import Constant, parameter
from seedbed.nn.mode import Mode


class BatchNormConfig(Config):
    momentum: Share = setting("The weight of the old value in the moving averages.", default=0.9)
    epsilon: float = setting("Added to the variance.", default=1e-5, gt=0)


class BatchNorm(nnx.Module):
    """Computes in float32, over the whole batch, with the biased variance throughout."""

    def __init__(self, channels: int, config: BatchNormConfig, initial_scale: float = 1) -> None:
        self.scale = parameter((channels,), Constant(initial_scale))
        self.bias = parameter((channels,), Constant(0))
        self.mean = parameter((channels,), Constant(0), nnx.BatchStat)
        self.variance = parameter((channels,), Constant(1), nnx.BatchStat)
        self.config = config

    def __call__(self, x: Float[Array, "... channels"], mode: Mode) -> Float[Array, "... channels"]:
        rows = x.reshape(-1, x.shape[-1]).astype(jnp.float32)
        if mode.training:
            mean = rows.mean(0)
            variance = jnp.square(rows - mean).mean(0)
            old = self.config.momentum
            self.mean[...] = old * self.mean[...] + (1 - old) * mean
            self.variance[...] = old * self.variance[...] + (1 - old) * variance
        else:
            mean, variance = self.mean[...], self.variance[...]
        gain = self.scale[...] * lax.rsqrt(variance + self.config.epsilon)
        return ((rows - mean) * gain + self.bias[...]).reshape(x.shape).astype(x.dtype)
