"""Losses of a classifier."""

import abc
from collections.abc import Mapping
from typing import ClassVar

import optax
from jax import Array
from jaxtyping import Float

from seedbed.config import Choice, Share, setting


class ClassificationLoss(Choice):
    types: ClassVar[Mapping[str, str]] = {
        "softmax_cross_entropy": "seedbed.tasks.classification.losses:SoftmaxCrossEntropy",
    }

    @abc.abstractmethod
    def __call__(
        self, logits: Float[Array, "batch classes"], targets: Float[Array, "batch classes"]
    ) -> Float[Array, " batch"]:
        """Each example's loss, against one-hot targets. The task masks and weights them."""


class SoftmaxCrossEntropy(ClassificationLoss):
    label_smoothing: Share = setting(
        "The share of each target that is spread over all classes, its own included.", default=0.0
    )

    def __call__(
        self, logits: Float[Array, "batch classes"], targets: Float[Array, "batch classes"]
    ) -> Float[Array, " batch"]:
        smoothed = optax.smooth_labels(targets, self.label_smoothing)
        return optax.softmax_cross_entropy(logits, smoothed)
