"""The losses of a ranking model, one for each type of label."""

import abc
from collections.abc import Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float

from seedbed.config import Choice, Share, setting
from seedbed.data.tables.schema import LabelType
from seedbed.errors import ConfigError

PerRow = Float[Array, " batch"]


class RankingLoss(Choice):
    """The base class of ranking losses. A subclass defines `__call__`."""

    types: ClassVar[Mapping[str, str]] = {
        "binary_cross_entropy": "seedbed.tasks.ranking.losses:BinaryCrossEntropy",
        "softmax_cross_entropy": "seedbed.tasks.ranking.losses:SoftmaxCrossEntropy",
        "squared_error": "seedbed.tasks.ranking.losses:SquaredError",
    }

    @abc.abstractmethod
    def __call__(self, logits: Float[Array, "batch ..."], labels: PerRow) -> PerRow:
        """Returns the loss of each row. Labels are 0 or 1, class ids or standardised numbers."""


class BinaryCrossEntropy(RankingLoss):
    """The cross-entropy of the logit's sigmoid, also known as the log loss."""

    label_smoothing: Share = setting(
        "Moves each label this fraction of the way to 0.5.", default=0.0
    )

    def __call__(self, logits: PerRow, labels: PerRow) -> PerRow:
        targets = labels + self.label_smoothing * (0.5 - labels)
        return optax.sigmoid_binary_cross_entropy(logits, targets)


class SoftmaxCrossEntropy(RankingLoss):
    """The cross-entropy of the logits' softmax, for several classes."""

    label_smoothing: Share = setting(
        "Spreads this fraction of each label over all classes.", default=0.0
    )

    def __call__(self, logits: Float[Array, "batch classes"], labels: PerRow) -> PerRow:
        targets = jax.nn.one_hot(labels.astype(jnp.int32), logits.shape[1])
        return optax.softmax_cross_entropy(
            logits, optax.smooth_labels(targets, self.label_smoothing)
        )


class SquaredError(RankingLoss):
    """Half the squared error of a number, in standard deviations of the training labels."""

    def __call__(self, logits: PerRow, labels: PerRow) -> PerRow:
        return optax.l2_loss(logits, labels)


_USUAL_LOSSES: dict[LabelType, type[RankingLoss]] = {
    "binary": BinaryCrossEntropy,
    "classes": SoftmaxCrossEntropy,
    "number": SquaredError,
}


def loss_for(label_type: LabelType, stated: RankingLoss) -> RankingLoss:
    """Replaces a built-in loss by the one for this type of label. A user's own is kept."""
    if type(stated) not in _USUAL_LOSSES.values():
        return stated
    usual = _USUAL_LOSSES[label_type]
    smoothing = dict(stated).get("label_smoothing")
    if smoothing and usual is SquaredError:
        raise ConfigError("The label is a number, so it cannot be smoothed. Set task.loss anew.")
    return usual.model_validate({"label_smoothing": smoothing} if smoothing else {})
