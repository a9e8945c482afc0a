"""From the RPN's outputs for one image to the boxes that the heads look at."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from seedbed.config import Config, Share, setting
from seedbed.tasks.detection import boxes
from seedbed.tasks.detection.matching import Targets, targets_of
from seedbed.tasks.detection.nms import NmsResult, suppress
from seedbed.tasks.detection.rcnn.heads import BoxHeadConfig

CODE_WEIGHTS = (10.0, 10.0, 5.0, 5.0)
_FEWEST_PROPOSALS, _MOST_PROPOSALS, _PROPOSALS_PER_OBJECT = 100, 65536, 4


class ProposalConfig(Config):
    candidates: int | None = setting(
        "The best anchors of each level that compete. null: twice `count`.", default=2000, ge=1
    )
    min_score: Share = setting("A candidate must score above this.", default=0.0)
    min_size: float = setting("Both its sides must be above this, in pixels.", default=0.0, ge=0)
    iou: float = setting(
        "A box that overlaps a better one of its level by this much goes.", default=0.7, gt=0, le=1
    )
    count: int | None = setting(
        "The proposals of an image. null: four for each of `max_objects`, and at least 100.",
        default=1000,
        ge=1,
        le=_MOST_PROPOSALS,
    )

    def for_objects(self, most: int) -> Self:
        """Fills in an unset count for images of up to `most` objects."""
        needed = min(max(_PROPOSALS_PER_OBJECT * most, _FEWEST_PROPOSALS), _MOST_PROPOSALS)
        return self if self.count else self.replace(count=needed)

    @property
    def limit(self) -> int:
        """The proposals of an image, also before `for_objects` has filled them in."""
        return self.count or _FEWEST_PROPOSALS

    def propose(
        self,
        found: Float[Array, "anchors 4"],
        logits: Float[Array, " anchors"],
        spans: Iterable[slice],
    ) -> NmsResult:
        """It ranks by logits, since sigmoids round the first steps' scores into ties."""
        if self.min_score:
            logits = jnp.where(jax.nn.sigmoid(logits) > self.min_score, logits, -jnp.inf)
        if self.min_size:
            is_large = (found[:, 2:] - found[:, :2] > self.min_size).all(1)
            logits = jnp.where(is_large, logits, -jnp.inf)
        levels = [(found[span], logits[span]) for span in spans]
        size = min(self.candidates or 2 * self.limit, max(len(scores) for _, scores in levels))
        candidates, scores = zip(*(_best(*level, size) for level in levels), strict=True)
        count = min(self.limit, len(found))
        return suppress(jnp.stack(candidates), jnp.stack(scores), self.iou, count)


class Sampled(NamedTuple):
    rois: Float[Array, "n 4"]
    targets: Targets
    is_real: Bool[Array, " n"]


def label(
    config: BoxHeadConfig,
    rois: Float[Array, "n 4"],
    objects: Float[Array, "m 4"],
    classes: Int[Array, " m"],
) -> Sampled:
    """Every proposal with its targets. `is_real` marks those that may be sampled."""
    is_real = jnp.ones(len(rois), bool)
    if config.propose_objects:
        rois, is_real = jnp.concatenate([rois, objects]), jnp.concatenate([is_real, classes > 0])
    overlaps = boxes.iou(rois, objects)
    found = config.matching.match(overlaps, classes > 0, force=False)
    is_near = (overlaps.max(1) >= config.least_background_iou) | ~(classes > 0).any()
    found = found._replace(is_negative=found.is_negative & is_near & is_real)
    codes = boxes.encode(objects[found.objects], rois, CODE_WEIGHTS)
    return Sampled(rois, targets_of(found, codes, classes), found.is_positive | found.is_negative)


def sample(config: BoxHeadConfig, labelled: Sampled, key: Array) -> Sampled:
    rows, is_real = config.sample.draw(labelled.targets.matches, key)
    rois, targets, _ = jax.tree.map(lambda x: x[rows], labelled)
    return Sampled(rois, targets._replace(classes=targets.classes * is_real), is_real)


def _best(found: Array, logits: Array, size: int) -> tuple[Array, Array]:
    """Padded to `size`."""
    scores, rows = lax.top_k(logits, min(size, len(logits)))
    spare = (0, size - len(rows))
    return found[jnp.pad(rows, spare)], jnp.pad(scores, spare, constant_values=-jnp.inf)
