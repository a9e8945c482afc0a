"""The random features and the covariance of SNGP's Gaussian-process head (Liu et al., 2020)."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Bool, Float

from seedbed.config import Config, Share, setting
from seedbed.nn import Constant, Mode, VarianceScaling, parameter
from seedbed.nn.adapters import freeze
from seedbed.nn.initializers import Shape
from seedbed.nn.ops.platform import target_platform

Features = Float[Array, "rows features"]
Matrix = Float[Array, "features features"]

_NORM_EPSILON = 1e-6


class GaussianProcessConfig(Config):
    """Makes the head a Gaussian process, which is less sure far from the training data."""

    features: int = setting(
        "The number of random Fourier features that the head reads.", default=1024, gt=0, le=2**14
    )
    normalise_inputs: bool = setting(
        "Whether to give each image's pooled features a mean of 0 and a variance of 1 first.",
        default=True,
    )
    length_scale: float = setting(
        "The root mean square difference of two inputs at which their kernel falls to 1/e.",
        default=1.0,
        gt=0,
    )
    feature_scale: float = setting("The amplitude of each random feature.", default=1.0, gt=0)
    ridge: float = setting("The prior precision of the head's weights.", default=1.0, gt=0)
    momentum: Share | None = setting(
        "Makes the precision a moving average of batch means, with this weight on the old value. "
        "If unset, it is a sum over the latest `examples`.",
        default=None,
    )
    examples: int | None = setting(
        "The number of recent training examples that the precision sums over. If unset, it is the "
        "size of the training split.",
        default=None,
        gt=0,
    )
    mean_field_factor: float = setting(
        "Evaluation divides the logits by the root of 1 + this times the variance. With 0, the "
        "variance is only reported.",
        default=math.pi / 8,
        ge=0,
    )

    def inert_settings(self) -> dict[str, str]:
        return {} if self.momentum is None else {"examples": "momentum is set"}


class GaussianProcess(nnx.Module):
    """Fixed random features, and the Laplace posterior of a linear layer that reads them.

    It always computes in float32. Each example has `members` rows.
    """

    def __init__(self, config: GaussianProcessConfig, inputs: int, members: int = 1) -> None:
        self.config = config
        self.members = members
        size = config.features
        frequencies = VarianceScaling(scale=2 / config.length_scale**2, fan="in")
        self.frequencies = parameter((inputs, size), frequencies, nnx.Variable)
        self.phases = parameter((size,), _phases, nnx.Variable)
        freeze(self.frequencies)
        freeze(self.phases)
        self.precision = parameter((size, size), self._prior, nnx.Variable)
        if config.momentum is None:
            # The part of the precision that the current pass over the data has added, and its age.
            self.recent = parameter((size, size), Constant(0), nnx.Variable)
            self.recent_steps = parameter((), Constant(0), nnx.Variable)

    def __call__(self, pooled: Float[Array, "rows inputs"]) -> Features:
        """Returns the random features."""
        x = pooled.astype(jnp.float32)
        if self.config.normalise_inputs:
            x -= x.mean(-1, keepdims=True)
            x *= lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + _NORM_EPSILON)
        return self.config.feature_scale * jnp.cos(x @ self.frequencies[...] + self.phases[...])

    def observe(self, features: Features, valid: Bool[Array, " batch"], mode: Mode) -> None:
        """Adds a training batch to the precision.

        A step keeps the mean of its microbatches' results, so each stands for the whole batch.
        """
        rows = jnp.where(jnp.repeat(valid, self.members)[:, None], lax.stop_gradient(features), 0)
        # In TF32 or bfloat16, the sum would not stay positive definite.
        gram = jnp.matmul(rows.T, rows, precision="highest")
        if (momentum := self.config.momentum) is None:
            self._add(gram * mode.microbatches, len(valid) * mode.microbatches)
        else:
            self.precision[...] = momentum * self.precision[...] + (1 - momentum) * gram / len(rows)

    def variance(self, features: Features) -> Float[Array, " rows"]:
        """Returns the posterior variance of each row's logits, which all classes share."""
        precision = self.precision.get_value()
        if target_platform() == "any":
            # The inverse depends on the weights alone, so an export holds it as a constant.
            with jax.ensure_compile_time_eval():
                identity = jnp.eye(len(precision))
                inverse = solve_triangular(_cholesky(precision), identity, lower=True)
            whitened = inverse @ features.T
        else:
            whitened = solve_triangular(_cholesky(precision), features.T, lower=True)
        return self.config.ridge * jnp.square(whitened).sum(0)

    def mean_field(
        self, logits: Float[Array, "rows classes"], variance: Float[Array, " rows"]
    ) -> Float[Array, "rows classes"]:
        """Returns logits whose probabilities approximate the mean under the posterior."""
        return logits * lax.rsqrt(1 + self.config.mean_field_factor * variance)[:, None]

    def _add(self, gram: Matrix, batch_size: int) -> None:
        """Adds one step's sum, and takes one step's share of the previous pass out.

        Upstream empties the precision before each epoch, so it is only right after one. This is
        the same at those steps, and holds a whole epoch's weight at every other step too.
        """
        prior = self.config.ridge * jnp.eye(len(gram))
        done = jnp.round(self.recent_steps[...])  # A mean over microbatches may be inexact.
        steps = max(self.config.examples // batch_size, 1) if self.config.examples else 2**24
        left = jnp.maximum(steps - done, 1)
        older = self.precision[...] - prior - self.recent[...]
        recent = self.recent[...] + gram
        self.precision[...] = prior + recent + older * ((left - 1) / left)
        self.recent[...] = jnp.where(left > 1, recent, 0)
        self.recent_steps[...] = jnp.where(left > 1, done + 1, 0)

    def _prior(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self.config.ridge * np.eye(shape[0], dtype=np.float32)


def _cholesky(precision: Matrix) -> Matrix:
    """Factors the precision, even if rounding has left its smallest eigenvalues negative."""

    def with_jitter() -> Matrix:
        rounding = jnp.finfo(jnp.float32).eps * jnp.trace(precision)
        return jnp.linalg.cholesky(precision + 4 * rounding * jnp.eye(len(precision)))

    root = jnp.linalg.cholesky(precision)
    return lax.cond(jnp.isfinite(root).all(), lambda: root, with_jitter)


def _phases(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return 2 * math.pi * rng.random(shape, np.float32)
