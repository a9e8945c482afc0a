"""Losses of a classifier."""

import abc
from collections.abc import Mapping
from typing import ClassVar, Literal

import optax
from jax import Array
from jaxtyping import Float

from seedbed.config import Choice, Share, setting


class ClassificationLoss(Choice):
    types: ClassVar[Mapping[str, str]] = {
        "softmax_cross_entropy": "seedbed.tasks.classification.losses:SoftmaxCrossEntropy",
        "sigmoid_cross_entropy": "seedbed.tasks.classification.losses:SigmoidCrossEntropy",
    }

    @abc.abstractmethod
    def __call__(
        self, logits: Float[Array, "batch classes"], targets: Float[Array, "batch classes"]
    ) -> Float[Array, " batch"]:
        """Each example's loss, against targets from 0 to 1. The task masks and weights them."""


class SoftmaxCrossEntropy(ClassificationLoss):
    label_smoothing: Share = setting(
        "The share of each target that is spread over all classes, its own included.", default=0.0
    )

    def __call__(
        self, logits: Float[Array, "batch classes"], targets: Float[Array, "batch classes"]
    ) -> Float[Array, " batch"]:
        smoothed = optax.smooth_labels(targets, self.label_smoothing)
        return optax.softmax_cross_entropy(logits, smoothed)


class SigmoidCrossEntropy(ClassificationLoss):
    """A yes-or-no loss for each class."""

    label_smoothing: Share = setting("Moves each target this share of the way to 1/2.", default=0.0)
    over_classes: Literal["sum", "mean"] = setting("How the classes' losses join.", default="sum")

    def __call__(
        self, logits: Float[Array, "batch classes"], targets: Float[Array, "batch classes"]
    ) -> Float[Array, " batch"]:
        smoothed = targets + self.label_smoothing * (0.5 - targets)
        losses = optax.sigmoid_binary_cross_entropy(logits, smoothed)
        return losses.sum(1) if self.over_classes == "sum" else losses.mean(1)
