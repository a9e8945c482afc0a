"""A backbone with a linear head."""

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.backbones import Backbone
from seedbed.nn import BatchNorm, BatchNormConfig, Dense, Mode, VarianceScaling, dropout


class Classifier(nnx.Module):
    def __init__(
        self,
        backbone: Backbone,
        classes: int,
        dropout_rate: float,
        init: VarianceScaling,
        norm: BatchNormConfig | None,
    ) -> None:
        self.backbone = backbone
        self.level = max(backbone.channels)
        self.head_norm = BatchNorm(backbone.channels[self.level], norm) if norm else None
        self.head = Dense(backbone.channels[self.level], classes, init)
        self.dropout_rate = dropout_rate

    def __call__(
        self, images: Float[Array, "batch *space 3"], mode: Mode
    ) -> Float[Array, "batch classes"]:
        """float32 logits of normalised images."""
        features = self.backbone(images, mode.fork("backbone"))[self.level]
        if self.head_norm is not None:
            features = self.head_norm(features, mode)
        pooled = features.mean(tuple(range(1, features.ndim - 1)))
        return self.head(dropout(pooled, self.dropout_rate, mode.fork("head"))).astype(jnp.float32)
