"""The ROC curve of a binary classifier, and its area over a whole evaluation set."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float


class RocCurve(NamedTuple):
    """A classifier's operating points: one for each distinct score, from the highest down.

    At each point, the examples with at least that score are predicted positive. The origin is not
    included. The rates need at least one positive and one negative example.
    """

    true_positives: np.ndarray
    false_positives: np.ndarray

    @classmethod
    def of(cls, positives: np.ndarray, negatives: np.ndarray) -> "RocCurve":
        """Builds the curve from the scores of the positive examples and of the negative ones."""
        thresholds = np.union1d(positives, negatives)

        def count_at_least(scores: np.ndarray) -> np.ndarray:
            return len(scores) - np.sort(scores).searchsorted(thresholds)

        return cls(count_at_least(positives)[::-1], count_at_least(negatives)[::-1])

    @property
    def false_positive_rate(self) -> np.ndarray:
        """The fraction of the negatives that are predicted positive, at each point."""
        return self.false_positives / self.false_positives[-1]

    @property
    def recall(self) -> np.ndarray:
        """The true positive rate at each point."""
        return self.true_positives / self.true_positives[-1]

    @property
    def precision(self) -> np.ndarray:
        """The fraction of the predicted positives that are correct, at each point."""
        return self.true_positives / (self.true_positives + self.false_positives)

    def auc(self) -> float:
        """Returns the probability that a positive outscores a negative. A tie counts as half."""
        # The trapezoid rule is applied to the counts, so only the last division rounds.
        widths = np.diff(self.false_positives, prepend=0)
        twice_the_heights = 2 * self.true_positives - np.diff(self.true_positives, prepend=0)
        pairs = int(self.true_positives[-1]) * int(self.false_positives[-1])
        return int(widths @ twice_the_heights) / (2 * pairs)

    def average_precision(self) -> float:
        """Returns the mean of the precisions, each weighted by its increase in recall."""
        return float(np.diff(self.recall, prepend=0) @ self.precision)


class Roc(NamedTuple):
    """The AUC as a mergeable metric. It keeps every example's score, in four bytes once merged."""

    positives: tuple[Any, ...]
    negatives: tuple[Any, ...]

    @classmethod
    def of(
        cls,
        scores: Float[Array, " batch"],
        labels: Bool[Array, " batch"],
        counted: Bool[Array, " batch"],
    ) -> "Roc":
        """Returns the state for one batch, of which only the `counted` rows are scored."""
        # NaN marks the rows that do not count, so a score that is NaN gets the worst possible rank.
        positives = jnp.where(jnp.isnan(scores), -jnp.inf, scores)
        negatives = jnp.where(jnp.isnan(scores), jnp.inf, scores)
        return cls(
            (jnp.where(counted & labels, positives, jnp.nan),),
            (jnp.where(counted & ~labels, negatives, jnp.nan),),
        )

    def merge(self, other: "Roc") -> "Roc":
        """Returns the state that holds the examples of both."""
        return Roc(
            (*self.positives, _counted_scores(other.positives)),
            (*self.negatives, _counted_scores(other.negatives)),
        )

    def compute(self) -> float:
        """Returns the area under the ROC curve, or NaN if all the labels are the same."""
        positives = _counted_scores(self.positives)
        negatives = _counted_scores(self.negatives)
        if not (len(positives) and len(negatives)):
            return np.nan
        return RocCurve.of(positives, negatives).auc()


def between_thresholds(probabilities: Float[Array, " batch"], count: int) -> Float[Array, " batch"]:
    """Rounds probabilities to scores whose exact AUC equals Keras's AUC with `count` thresholds.

    This works because Keras's trapezoids count a tie as half, as the exact AUC does.
    """
    thresholds = np.float32(np.arange(1, count - 1) / (count - 1))
    return (probabilities[:, None] > thresholds).sum(1).astype(jnp.float32)


def _counted_scores(parts: tuple[Any, ...]) -> np.ndarray:
    scores = np.concatenate(parts, dtype=np.float32)
    return scores[~np.isnan(scores)]
