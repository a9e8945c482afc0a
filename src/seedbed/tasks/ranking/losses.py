"""The loss of a click model."""

import abc
from collections.abc import Mapping
from typing import ClassVar

import optax
from jax import Array
from jaxtyping import Float

from seedbed.config import Choice, Share, setting


class RankingLoss(Choice):
    """The base class of ranking losses. A subclass defines `__call__`."""

    types: ClassVar[Mapping[str, str]] = {
        "binary_cross_entropy": "seedbed.tasks.ranking.losses:BinaryCrossEntropy"
    }

    @abc.abstractmethod
    def __call__(
        self, logits: Float[Array, " batch"], labels: Float[Array, " batch"]
    ) -> Float[Array, " batch"]:
        """Returns the loss of each row, for labels of 0 or 1."""


class BinaryCrossEntropy(RankingLoss):
    """The cross-entropy of the logit's sigmoid, also known as the log loss."""

    label_smoothing: Share = setting(
        "Moves each label this fraction of the way to 0.5.", default=0.0
    )

    def __call__(
        self, logits: Float[Array, " batch"], labels: Float[Array, " batch"]
    ) -> Float[Array, " batch"]:
        targets = labels + self.label_smoothing * (0.5 - labels)
        return optax.sigmoid_binary_cross_entropy(logits, targets)
