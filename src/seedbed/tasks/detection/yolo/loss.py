"""The settings of YOLO's loss, and Darknet's form of it, as Model Garden implements that."""

import math
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pydantic
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from seedbed.config import Config, Share, setting
from seedbed.tasks.detection.boxes import iou
from seedbed.tasks.detection.yolo.grid import Grid, corners

Overlap = Literal["iou", "giou", "diou", "ciou"]

_TINY = 1e-9
_MIN_CLASS_LOGIT = math.log(0.25 / 0.75)  # A box that names no class is not ignored.


def overlap(
    true: Float[Array, "... 4"], found: Float[Array, "... 4"], kind: Overlap, darknet: bool = False
) -> Float[Array, "..."]:
    """Returns the IoU or one of its variants, all of which are 1 for equal boxes.

    With `darknet`, CIoU's aspect term is weighted by the square of the predicted diagonal.
    """
    centre, sides = jnp.split(true, 2, -1)
    found_centre, found_sides = jnp.split(found, 2, -1)
    first_start, last_start = _ordered(centre - sides / 2, found_centre - found_sides / 2)
    first_stop, last_stop = _ordered(centre + sides / 2, found_centre + found_sides / 2)
    intersection = _area(jnp.maximum(first_stop - last_start, 0))
    union = _area(sides) + _area(found_sides) - intersection
    plain = intersection / (union + _TINY)
    hull = last_stop - first_start
    if kind == "iou":
        return plain
    if kind == "giou":
        return plain - (_area(hull) - union) / (_area(hull) + _TINY)
    distance = jnp.square(centre - found_centre).sum(-1) / (jnp.square(hull).sum(-1) + _TINY)
    if kind == "diou":
        return plain - distance
    aspect = jnp.square((_angle(found_sides) - _angle(sides)) * 2 / math.pi)
    weight = aspect / (1 - plain + aspect + _TINY)
    if darknet:
        weight *= jnp.square(found_sides).sum(-1)
    return plain - distance - aspect * lax.stop_gradient(weight)


class YoloLoss(Config):
    """The sum of a box loss, an objectness loss and a class loss."""

    kind: Literal["darknet", "scaled"] = setting(
        "`darknet` sums each term over an image. `scaled` is Scaled-YOLOv4's, which takes means "
        "within each level.",
        default="darknet",
    )
    overlap: Overlap = setting(
        "The kind of overlap. A box's loss is 1 minus its overlap with the object.", default="ciou"
    )
    box_weight: float = setting("Multiplies the box loss.", default=0.07, ge=0)
    object_weight: tuple[pydantic.NonNegativeFloat, ...] | pydantic.NonNegativeFloat = setting(
        "Multiplies the objectness loss. Give one number, or one per level.", default=1.0
    )
    class_weight: float = setting(
        "Multiplies the loss of an anchor's true classes, or in the scaled loss, of all classes.",
        default=1.0,
        ge=0,
    )
    label_smoothing: Share = setting("Moves the class targets towards 0.5.", default=0.0)
    ignore_from: float | None = setting(
        "An anchor is not trained as background if its box has at least this IoU with an object "
        "and it gives some class more than 0.25. With null, no anchor is ignored.",
        default=0.7,
        gt=0,
        le=1,
    )
    darknet_gradient: bool = setting(
        "Whether the box codes get the gradient of the decoded box, multiplied only by exp(code) "
        "for the sides, as in Darknet. Otherwise they get the true derivative, with the paper's "
        "CIoU.",
        default=True,
    )
    max_delta: float | None = setting(
        "Clips that gradient of each image's loss to this magnitude.", default=None, gt=0
    )
    overlap_share: float = setting(
        "In the scaled loss, the share of an objectness target that is the box's overlap with its "
        "object. The rest is 1.",
        default=1.0,
        ge=0,
        le=1,
    )
    weight: float = setting(
        "Multiplies all terms of the scaled loss. Model Garden's is the batch size.",
        default=1.0,
        ge=0,
    )

    def object_weights(self, grid: Grid) -> np.ndarray:
        """Returns the weight of each level's objectness loss."""
        return np.resize(np.array(self.object_weight, np.float32), len(grid.level_spans()))

    def __call__(
        self,
        grid: Grid,
        outputs: Float[Array, "anchors values"],
        boxes: Float[Array, "objects 4"],
        classes: Int[Array, " objects"],
        chosen: Bool[Array, "objects shapes"],
    ) -> dict[str, Array]:
        """Returns each term's sum over the image. An empty slot has no box and no chosen shape.

        An anchor has 5 + classes values: its box codes, its objectness, and its class logits.
        """
        codes, objectness, logits = outputs[:, :4], outputs[:, 4], outputs[:, 5:]
        rows = grid.rows_at(boxes[:, :2])
        is_true = jnp.zeros(logits.shape, bool).at[rows, classes[:, None]].max(chosen)
        counts = is_true.sum(1)
        is_assigned = counts > 0

        targets = is_true * (1 - self.label_smoothing) + self.label_smoothing / 2
        by_class = optax.sigmoid_binary_cross_entropy(logits, targets)
        by_class = jnp.where(is_true, self.class_weight * by_class, by_class)
        by_anchor = optax.sigmoid_binary_cross_entropy(objectness, is_assigned)
        is_counted = is_assigned | ~self._ignored(grid.decode(codes), logits, boxes)
        # The classes that share an anchor share its box loss.
        weights = self.box_weight * chosen / jnp.maximum(counts[rows], 1)
        sizes = [span.stop - span.start for span in grid.level_spans()]
        by_anchor *= np.repeat(self.object_weights(grid), sizes)
        return {
            "box": self._box_loss(grid, codes, boxes, rows, weights),
            "object": by_anchor.sum(where=is_counted),
            "class": by_class.sum(where=is_assigned[:, None]),
        }

    def inert_settings(self) -> dict[str, str]:
        if self.kind == "scaled":
            unread = ("ignore_from", "darknet_gradient", "max_delta")
            return dict.fromkeys(unread, "only Darknet's loss reads it")
        inert = {} if self.darknet_gradient else {"max_delta": "darknet_gradient is false"}
        return inert | dict.fromkeys(("overlap_share", "weight"), "only the scaled loss reads it")

    def _ignored(self, found: Array, logits: Array, boxes: Array) -> Bool[Array, " anchors"]:
        """Returns a mask of the anchors that are too close to an object to count as background."""
        if self.ignore_from is None:
            return jnp.zeros(len(found), bool)
        is_close = iou(corners(found), corners(boxes)).max(1) >= self.ignore_from
        return is_close & (logits.max(1) > _MIN_CLASS_LOGIT)

    def _box_loss(
        self, grid: Grid, codes: Array, boxes: Array, rows: Array, weights: Array
    ) -> Array:
        def total(found: Array) -> Array:
            fits = overlap(boxes[:, None], found[rows], self.overlap, self.darknet_gradient)
            return (weights * (1 - fits)).sum()

        if not self.darknet_gradient:
            return total(grid.decode(codes))
        # The gradient is computed here and not in the backward pass, so that loss scaling does
        # not affect the clipping.
        fixed = lax.stop_gradient(codes)
        value, gradient = jax.value_and_grad(total)(grid.decode(fixed))
        gradient = jnp.concatenate(
            [gradient[:, :2], gradient[:, 2:] * grid.growth(fixed[:, 2:])], 1
        )
        if self.max_delta:
            gradient = jnp.clip(gradient, -self.max_delta, self.max_delta)
        return value + (gradient * (codes - fixed)).sum()


def _ordered(true: Array, found: Array) -> tuple[Array, Array]:
    """Returns the minimum and maximum. On a tie, `found` gets no gradient, as in TensorFlow."""
    return jnp.where(found < true, found, true), jnp.where(found > true, found, true)


def _area(sides: Array) -> Array:
    return sides[..., 0] * sides[..., 1]


def _angle(sides: Array) -> Array:
    return jnp.arctan(sides[..., 0] / (sides[..., 1] + _TINY))
