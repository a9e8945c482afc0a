"""The area under the ROC curve, over a whole evaluation set."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float


class Roc(NamedTuple):
    """Every example's score, by its label. Once merged, each takes four bytes."""

    positives: tuple[Any, ...]
    negatives: tuple[Any, ...]

    @classmethod
    def of(
        cls,
        scores: Float[Array, " batch"],
        labels: Bool[Array, " batch"],
        counted: Bool[Array, " batch"],
    ) -> "Roc":
        # NaN marks the rows that do not count, so a score that is NaN ranks as wrongly as it can.
        positives = jnp.where(jnp.isnan(scores), -jnp.inf, scores)
        negatives = jnp.where(jnp.isnan(scores), jnp.inf, scores)
        return cls(
            (jnp.where(counted & labels, positives, jnp.nan),),
            (jnp.where(counted & ~labels, negatives, jnp.nan),),
        )

    def merge(self, other: "Roc") -> "Roc":
        return Roc(*((*ours, _joined(theirs)) for ours, theirs in zip(self, other, strict=True)))

    def compute(self) -> float:
        """The chance that a positive outscores a negative, a tie being half. NaN for one class."""
        positives, negatives = (np.sort(_joined(parts)) for parts in self)
        if not (len(positives) and len(negatives)):
            return np.nan
        beaten = sum(int(negatives.searchsorted(positives, x).sum()) for x in ("left", "right"))
        return beaten / (2 * len(positives) * len(negatives))


def between_thresholds(probabilities: Float[Array, " batch"], count: int) -> Float[Array, " batch"]:
    """Scores whose exact AUC is Keras's with `count` thresholds, whose trapezoids halve ties."""
    thresholds = np.float32(np.arange(1, count - 1) / (count - 1))
    return (probabilities[:, None] > thresholds).sum(1).astype(jnp.float32)


def _joined(parts: tuple[Any, ...]) -> np.ndarray:
    scores = np.concatenate(parts, dtype=np.float32)
    return scores[~np.isnan(scores)]
