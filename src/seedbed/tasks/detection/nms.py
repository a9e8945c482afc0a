"""Non-maximum suppression at fixed shapes, for one image."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from seedbed.config import Config, Share, setting
from seedbed.tasks.detection import boxes

COCO_LIMIT = 100
"""The detections of an image that COCO scores."""

_MAX_COUNT = 100_000


class NmsResult(NamedTuple):
    """Best first. A place that stays free has an empty box and the score -inf."""

    boxes: Float[Array, "count 4"]
    scores: Float[Array, " count"]
    groups: Int[Array, " count"]


def suppress(
    candidates: Float[Array, "groups n 4"], scores: Float[Array, "groups n"], iou: float, count: int
) -> NmsResult:
    """Takes the best box and removes those of its group at `iou` or more, `count` times.

    That equals suppression within each group followed by the best `count` of all, in one loop
    instead of one a group. A score of -inf marks what is no candidate.
    """
    groups, places = jnp.arange(scores.shape[0])[:, None], jnp.arange(scores.shape[1])

    def take_best(left: Array, _: None) -> tuple[Array, NmsResult]:
        by_group = left.max(1)
        group = by_group.argmax()
        place, rivals = left[group].argmax(), candidates[group]
        goes = (boxes.iou(rivals[place][None], rivals)[0] >= iou) | (places == place)
        box = jnp.where(by_group[group] > -jnp.inf, rivals[place], 0)
        return jnp.where((groups == group) & goes, -jnp.inf, left), NmsResult(
            box, by_group[group], group
        )

    return lax.scan(take_best, scores, length=count)[1]


class SelectionConfig(Config):
    min_score: Share = setting("A detection must score above this.", default=0.05)
    candidates: int = setting("The best of each class that compete.", default=5000, ge=1)
    iou: float = setting(
        "A box that overlaps a better one of its class by this much goes.", default=0.5, gt=0, le=1
    )
    count: int | None = setting(
        "The most detections in an image. Unset: COCO's 100, or for data with more objects than "
        "that in an image, twice their number, rounded up to hundreds.",
        default=None,
        ge=1,
        le=_MAX_COUNT,
    )
    fitted_count: int | None = setting(
        "Filled in along with an unset `count`. While the two are equal, `count` also grows for a "
        "denser split that is scored.",
        default=None,
        ge=1,
    )

    @property
    def limit(self) -> int:
        """The most detections in an image, also before any data has been seen."""
        return self.count or COCO_LIMIT

    def for_objects(self, most: int) -> Self:
        """Makes room for images of `most` objects, unless the user stated the count."""
        if self.count not in (None, self.fitted_count):
            return self
        count = self.limit
        if most > count:
            # Duplicates and false detections take places too.
            count = min(COCO_LIMIT * math.ceil(2 * most / COCO_LIMIT), _MAX_COUNT)
        return self.replace(count=count, fitted_count=count)

    def select(
        self, found: Float[Array, "n classes_or_1 4"], scores: Float[Array, "n classes"]
    ) -> NmsResult:
        """The groups are the classes, and a free place scores 0."""
        scores = jnp.where(scores > self.min_score, scores, -jnp.inf).T
        scores, rows = lax.top_k(scores, min(self.candidates, len(found)))
        by_class = jnp.broadcast_to(found, (len(found), len(scores), 4))
        kept = suppress(
            jax.vmap(lambda x, i: x[i], (1, 0))(by_class, rows), scores, self.iou, self.limit
        )
        return kept._replace(scores=jnp.maximum(kept.scores, 0))
