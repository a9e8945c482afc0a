"""Measures how accurate a classifier is if it abstains on its least confident examples."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

COVERAGES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0)


class Coverage(NamedTuple):
    """Accuracy as a function of coverage, the fraction of examples that are answered.

    It keeps three numbers per example, since bins cannot order a confident model's predictions.
    """

    batches: tuple[Any, ...]

    @classmethod
    def of(
        cls,
        confidence: Float[Array, " batch"],
        correct: Bool[Array, " batch"],
        counted: Bool[Array, " batch"],
    ) -> "Coverage":
        """Returns the state for one batch, of which only the `counted` rows are scored."""
        return cls((jnp.stack([confidence, correct, counted]),))

    def merge(self, other: "Coverage") -> "Coverage":
        """Returns the state that holds the examples of both."""
        return Coverage(self.batches + other.batches)

    def compute(self) -> dict[str, Any]:
        """Returns the accuracy at several coverages, and the mean error over all (AURC)."""
        columns = np.concatenate(self.batches, 1)
        confidence, correct, _ = columns[:, columns[2] > 0]
        if not len(correct):
            return {"aurc": np.nan, "accuracy_at_coverage": {}}
        # Examples of equal confidence share their hits, so that their order cannot matter.
        _, group, sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
        hits = np.repeat(np.bincount(group, correct) / sizes, sizes)
        accuracy = hits.cumsum() / np.arange(1, len(hits) + 1)
        kept = {str(share): max(round(share * len(hits)), 1) for share in COVERAGES}
        return {
            "aurc": float(1 - accuracy.mean()),
            "accuracy_at_coverage": {share: float(accuracy[n - 1]) for share, n in kept.items()},
        }
