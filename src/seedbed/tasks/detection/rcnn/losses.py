"""Mask R-CNN's losses, normalised as in Model Garden."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Bool, Float, Int

from seedbed.data import Batch
from seedbed.metrics import Mean
from seedbed.tasks.detection.losses import huber, term
from seedbed.tasks.detection.rcnn.heads import BoxHeadConfig, stage_name
from seedbed.tasks.detection.rcnn.rpn import RpnConfig

_COUNT_EPSILON = 0.01  # This is added to a divisor that may be 0.
_MIN_CODE = 1e-6


class RpnOutputs(NamedTuple):
    """The region proposal network's predictions, with their targets."""

    logits: Float[Array, "batch anchors"]
    codes: Float[Array, "batch anchors 4"]
    labels: Int[Array, "batch anchors"]
    """1 for a positive, 0 for a negative, and -1 for an anchor that was not sampled."""
    true_codes: Float[Array, "batch anchors 4"]
    """The target of every positive anchor, whether sampled or not, and zeros elsewhere."""

    def terms(
        self, config: RpnConfig, rois_per_image: int, spans: dict[int, slice], batch: Batch
    ) -> dict[str, Mean]:
        """Returns the score loss, and a box loss for each level in `spans`."""
        rois = jnp.full(len(self.logits), rois_per_image)
        by_anchor = optax.sigmoid_binary_cross_entropy(self.logits, self.labels == 1)
        scores = config.score_weight * by_anchor.sum(1, where=self.labels >= 0)
        terms = {"rpn_score": term(scores, rois, batch)}
        counts = (jnp.abs(self.true_codes) > _MIN_CODE).any(-1)
        errors = config.box_weight * huber(self.codes, self.true_codes, config.huber_delta).sum(-1)
        for level, span in spans.items():
            totals = errors[:, span].sum(1, where=counts[:, span])
            terms[f"rpn_box{level}"] = term(
                totals, 4 * counts[:, span].sum(1), batch, _COUNT_EPSILON
            )
        return terms


class BoxOutputs(NamedTuple):
    """The box head's predictions for the sampled proposals, with their targets."""

    logits: Float[Array, "batch rois outputs"]
    codes: Float[Array, "batch rois outputs 4"]
    classes: Int[Array, "batch rois"]
    true_codes: Float[Array, "batch rois 4"]
    is_real: Bool[Array, "batch rois"]

    def terms(self, config: BoxHeadConfig, batch: Batch, stage: int = 0) -> dict[str, Mean]:
        """Returns the class loss and the box loss. A cascade's stages share their weights."""
        is_object = self.classes > 0
        by_roi = optax.softmax_cross_entropy_with_integer_labels(self.logits, self.classes)
        codes = jnp.take_along_axis(self.codes, self.classes[..., None, None], 2)[:, :, 0]
        errors = huber(codes, self.true_codes, config.huber_delta).sum(-1).sum(1, where=is_object)
        rois = jnp.full(len(by_roi), by_roi.shape[1])
        by_class = config.class_weight / len(config.stages) * by_roi.sum(1, where=self.is_real)
        by_box = config.box_weight / len(config.stages) * errors
        return {
            stage_name("class", stage): term(by_class, rois, batch),
            stage_name("box", stage): term(by_box, 4 * is_object.sum(1), batch, _COUNT_EPSILON),
        }


class MaskOutputs(NamedTuple):
    """The mask head's predictions for the sampled proposals, with their targets."""

    logits: Float[Array, "batch rois side side"]
    targets: Float[Array, "batch rois side side"]
    """Soft targets, from 0 to 1."""
    counts: Bool[Array, "batch rois"]
    """Whether each RoI counts in the loss."""

    def terms(self, weight: float, batch: Batch) -> dict[str, Mean]:
        """Returns the mask loss."""
        by_roi = optax.sigmoid_binary_cross_entropy(self.logits, self.targets).sum((2, 3))
        pixels = self.counts.sum(1) * self.logits.shape[2] * self.logits.shape[3]
        return {
            "mask": term(weight * by_roi.sum(1, where=self.counts), pixels, batch, _COUNT_EPSILON)
        }
