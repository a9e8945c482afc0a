"""Batch, layer and RMS normalisation."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Float

from seedbed import kernels
from seedbed.config import Config, Share, setting
from seedbed.errors import ConfigError
from seedbed.nn.activations import Activation, activate, kernel_number
from seedbed.nn.initializers import Constant, parameter
from seedbed.nn.mode import Mode
from seedbed.nn.ops.local import is_split
from seedbed.nn.ops.normalisation import batch_norm_by_kernel, layer_norm_by_kernel
from seedbed.nn.ops.platform import target_platform
from seedbed.nn.ops.standard import standard
from seedbed.nn.ops.tracing import traced_once

SYNCHRONISED = "synchronised"
"""The name by which `jax.checkpoint` can store the statistics that devices have exchanged."""

_Pair = tuple[Array, Array]


class BatchNormConfig(Config):
    """The settings of batch normalisation."""

    momentum: Share = setting("The weight of the old value in the moving averages.", default=0.9)
    epsilon: float = setting("A constant added to the variance.", default=1e-5, gt=0)
    group_size: int | None = setting(
        "Take statistics within groups of this many examples, as unsynchronised replicas do. "
        "If unset, they cover the whole batch, on any number of devices.",
        default=None,
        gt=0,
    )
    unbiased_moving_variance: bool = setting(
        "Apply Bessel's correction in the moving variance, as PyTorch and fused Keras do.",
        default=False,
    )

    def groups(self, examples: int) -> int:
        """Returns the number of groups with separate statistics in a pass of this size."""
        size = min(self.group_size or examples, examples)
        if examples % size:
            raise ConfigError(
                f"norm.group_size is {size}, which does not divide the {examples} examples of a "
                "pass. Change it, train.batch_size or train.microbatches."
            )
        return examples // size


class BatchNorm(nnx.Module):
    """Batch normalisation over the last axis. It computes in float32 at every precision."""

    def __init__(self, channels: int, config: BatchNormConfig, initial_scale: float = 1) -> None:
        self.scale = parameter((channels,), Constant(initial_scale), full_precision=True)
        self.bias = parameter((channels,), Constant(0), full_precision=True)
        self.mean = parameter((channels,), Constant(0), nnx.BatchStat)
        self.variance = parameter((channels,), Constant(1), nnx.BatchStat)
        self.config = config
        self.is_frozen = False
        """Whether the layer uses its stored statistics in training too."""

    def __call__(
        self, x: Float[Array, "... channels"], mode: Mode, activation: Activation | None = None
    ) -> Float[Array, "... channels"]:
        """Normalises `x`, and applies `activation` if given, which on a CPU saves a pass."""
        weights, moving = (self.scale[...], self.bias[...]), (self.mean[...], self.variance[...])
        if not mode.training or self.is_frozen:
            return _normalised(x, weights, moving, self.config.epsilon, activation)
        y, moving = _in_training(x, weights, moving, self.config, activation)
        self.mean[...], self.variance[...] = moving
        return y


@traced_once(3, 4)
def _in_training(
    x: Array, weights: _Pair, moving: _Pair, config: BatchNormConfig, activation: Activation | None
) -> tuple[Array, _Pair]:
    """Normalises by the batch's own statistics, and returns the updated moving averages too."""
    groups, channels = config.groups(len(x)), x.shape[-1]
    if groups == 1 and kernels.take(x, *weights):
        number = kernel_number(activation)
        y, mean, variance = batch_norm_by_kernel(x, *weights, config.epsilon, number)
    else:
        leading = (groups,) if groups > 1 else ()  # XLA's CPU code is faster without the axis.
        rows = x.reshape(*leading, -1, channels).astype(jnp.float32)
        # A TPU has no float64, so it takes one exchange for the mean and one for the variance.
        is_pooled = is_split(x) and target_platform() != "tpu"
        moments = _moments(rows, len(x) // groups if is_pooled else None)
        y = _scaled(rows, weights, moments, config.epsilon).reshape(x.shape).astype(x.dtype)
        y = activate(activation, y) if activation else y
        mean, variance = (each.reshape(groups, channels).mean(0) for each in moments)
    mean, variance = lax.stop_gradient((mean, variance))
    if config.unbiased_moving_variance:
        count = x.size // (groups * channels)
        variance *= count / max(count - 1, 1)
    kept = config.momentum
    return y, (kept * moving[0] + (1 - kept) * mean, kept * moving[1] + (1 - kept) * variance)


@traced_once(3, 4)
def _normalised(
    x: Array, weights: _Pair, moments: _Pair, epsilon: float, activation: Activation | None
) -> Array:
    rows = x.reshape(-1, x.shape[-1]).astype(jnp.float32)
    y = _scaled(rows, weights, moments, epsilon).reshape(x.shape).astype(x.dtype)
    return activate(activation, y) if activation else y


def _scaled(rows: Array, weights: _Pair, moments: _Pair, epsilon: float) -> Array:
    (scale, bias), (mean, variance) = weights, moments
    gain = scale * lax.rsqrt(variance + epsilon)
    return rows * gain + (bias - mean * gain)


def _centred_moments(rows: Array) -> tuple[Array, Array]:
    mean = rows.mean(-2, keepdims=True)
    return mean, jnp.square(rows - mean).mean(-2, keepdims=True)


def _pooled_moments(rows: Array, examples: int) -> tuple[Array, Array]:
    """Pools the moments of each example in a single sum, which is one exchange between devices.

    Subtracting the squared mean would cancel the digits of a float32, so that part is in float64.
    """
    by_example = rows.reshape(*rows.shape[:-2], examples, -1, rows.shape[-1])
    means, variances = _centred_moments(by_example)
    with jax.enable_x64(True):
        means, variances = means.astype(jnp.float64), variances.astype(jnp.float64)
        pooled = jnp.concatenate([means, variances + jnp.square(means)], -2).mean(-3)
        mean, mean_square = jnp.split(pooled, 2, -2)
        variance = jnp.maximum(mean_square - jnp.square(mean), 0)
        return mean.astype(jnp.float32), variance.astype(jnp.float32)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _moments(rows: Array, examples: int | None) -> tuple[Array, Array]:
    """Returns the mean and the variance of the rows, pooled from so many `examples` if given."""
    return _pooled_moments(rows, examples) if examples else _centred_moments(rows)


@_moments.defjvp
def _moments_jvp(
    examples: int | None, inputs: tuple[Array], tangents: tuple[Array]
) -> tuple[Any, Any]:
    """Differentiates without the centred rows, which autodiff would store and sum once more."""
    (rows,), (tangent,) = inputs, tangents
    mean, variance = _moments(rows, examples)
    if examples:
        mean, variance = (
            checkpoint_name(mean, SYNCHRONISED),
            checkpoint_name(variance, SYNCHRONISED),
        )
    d_mean, d_half_squares = (x.mean(-2, keepdims=True) for x in (tangent, rows * tangent))
    return (mean, variance), (d_mean, 2 * (d_half_squares - mean * d_mean))


class LayerNorm(nnx.Module):
    """Layer normalisation over the last axis. It computes in float32 at every precision."""

    def __init__(self, channels: int, epsilon: float) -> None:
        self.scale = parameter((channels,), Constant(1), full_precision=True)
        self.bias = parameter((channels,), Constant(0), full_precision=True)
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "... channels"]) -> Float[Array, "... channels"]:
        scale, bias = self.scale[...], self.bias[...]
        form = layer_norm_by_kernel if kernels.take(x, scale, bias) else _layer_norm
        return form(x, scale, bias, self.epsilon)


@functools.partial(standard, "layer_norm")
def _layer_norm(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    rows = x.astype(jnp.float32)
    centred = rows - rows.mean(-1, keepdims=True)
    gain = lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + epsilon)
    return (centred * gain * scale + bias).astype(x.dtype)


class RmsNorm(nnx.Module):
    """Scales the last axis to a root mean square of 1, in float32 at every precision."""

    def __init__(self, channels: int, epsilon: float) -> None:
        self.scale = parameter((channels,), Constant(1), full_precision=True)
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "... channels"]) -> Float[Array, "... channels"]:
        if kernels.take(x, self.scale[...]):
            return layer_norm_by_kernel(x, self.scale[...], None, self.epsilon)
        rows = x.astype(jnp.float32)
        gain = lax.rsqrt(jnp.square(rows).mean(-1, keepdims=True) + self.epsilon)
        return (rows * gain * self.scale[...]).astype(x.dtype)
