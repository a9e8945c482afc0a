"""The classification model: a backbone with a linear head."""

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.backbones import Backbone
from seedbed.backbones.base import SelfPooling
from seedbed.nn import BatchNorm, BatchNormConfig, Dense, Mode, VarianceScaling, dropout
from seedbed.tasks.classification.heteroscedastic import LogitNoise


class Classifier(nnx.Module):
    """Pools a backbone's highest level, and applies a linear head to it."""

    def __init__(
        self,
        backbone: Backbone,
        classes: int,
        dropout_rate: float,
        init: VarianceScaling,
        norm: BatchNormConfig | None,
        initial_bias: float = 0,
        noise: LogitNoise | None = None,
    ) -> None:
        self.backbone = backbone
        self.level = max(backbone.channels)
        self.head_norm = BatchNorm(head_inputs(backbone), norm) if norm else None
        self.head = Dense(head_inputs(backbone), classes, init, initial_bias)
        self.noise = noise
        self.dropout_rate = dropout_rate

    def __call__(
        self, images: Float[Array, "batch *space 3"], mode: Mode
    ) -> Float[Array, "batch classes"]:
        """Returns float32 logits for normalised images."""
        return self.classify(self.embed(images, mode), mode)

    def embed(
        self, images: Float[Array, "batch *space 3"], mode: Mode
    ) -> Float[Array, "batch features"]:
        """Returns the pooled features of normalised images."""
        if isinstance(self.backbone, SelfPooling):
            features = self.backbone.pooled(images, mode.fork("backbone"))
        else:
            features = self.backbone(images, mode.fork("backbone"))[self.level]
        if self.head_norm is not None:
            features = self.head_norm(features, mode)
        return features.mean(tuple(range(1, features.ndim - 1)))

    def classify(
        self, pooled: Float[Array, "batch features"], mode: Mode
    ) -> Float[Array, "batch classes"]:
        """Returns float32 logits for pooled features."""
        pooled = dropout(pooled, self.dropout_rate, mode.fork("head"))
        logits = self.head(pooled).astype(jnp.float32)
        return logits if self.noise is None else self.noise(pooled, logits, mode.fork("noise"))


def head_inputs(backbone: Backbone) -> int:
    """Returns the number of features that the backbone passes to the head."""
    if isinstance(backbone, SelfPooling):
        return backbone.pooled_channels
    return backbone.channels[max(backbone.channels)]
