"""A loss for Seedbed's classifier, which masks, weighs and averages it."""

import jax
import jax.numpy as jnp
from jax import Array

from seedbed.config import setting
from seedbed.tasks.classification import ClassificationLoss


class Focal(ClassificationLoss):
    gamma: int = setting("The power of 1 - p that scales the cross-entropy.", default=2, ge=0)

    def __call__(self, logits: Array, targets: Array) -> Array:
        log_p = jax.nn.log_softmax(logits)
        return -(targets * (1 - jnp.exp(log_p)) ** self.gamma * log_p).sum(1)
