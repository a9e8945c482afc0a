"""Turns the RPN's outputs for one image into the boxes that the heads see."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import pydantic
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from seedbed.config import Config, Share, setting
from seedbed.tasks.detection import boxes
from seedbed.tasks.detection.matching import MatchConfig, Targets, targets_of
from seedbed.tasks.detection.nms import NmsResult, suppress
from seedbed.tasks.detection.rcnn.heads import BoxHeadConfig

_MIN_PROPOSALS = 100
_MAX_PROPOSALS = 65536
_PROPOSALS_PER_OBJECT = 4


class ProposalConfig(Config):
    """Selects the proposals of an image by non-maximum suppression within each level."""

    candidates: pydantic.PositiveInt | Literal["all"] | None = setting(
        "The number of top-scoring anchors per level that enter suppression, or `all`. With null, "
        "it is twice `count`.",
        default=2000,
    )
    min_score: Share = setting("A candidate must score above this.", default=0.0)
    min_size: float = setting(
        "Both sides of a candidate must be longer than this, in pixels.", default=0.0, ge=0
    )
    iou: float = setting(
        "A box is removed if its IoU with a better box of its level is at least this.",
        default=0.7,
        gt=0,
        le=1,
    )
    count: int | None = setting(
        "The number of proposals per image. With null, it is four times `max_objects`, and at "
        "least 100.",
        default=1000,
        ge=1,
        le=_MAX_PROPOSALS,
    )

    def for_objects(self, most: int) -> Self:
        """Fills in an unset count for images of up to `most` objects."""
        needed = min(max(_PROPOSALS_PER_OBJECT * most, _MIN_PROPOSALS), _MAX_PROPOSALS)
        return self if self.count else self.replace(count=needed)

    @property
    def limit(self) -> int:
        """The number of proposals per image, which has a default before `for_objects` is called."""
        return self.count or _MIN_PROPOSALS

    def propose(
        self,
        found: Float[Array, "anchors 4"],
        logits: Float[Array, " anchors"],
        spans: Iterable[slice],
    ) -> NmsResult:
        """Returns the best boxes after suppression.

        It ranks them by logit, because a sigmoid rounds the scores of the first steps into ties.
        """
        if self.min_score:
            logits = jnp.where(jax.nn.sigmoid(logits) > self.min_score, logits, -jnp.inf)
        if self.min_size:
            is_large = (found[:, 2:] - found[:, :2] > self.min_size).all(1)
            logits = jnp.where(is_large, logits, -jnp.inf)
        levels = [(found[span], logits[span]) for span in spans]
        size = max(len(scores) for _, scores in levels)
        if self.candidates != "all":
            size = min(self.candidates or 2 * self.limit, size)
        candidates, scores = zip(*(_best(*level, size) for level in levels), strict=True)
        count = min(self.limit, len(found))
        return suppress(jnp.stack(candidates), jnp.stack(scores), self.iou, count)


class Sampled(NamedTuple):
    """Proposals with their training targets."""

    rois: Float[Array, "n 4"]
    targets: Targets
    is_real: Bool[Array, " n"]


def code_weights(stage: int) -> boxes.Weights:
    """Returns the factors on a box head's codes, which grow as a cascade's corrections shrink."""
    shift, growth = 10.0 * (stage + 1), 5.0 * (stage + 1)
    return shift, shift, growth, growth


def label(
    config: BoxHeadConfig,
    rois: Float[Array, "n 4"],
    objects: Float[Array, "m 4"],
    classes: Int[Array, " m"],
) -> Sampled:
    """Returns every proposal with its targets. `is_real` marks those that may be sampled."""
    is_real = jnp.ones(len(rois), bool)
    if config.propose_objects:
        rois = jnp.concatenate([rois, objects])
        is_real = jnp.concatenate([is_real, classes > 0])
    overlaps = boxes.iou(rois, objects)
    found = config.matching.match(overlaps, classes > 0, force=False)
    is_near = (overlaps.max(1) >= config.least_background_iou) | ~(classes > 0).any()
    found = found._replace(is_negative=found.is_negative & is_near & is_real)
    codes = boxes.encode(objects[found.objects], rois, code_weights(0))
    return Sampled(rois, targets_of(found, codes, classes), found.is_positive | found.is_negative)


def sample(config: BoxHeadConfig, labelled: Sampled, key: Array) -> Sampled:
    """Draws the proposals that the box head trains on. `is_real` is false for padding."""
    rows, is_real = config.sample.draw(labelled.targets.matches, key)
    rois, targets, _ = jax.tree.map(lambda x: x[rows], labelled)
    return Sampled(rois, targets._replace(classes=targets.classes * is_real), is_real)


def relabel(
    config: BoxHeadConfig,
    stage: int,
    rois: Float[Array, "n 4"],
    is_real: Bool[Array, " n"],
    objects: Float[Array, "m 4"],
    classes: Int[Array, " m"],
) -> Sampled:
    """Returns the targets of a cascade's later stage, which trains on all the refined samples."""
    iou = config.cascade[stage - 1]
    matching = MatchConfig(positive=iou, negative=iou)
    found = matching.match(boxes.iou(rois, objects), classes > 0, force=False)
    found = found._replace(is_positive=found.is_positive & is_real)
    codes = boxes.encode(objects[found.objects], rois, code_weights(stage))
    return Sampled(rois, targets_of(found, codes, classes), is_real)


def positives_first(sampled: Sampled) -> Sampled:
    """Moves the positives to the front, and otherwise keeps the order."""
    order = jnp.argsort(sampled.targets.classes == 0, stable=True)
    return jax.tree.map(lambda x: x[order], sampled)


def _best(found: Array, logits: Array, size: int) -> tuple[Array, Array]:
    """Returns the `size` best boxes and their logits, padded if there are fewer."""
    scores, rows = lax.top_k(logits, min(size, len(logits)))
    padding = (0, size - len(rows))
    return found[jnp.pad(rows, padding)], jnp.pad(scores, padding, constant_values=-jnp.inf)
