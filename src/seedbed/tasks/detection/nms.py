"""Non-maximum suppression with fixed shapes, for one image."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from seedbed.config import Config, Share, setting
from seedbed.tasks.detection import boxes

COCO_LIMIT = 100
"""The number of detections per image that COCO scores."""

_MAX_COUNT = 100_000


class NmsResult(NamedTuple):
    """The boxes that were kept, best first. An unused slot has an empty box and a score of -inf."""

    boxes: Float[Array, "count 4"]
    scores: Float[Array, " count"]
    groups: Int[Array, " count"]


def suppress(
    candidates: Float[Array, "groups n 4"], scores: Float[Array, "groups n"], iou: float, count: int
) -> NmsResult:
    """Takes the best box `count` times, each time removing its group's boxes at `iou` or more.

    This equals suppression within each group followed by taking the best `count` of all, but needs
    one loop instead of one per group. A score of -inf marks a box that is not a candidate.
    """
    groups = jnp.arange(scores.shape[0])[:, None]
    indices = jnp.arange(scores.shape[1])

    def take_best(remaining: Array, _: None) -> tuple[Array, NmsResult]:
        by_group = remaining.max(1)
        group = by_group.argmax()
        index = remaining[group].argmax()
        group_boxes = candidates[group]
        is_suppressed = (boxes.iou(group_boxes[index][None], group_boxes)[0] >= iou) | (
            indices == index
        )
        box = jnp.where(by_group[group] > -jnp.inf, group_boxes[index], 0)
        remaining = jnp.where((groups == group) & is_suppressed, -jnp.inf, remaining)
        return remaining, NmsResult(box, by_group[group], group)

    return lax.scan(take_best, scores, length=count)[1]


class SelectionConfig(Config):
    """Selects the detections of an image by their scores and by non-maximum suppression."""

    min_score: Share = setting("A detection must score above this.", default=0.05)
    candidates: int = setting(
        "The number of top-scoring boxes per class that enter suppression.", default=5000, ge=1
    )
    iou: float = setting(
        "A box is removed if its IoU with a better box of its class is at least this.",
        default=0.5,
        gt=0,
        le=1,
    )
    count: int | None = setting(
        "The maximum number of detections per image. If unset, it is COCO's 100. If an image has "
        "more objects than that, it is twice their number, rounded up to hundreds.",
        default=None,
        ge=1,
        le=_MAX_COUNT,
    )
    fitted_count: int | None = setting(
        "This is filled in along with an unset `count`. While the two are equal, `count` also "
        "grows when a denser split is scored.",
        default=None,
        ge=1,
    )

    @property
    def limit(self) -> int:
        """The maximum number of detections per image, which has a default before data is seen."""
        return self.count or COCO_LIMIT

    def for_objects(self, most: int) -> Self:
        """Makes room for images of `most` objects, unless the user stated the count."""
        if self.count not in (None, self.fitted_count):
            return self
        count = self.limit
        if most > count:
            # Duplicates and false detections take up slots too.
            count = min(COCO_LIMIT * math.ceil(2 * most / COCO_LIMIT), _MAX_COUNT)
        return self.replace(count=count, fitted_count=count)

    def select(
        self, found: Float[Array, "n classes_or_1 4"], scores: Float[Array, "n classes"]
    ) -> NmsResult:
        """Returns one image's detections. Their groups are classes, and an unused slot scores 0."""
        scores = jnp.where(scores > self.min_score, scores, -jnp.inf).T
        scores, rows = lax.top_k(scores, min(self.candidates, len(found)))
        by_class = jnp.broadcast_to(found, (len(found), len(scores), 4))
        candidates = jax.vmap(lambda x, i: x[i], (1, 0))(by_class, rows)
        kept = suppress(candidates, scores, self.iou, self.limit)
        return kept._replace(scores=jnp.maximum(kept.scores, 0))
