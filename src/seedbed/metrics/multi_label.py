"""Metrics for multi-label classification."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from seedbed.metrics.base import add_states

BINS = 200


class PrecisionRecall(NamedTuple):
    """Histograms of the predicted probabilities of each class's negatives and positives."""

    counts: Any

    @classmethod
    def of(
        cls,
        probabilities: Float[Array, "batch classes"],
        targets: Bool[Array, "batch classes"],
        counted: Bool[Array, " batch"],
    ) -> "PrecisionRecall":
        """Returns the histograms of the `counted` rows of one batch."""
        classes = probabilities.shape[1]
        bins = jnp.clip((probabilities * BINS).astype(jnp.int32), 0, BINS - 1)
        indices = (targets.astype(jnp.int32), jnp.arange(classes), bins)
        return cls(jnp.zeros((2, classes, BINS), jnp.int32).at[indices].add(counted[:, None]))

    def merge(self, other: "PrecisionRecall") -> "PrecisionRecall":
        """Returns the sum of both histograms."""
        return add_states(self, other)

    def compute(self) -> dict[str, float]:
        """Returns the average precision, pooled over classes (micro) and averaged (macro)."""
        present = self.counts[:, self.counts[1].sum(1) > 0]
        if not present.size:
            return dict.fromkeys(("micro_ap", "macro_ap"), np.nan)
        pooled = _average_precision(self.counts.sum(1))
        return {"micro_ap": float(pooled), "macro_ap": float(_average_precision(present).mean())}


def _average_precision(counts: np.ndarray) -> np.ndarray:
    negatives, positives = counts[..., ::-1]
    hits = positives.cumsum(-1)
    precision = hits / np.maximum(hits + negatives.cumsum(-1), 1)
    return (precision * positives).sum(-1) / positives.sum(-1)
