"""Scores of a classifier."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from seedbed.metrics.base import add_states

CALIBRATION_BINS = 15


def rank_of_label(
    logits: Float[Array, "batch classes"], labels: Int[Array, " batch"]
) -> Int[Array, " batch"]:
    """0 when the label scores highest. Ties go to the lower id, as in argmax; NaN never wins."""
    own = jnp.take_along_axis(logits, labels[:, None], axis=1)
    lower_id = jnp.arange(logits.shape[1]) < labels[:, None]
    return (~(logits <= own) | ((logits == own) & lower_id)).sum(1)


class ClassCounts(NamedTuple):
    """By class: the examples that are of it, that were called it, and both."""

    actual: Any
    predicted: Any
    correct: Any

    @classmethod
    def of(
        cls,
        logits: Float[Array, "batch classes"],
        labels: Int[Array, " batch"],
        counted: Bool[Array, " batch"],
    ) -> "ClassCounts":
        def count(ids: Array, where: Array) -> Array:
            return jnp.bincount(ids, where.astype(jnp.int32), length=logits.shape[1])

        guesses = logits.argmax(1)
        hits = counted & (guesses == labels)
        return cls(count(labels, counted), count(guesses, counted), count(labels, hits))

    def merge(self, other: "ClassCounts") -> "ClassCounts":
        return add_states(self, other)

    def compute(self) -> list[dict[str, float | int | None]]:
        """A score whose divisor is 0 is None."""
        return [
            {
                "examples": int(actual),
                "precision": float(correct / predicted) if predicted else None,
                "recall": float(correct / actual) if actual else None,
                "f1": float(2 * correct / (actual + predicted)) if actual + predicted else None,
            }
            for actual, predicted, correct in zip(*self, strict=True)
        ]


class CalibrationError(NamedTuple):
    """ECE over the whole set, in equal bins of top-class confidence that are closed on the left."""

    gap_by_bin: Any
    examples: Any

    @classmethod
    def of(
        cls,
        confidence: Float[Array, " batch"],
        correct: Bool[Array, " batch"],
        counted: Bool[Array, " batch"],
    ) -> "CalibrationError":
        bins = jnp.digitize(confidence, jnp.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1])
        gaps = jnp.where(counted, confidence - correct, 0)
        return cls(jnp.bincount(bins, gaps, length=CALIBRATION_BINS), counted.sum())

    def merge(self, other: "CalibrationError") -> "CalibrationError":
        return add_states(self, other)

    def compute(self) -> float:
        return float(np.abs(self.gap_by_bin).sum() / max(self.examples, 1))
