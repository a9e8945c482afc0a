"""Matches the anchors or proposals of one image to its objects, and samples them for the loss."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import pydantic
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from seedbed.config import Config, setting
from seedbed.tasks.detection import boxes


class Matches(NamedTuple):
    """The result of matching each anchor or proposal to the objects."""

    objects: Int[Array, " n"]
    """The index of the matched object, which is meaningful only where `is_positive`."""
    is_positive: Bool[Array, " n"]
    is_negative: Bool[Array, " n"]
    """A row that is neither positive nor negative is ignored."""


class Targets(NamedTuple):
    """The training targets of each anchor or proposal."""

    classes: Int[Array, " n"]
    """The matched object's class, or 0 if the row is not positive."""
    codes: Float[Array, "n 4"]
    """The matched object's box code, or zeros if the row is not positive."""
    matches: Matches


class MatchConfig(Config):
    """The IoU thresholds that divide boxes into positives, negatives and ignored ones."""

    positive: float = setting(
        "A box is positive if its IoU with an object is at least this.", default=0.5, gt=0, le=1
    )
    negative: float = setting(
        "A box is background if its IoU is below this. Between the two thresholds, it is ignored.",
        default=0.5,
        gt=0,
        le=1,
    )

    def match(
        self, overlaps: Float[Array, "n objects"], is_real: Bool[Array, " objects"], force: bool
    ) -> Matches:
        """Matches each row to its best object.

        With `force`, each object also claims its best row, however small their overlap.
        """
        overlaps = jnp.where(is_real, overlaps, -1)
        best, objects = overlaps.max(1), overlaps.argmax(1)
        is_positive = best >= self.positive
        rows, count = overlaps.shape
        if force:
            claimed = jnp.where(is_real, overlaps.argmax(0), rows)
            claims = jnp.full(rows, count).at[claimed].min(jnp.arange(count), mode="drop")
            objects = jnp.where(claims < count, claims, objects)
            is_positive |= claims < count
        return Matches(objects, is_positive, ~is_positive & (best < self.negative))

    def targets(
        self,
        anchors: Float[Array, "n 4"],
        objects: Float[Array, "objects 4"],
        classes: Int[Array, " objects"],
    ) -> Targets:
        """Matches anchors to objects, and returns their targets. Objects of class 0 are padding."""
        matches = self.match(boxes.iou(anchors, objects), classes > 0, force=True)
        return targets_of(matches, boxes.encode(objects[matches.objects], anchors), classes)

    @pydantic.model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.negative > self.positive:
            raise ValueError("negative must not be above positive.")
        return self


def targets_of(matches: Matches, codes: Float[Array, "n 4"], classes: Int[Array, " m"]) -> Targets:
    """Returns the targets for some matches, with zeros in the rows that are not positive."""
    chosen = jnp.where(matches.is_positive, classes[matches.objects], 0)
    return Targets(chosen, jnp.where(matches.is_positive[:, None], codes, 0), matches)


class SampleConfig(Config):
    """Samples a fixed number of positives and negatives from each image."""

    count: int = setting("The number of samples per image.", default=256, ge=1, le=65536)
    positive_share: float = setting(
        "The largest fraction of the samples that may be positive.", default=0.5, gt=0, le=1
    )

    def draw(self, matches: Matches, key: Array) -> tuple[Int[Array, " k"], Bool[Array, " k"]]:
        """Returns random rows, positives first, and a mask of those that are not padding."""
        noise = jax.random.uniform(key, matches.is_positive.shape)
        quota = max(int(self.count * self.positive_share), 1)
        positives = _top(jnp.where(matches.is_positive, noise + 1, -1), quota)
        negatives = _top(jnp.where(matches.is_negative, noise, -1), self.count)
        draws, rows = map(jnp.concatenate, zip(positives, negatives, strict=True))
        best, order = _top(draws, self.count)
        return rows[order], best >= 0


def _top(values: Array, count: int) -> tuple[Array, Array]:
    return lax.top_k(values, min(count, len(values)))
