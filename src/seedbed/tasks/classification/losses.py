"""The losses of a classifier."""

import abc
from collections.abc import Mapping
from typing import ClassVar, Literal

import optax
from jax import Array
from jaxtyping import Float

from seedbed.config import Choice, Share, setting


class ClassificationLoss(Choice):
    """The base class of classification losses. A subclass defines `__call__`."""

    types: ClassVar[Mapping[str, str]] = {
        "softmax_cross_entropy": "seedbed.tasks.classification.losses:SoftmaxCrossEntropy",
        "sigmoid_cross_entropy": "seedbed.tasks.classification.losses:SigmoidCrossEntropy",
    }

    @abc.abstractmethod
    def __call__(
        self, logits: Float[Array, "batch classes"], targets: Float[Array, "batch classes"]
    ) -> Float[Array, " batch"]:
        """Returns each example's loss for targets from 0 to 1. The task masks and weights it."""


class SoftmaxCrossEntropy(ClassificationLoss):
    """The cross-entropy of a softmax over the classes."""

    label_smoothing: Share = setting(
        "The fraction of each target that is spread over all classes, including its own.",
        default=0.0,
    )

    def __call__(
        self, logits: Float[Array, "batch classes"], targets: Float[Array, "batch classes"]
    ) -> Float[Array, " batch"]:
        smoothed = optax.smooth_labels(targets, self.label_smoothing)
        return optax.softmax_cross_entropy(logits, smoothed)


class SigmoidCrossEntropy(ClassificationLoss):
    """An independent binary cross-entropy for each class."""

    label_smoothing: Share = setting(
        "Moves each target this fraction of the way to 1/2.", default=0.0
    )
    over_classes: Literal["sum", "mean"] = setting(
        "How the losses of the classes are combined.", default="sum"
    )

    def __call__(
        self, logits: Float[Array, "batch classes"], targets: Float[Array, "batch classes"]
    ) -> Float[Array, " batch"]:
        smoothed = targets + self.label_smoothing * (0.5 - targets)
        losses = optax.sigmoid_binary_cross_entropy(logits, smoothed)
        return losses.sum(1) if self.over_classes == "sum" else losses.mean(1)
