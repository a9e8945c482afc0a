"""The classification model: a backbone with a linear head, and the methods that add to them."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jaxtyping import Bool, Float

from seedbed.backbones import Backbone
from seedbed.backbones.base import SelfPooling
from seedbed.errors import ConfigError
from seedbed.nn import BatchNorm, Dense, Mode, dropout
from seedbed.nn.batch_ensemble import HasMembers, split_layers
from seedbed.nn.spectral_norm import SpectralNorm
from seedbed.tasks.classification.gaussian_process import GaussianProcess
from seedbed.tasks.classification.heteroscedastic import LogitNoise
from seedbed.tasks.classification.settings import ClassificationSettings

Images = Float[Array, "batch *space 3"]
Pooled = Float[Array, "rows features"]
Valid = Bool[Array, " batch"] | None


class Passes(NamedTuple):
    """What a classifier finds, with logits for each member and each sample of its dropout."""

    logits: Float[Array, "passes batch classes"]
    embedding: Float[Array, "batch features"]
    """The pooled features, with the members' side by side."""
    gp_variance: Float[Array, " batch"] | None


class Classifier(nnx.Module):
    """Pools a backbone's highest level, and applies a linear head to it.

    Its features and logits have one row per image, or in a BatchEnsemble one per image and member.
    """

    def __init__(self, backbone: Backbone, config: ClassificationSettings) -> None:
        inputs, classes = head_inputs(backbone), config.head_size
        ensemble, process = config.batch_ensemble, config.gaussian_process
        self.backbone = backbone
        self.level = max(backbone.channels)
        self.members = ensemble.members if ensemble else 1
        self.dropout_rate = config.dropout
        self.head_norm = BatchNorm(inputs, config.head_norm) if config.head_norm else None
        self.gaussian_process = GaussianProcess(process, inputs, self.members) if process else None
        width = process.features if process else inputs
        self.head = Dense(width, classes, config.head_init, config.head_bias)
        noise = config.heteroscedastic
        self.noise = LogitNoise(noise, config.link, inputs, classes) if noise else None
        if ensemble:
            if not isinstance(backbone, HasMembers):
                raise ConfigError(
                    f"task.batch_ensemble cannot split a {config.backbone.type_name()} backbone. "
                    "Use a vit or a resnet, or train several runs and join them with --with."
                )
            backbone.split_into_members(ensemble)
            if ensemble.head and not process:
                split_layers(self, ensemble, "head")
        bound = config.spectral_norm
        self.spectral_norm = SpectralNorm(bound, backbone) if bound else None

    def __call__(self, images: Images, mode: Mode) -> Float[Array, "rows classes"]:
        """Returns float32 logits for normalised images."""
        return self.classify(self.embed(images, mode), mode)

    def embed(self, images: Images, mode: Mode) -> Pooled:
        """Returns the pooled features of normalised images."""
        backbone = self.backbone
        if self.spectral_norm is not None:
            backbone = self.spectral_norm(backbone, mode)
        if isinstance(backbone, SelfPooling):
            features = backbone.pooled(images, mode.fork("backbone"))
        else:
            features = backbone(images, mode.fork("backbone"))[self.level]
        if self.head_norm is not None:
            features = self.head_norm(features, mode)
        return features.mean(tuple(range(1, features.ndim - 1)))

    def classify(self, pooled: Pooled, mode: Mode) -> Float[Array, "rows classes"]:
        """Returns float32 logits for pooled features."""
        return self._read_out(pooled, mode, None)[0]

    def passes(self, pooled: Pooled, mode: Mode, valid: Valid = None) -> Passes:
        """Applies the head, and sorts the rows by member. Only `valid` images are learned from."""
        logits, variance = self._read_out(pooled, mode, valid)
        batch = len(pooled) // self.members
        return Passes(
            logits.reshape(batch, self.members, -1).swapaxes(0, 1),
            pooled.reshape(batch, -1),
            None if variance is None else variance.reshape(batch, -1).mean(1),
        )

    def sampled(self, images: Images, mode: Mode, samples: int, backbone_drops: bool) -> Passes:
        """Predicts several times with dropout on. A backbone that has none runs only once."""
        # All images get the same masks, so that a prediction depends on the image alone.
        dropping = dataclasses.replace(mode.shared(), samples_dropout=True)
        numbers = jnp.arange(samples)
        if backbone_drops:
            pooled = lax.map(lambda number: self.embed(images, dropping.at(number)), numbers)
        else:
            pooled = jnp.repeat(self.embed(images, mode)[None], samples, 0)
        found = jax.vmap(lambda x, number: self.passes(x, dropping.at(number)))(pooled, numbers)
        means = jax.tree.map(lambda x: x.mean(0), (found.embedding, found.gp_variance))
        return Passes(lax.collapse(found.logits, 0, 2), *means)

    def _read_out(self, pooled: Pooled, mode: Mode, valid: Valid) -> tuple[Array, Array | None]:
        """Returns the logits, and outside training the variance of a Gaussian process."""
        if self.members > 1:
            mode = mode.repeated(self.members)
        pooled = dropout(pooled, self.dropout_rate, mode.fork("head"))
        process, variance = self.gaussian_process, None
        features = pooled if process is None else process(pooled)
        logits = self.head(features).astype(jnp.float32)
        if process is not None and mode.training:
            everything = jnp.ones(len(pooled) // self.members, bool)
            process.observe(features, everything if valid is None else valid, mode)
        elif process is not None:
            variance = process.variance(features)
            logits = process.mean_field(logits, variance)
        if self.noise is not None:
            logits = self.noise(pooled, logits, mode.fork("noise"))
        return logits, variance


def head_inputs(backbone: Backbone) -> int:
    """Returns the number of features that the backbone passes to the head."""
    if isinstance(backbone, SelfPooling):
        return backbone.pooled_channels
    return backbone.channels[max(backbone.channels)]
