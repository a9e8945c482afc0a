"""Which object each anchor or proposal of one image learns from, and which of them are used."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import pydantic
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from seedbed.config import Config, setting
from seedbed.tasks.detection import boxes


class Matches(NamedTuple):
    objects: Int[Array, " n"]
    """It means something only where `is_positive`."""
    is_positive: Bool[Array, " n"]
    is_negative: Bool[Array, " n"]
    """What is neither is ignored."""


class Targets(NamedTuple):
    classes: Int[Array, " n"]
    """0 where it is not positive."""
    codes: Float[Array, "n 4"]
    """0 there too."""
    matches: Matches


class MatchConfig(Config):
    positive: float = setting(
        "The least IoU with an object of a positive.", default=0.5, gt=0, le=1
    )
    negative: float = setting(
        "Below this it is background. Between the two it is ignored.", default=0.5, gt=0, le=1
    )

    def match(
        self, overlaps: Float[Array, "n objects"], is_real: Bool[Array, " objects"], force: bool
    ) -> Matches:
        """With `force`, each object also claims its best row, however poor."""
        overlaps = jnp.where(is_real, overlaps, -1)
        best, objects = overlaps.max(1), overlaps.argmax(1)
        is_positive, (rows, count) = best >= self.positive, overlaps.shape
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
        """Class 0 marks an object as padding."""
        found = self.match(boxes.iou(anchors, objects), classes > 0, force=True)
        return targets_of(found, boxes.encode(objects[found.objects], anchors), classes)

    @pydantic.model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.negative > self.positive:
            raise ValueError("negative must not be above positive.")
        return self


def targets_of(found: Matches, codes: Float[Array, "n 4"], classes: Int[Array, " m"]) -> Targets:
    chosen = jnp.where(found.is_positive, classes[found.objects], 0)
    return Targets(chosen, jnp.where(found.is_positive[:, None], codes, 0), found)


class SampleConfig(Config):
    count: int = setting("How many an image trains on.", default=256, ge=1, le=65536)
    positive_share: float = setting("The most of them that are positive.", default=0.5, gt=0, le=1)

    def draw(self, found: Matches, key: Array) -> tuple[Int[Array, " k"], Bool[Array, " k"]]:
        """Random rows, positives first; and which are real, for when there are too few."""
        noise = jax.random.uniform(key, found.is_positive.shape)
        quota = max(int(self.count * self.positive_share), 1)
        positives = _top(jnp.where(found.is_positive, noise + 1, -1), quota)
        negatives = _top(jnp.where(found.is_negative, noise, -1), self.count)
        draws, rows = map(jnp.concatenate, zip(positives, negatives, strict=True))
        best, order = _top(draws, self.count)
        return rows[order], best >= 0


def _top(values: Array, count: int) -> tuple[Array, Array]:
    return lax.top_k(values, min(count, len(values)))
