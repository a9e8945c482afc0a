"""Metrics for single-label classification."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Shaped

from seedbed.metrics.base import add_states

CALIBRATION_BINS = 15


def rank_of_label(
    logits: Float[Array, "batch classes"], labels: Int[Array, " batch"]
) -> Int[Array, " batch"]:
    """Returns the rank of each label's logit, where 0 is the highest.

    Ties go to the lower class id, as in argmax. A NaN logit never gives rank 0.
    """
    own = jnp.take_along_axis(logits, labels[:, None], axis=1)
    lower_id = jnp.arange(logits.shape[1]) < labels[:, None]
    return (~(logits <= own) | ((logits == own) & lower_id)).sum(1)


class ClassCounts(NamedTuple):
    """Counts, for each class, its true examples, its predictions and the correct ones."""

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
        """Returns the counts over the `counted` rows of one batch."""

        def count(ids: Array, where: Array) -> Array:
            return jnp.bincount(ids, where.astype(jnp.int32), length=logits.shape[1])

        predictions = logits.argmax(1)
        hits = counted & (predictions == labels)
        return cls(count(labels, counted), count(predictions, counted), count(labels, hits))

    def merge(self, other: "ClassCounts") -> "ClassCounts":
        """Returns the sum of both counts."""
        return add_states(self, other)

    def compute(self) -> list[dict[str, float | int | None]]:
        """Returns each class's size, precision, recall and F1. An undefined score is None."""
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
    """The expected calibration error (ECE) over a whole set.

    Examples are grouped by top-class confidence into equal bins that are closed on the left.
    """

    gap_by_bin: Any
    examples: Any

    @classmethod
    def of(
        cls,
        confidence: Float[Array, " batch"],
        correct: Bool[Array, " batch"],
        counted: Shaped[Array, " batch"],
    ) -> "CalibrationError":
        """Returns the state for one batch. `counted` is a mask of its rows, or their weights."""
        bins = jnp.digitize(confidence, jnp.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1])
        gaps = jnp.where(counted > 0, (confidence - correct) * counted, 0)
        return cls(jnp.bincount(bins, gaps, length=CALIBRATION_BINS), counted.sum())

    def merge(self, other: "CalibrationError") -> "CalibrationError":
        """Returns the state that covers the examples of both."""
        return add_states(self, other)

    def compute(self) -> float:
        """Returns the ECE, or 0 if there are no examples."""
        return float(np.abs(self.gap_by_bin).sum() / (self.examples or 1))
