"""From the RPN's outputs for one image to the boxes that the heads look at."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from seedbed.config import Config, Share, setting
from seedbed.tasks.detection import boxes
from seedbed.tasks.detection.matching import Targets, targets_of
from seedbed.tasks.detection.nms import Kept, suppress

if TYPE_CHECKING:
    from seedbed.tasks.detection.rcnn.config import BoxHeadConfig

CODE_WEIGHTS = (10.0, 10.0, 5.0, 5.0)


class ProposalConfig(Config):
    candidates: int = setting("The best anchors of each level that compete.", default=2000, ge=1)
    min_score: Share = setting("A candidate must score above this.", default=0.0)
    min_size: float = setting("Both its sides must be above this, in pixels.", default=0.0, ge=0)
    iou: float = setting(
        "A box that overlaps a better one of its level by this much goes.", default=0.7, gt=0, le=1
    )
    count: int = setting("The proposals of an image.", default=1000, ge=1, le=65536)

    def propose(
        self,
        found: Float[Array, "anchors 4"],
        logits: Float[Array, " anchors"],
        spans: Iterable[slice],
    ) -> Kept:
        """It ranks by logits, since sigmoids round the first steps' scores into ties."""
        if self.min_score:
            logits = jnp.where(jax.nn.sigmoid(logits) > self.min_score, logits, -jnp.inf)
        if self.min_size:
            is_large = (found[:, 2:] - found[:, :2] > self.min_size).all(1)
            logits = jnp.where(is_large, logits, -jnp.inf)
        levels = [(found[span], logits[span]) for span in spans]
        size = min(self.candidates, max(len(scores) for _, scores in levels))
        candidates, scores = zip(*(_best(*level, size) for level in levels), strict=True)
        count = min(self.count, len(found))
        return suppress(jnp.stack(candidates), jnp.stack(scores), self.iou, count)


class Sampled(NamedTuple):
    rois: Float[Array, "n 4"]
    targets: Targets
    is_real: Bool[Array, " n"]


def label(
    config: "BoxHeadConfig",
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


def sample(config: "BoxHeadConfig", labelled: Sampled, key: Array) -> Sampled:
    rows, is_real = config.sample.draw(labelled.targets.matches, key)
    rois, targets, _ = jax.tree.map(lambda x: x[rows], labelled)
    return Sampled(rois, targets._replace(classes=targets.classes * is_real), is_real)


def _best(found: Array, logits: Array, size: int) -> tuple[Array, Array]:
    """Padded to `size`."""
    scores, rows = lax.top_k(logits, min(size, len(logits)))
    spare = (0, size - len(rows))
    return found[jnp.pad(rows, spare)], jnp.pad(scores, spare, constant_values=-jnp.inf)
