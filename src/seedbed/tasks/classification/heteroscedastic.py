"""A head that models label noise by adding learned noise to its logits (Collier et al., 2021)."""

import dataclasses
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import pydantic
from flax import nnx
from jax import Array, lax
from jaxtyping import Float, Int

from seedbed.config import Config, setting
from seedbed.nn import Constant, Dense, Mode, VarianceScaling, parameter

Link = Literal["softmax", "sigmoid"]

_MIN_PROBABILITY = 1e-7
_MIN_DEVIATION = 1e-3
_LEARNED_TEMPERATURES = (0.3, 3.0)
_VALUES_PER_CHUNK = 2**16
"""The number of noisy logits per example that are in memory at once, by default."""


class HeteroscedasticConfig(Config):
    """Makes the head's probabilities a mean over samples of noisy logits."""

    factors: int = setting(
        "The rank of the noise that the classes share. With 0, each class has only its own noise.",
        default=0,
        ge=0,
        le=4096,
    )
    parameter_efficient: bool = setting(
        "Whether to learn one set of factors that each image scales per class, instead of "
        "predicting factors for each image.",
        default=True,
    )
    temperature: pydantic.PositiveFloat | Literal["learned"] = setting(
        "Divides the noisy logits. A learned temperature stays between 0.3 and 3.", default=1.0
    )
    samples: int = setting("The number of noise samples per image.", default=1000, gt=0, le=2**24)
    eval_samples: int | None = setting(
        "The number of samples in evaluation and prediction. If unset, it is `samples`.",
        default=None,
        gt=0,
        le=2**24,
    )
    chunk: int | None = setting(
        "The number of samples in memory at once, which does not change the draws. If unset, it "
        "is 65,536 divided by the number of classes.",
        default=None,
        gt=0,
    )
    diagonal_noise: Literal["per_class", "shared"] = setting(
        "With `shared`, all classes get the same draw, as in Uncertainty Baselines' JAX models.",
        default="per_class",
    )
    init: VarianceScaling = setting(
        "The initializer of the kernels.",
        default=VarianceScaling(scale=1, fan="in", distribution="truncated_normal"),
    )

    def inert_settings(self) -> dict[str, str]:
        return {} if self.factors else {"parameter_efficient": "there are no factors"}


class Draws(NamedTuple):
    """Standard normal samples. An axis of size 1 is broadcast."""

    diagonal: Float[Array, "#batch samples #classes"]
    factors: Float[Array, "#batch samples factors"]


class LogitNoise(nnx.Module):
    """Averages probabilities over noisy logits. It always computes in float32."""

    def __init__(
        self, config: HeteroscedasticConfig, link: Link, inputs: int, classes: int
    ) -> None:
        self.config = config
        self.link = link
        self.deviation = Dense(inputs, classes, config.init)
        if config.factors and config.parameter_efficient:
            self.factors = Dense(config.factors, classes, config.init)
            self.factor_scale = Dense(inputs, classes, config.init)
        elif config.factors:
            self.factors = Dense(inputs, classes * config.factors, config.init)
        if config.temperature == "learned":
            self.temperature = parameter((), Constant(0), full_precision=True)

    def __call__(
        self,
        features: Float[Array, "batch inputs"],
        mean: Float[Array, "batch classes"],
        mode: Mode,
    ) -> Float[Array, "batch classes"]:
        """Returns the logits of the mean probabilities."""
        config = self.config
        classes = mean.shape[1]
        samples = config.samples
        if not mode.training and config.eval_samples:
            samples = config.eval_samples
        chunk = min(config.chunk or max(_VALUES_PER_CHUNK // classes, 1), samples)
        noise_of = self._noise(features.astype(jnp.float32))
        temperature = self._temperature()
        link = jax.nn.softmax if self.link == "softmax" else jax.nn.sigmoid

        @jax.checkpoint  # The backward pass draws each chunk again, so none is stored.
        def total_of(first: Array) -> Array:
            numbers = first + jnp.arange(chunk)
            noisy = mean[:, None] + noise_of(self.draw(numbers, classes, mode))
            return jnp.where(numbers[:, None] < samples, link(noisy / temperature), 0).sum(1)

        def add(total: Array, first: Array) -> tuple[Array, None]:
            return total + total_of(first), None

        total, _ = lax.scan(add, jnp.zeros_like(mean), jnp.arange(0, samples, chunk))
        probabilities = jnp.maximum(total / samples, _MIN_PROBABILITY)
        if self.link == "softmax":
            return jnp.log(probabilities)
        complement = 1 - jnp.minimum(probabilities, 1 - _MIN_PROBABILITY)
        return jnp.log(probabilities) - jnp.log(complement)

    def draw(self, numbers: Int[Array, " samples"], classes: int, mode: Mode) -> Draws:
        """Draws the samples with these numbers. A sample does not depend on the chunk it is in."""
        if not mode.training:
            # All images get the same draws, so that a prediction depends on the image alone.
            mode = dataclasses.replace(mode, example_ids=jnp.zeros(1, jnp.uint32))

        def normal(stream: str, size: int) -> Array:
            def one(key: Array, number: Array) -> Array:
                return jax.random.normal(jax.random.fold_in(key, number), (size,))

            return jax.vmap(jax.vmap(one, (None, 0)), (0, None))(mode.fork(stream).keys(), numbers)

        width = classes if self.config.diagonal_noise == "per_class" else 1
        return Draws(normal("diagonal", width), normal("factors", self.config.factors))

    def _noise(self, features: Array) -> Callable[[Draws], Float[Array, "batch samples classes"]]:
        """Returns a function from draws to noise, with its image-dependent parts precomputed."""
        deviation = (jax.nn.softplus(self.deviation(features)) + _MIN_DEVIATION)[:, None]
        if not self.config.factors:
            return lambda draws: deviation * draws.diagonal
        if self.config.parameter_efficient:
            scale = self.factor_scale(features)[:, None]
            return lambda draws: deviation * draws.diagonal + scale * self.factors(draws.factors)
        loadings = self.factors(features).reshape(len(features), -1, self.config.factors)
        return lambda draws: deviation * draws.diagonal + draws.factors @ loadings.mT

    def _temperature(self) -> Array | float:
        if self.config.temperature != "learned":
            return self.config.temperature
        low, high = _LEARNED_TEMPERATURES
        return low + (high - low) * jax.nn.sigmoid(self.temperature[...])
