"""Scores of the order within groups of rows, such as the results of one query.

Rows with equal scores count as the mean over all their orders, so the file's order plays no part.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special


class ScoredRows(NamedTuple):
    """Each row's score, label, weight and group, as a mergeable metric of 16 bytes a row."""

    parts: tuple[tuple[Any, Any, Any, Any], ...]

    @classmethod
    def of(cls, scores: Array, labels: Array, weights: Array, groups: Array) -> "ScoredRows":
        """Returns the state for one batch. A row of weight 0 or of group 0 is left out."""
        return cls(((scores, labels, weights.astype(jnp.float32), groups),))

    def merge(self, other: "ScoredRows") -> "ScoredRows":
        """Returns the state that holds the rows of both."""
        return ScoredRows((*self.parts, other._counted()))

    def compute(self) -> "Rankings":
        """Returns the rows in the order of their scores, within each group."""
        return Rankings(*self._counted())

    def _counted(self) -> tuple[Any, Any, Any, Any]:
        scores, labels, weights, groups = map(np.concatenate, zip(*self.parts, strict=True))
        kept = (weights > 0) & (groups != 0)
        return (
            scores[kept].astype(np.float32),
            labels[kept].astype(np.float32),
            weights[kept].astype(np.float32),
            groups[kept].astype(np.uint32),
        )


class Rankings:
    """Groups of rows, each from its highest score down.

    A row's gain is its label, or 0 if that is negative. The relevant rows of a group are those with
    its highest gain, if that is above 0. Each score is a mean over the groups that define it, in
    which a group has the mean weight of its rows.
    """

    def __init__(
        self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, groups: np.ndarray
    ) -> None:
        scores = np.where(np.isnan(scores), -np.inf, scores)
        order = np.lexsort((-scores, groups))
        self._gains = np.maximum(labels[order], 0).astype(np.float64)
        self._weights = weights[order].astype(np.float64)
        starts_group = _changes(groups[order])
        starts_tie = starts_group | _changes(scores[order])
        self._group = starts_group.cumsum() - 1
        self._tie = starts_tie.cumsum() - 1
        self._group_starts = np.flatnonzero(starts_group)
        self._tie_starts = np.flatnonzero(starts_tie)
        self._rank = np.arange(len(order)) - self._group_starts[self._group]
        highest = np.maximum.reduceat(self._gains, self._group_starts)
        self._is_relevant = (self._gains == highest[self._group]) & (self._gains > 0)

    @property
    def groups(self) -> int:
        """The number of groups that have a relevant row."""
        return int(np.count_nonzero(self._by_group(self._is_relevant)))

    def ndcg(self, cutoff: int | None = None) -> float:
        """Returns the normalised discounted cumulative gain of the first `cutoff` rows."""
        discounts = (self._rank < (cutoff or math.inf)) / np.log2(self._rank + 2)
        tied_gains = self._in_tie(self._gains) / self._in_tie(np.ones(len(discounts)))
        best_first = self._gains[np.lexsort((-self._gains, self._group))]
        return self._mean(
            self._by_group(tied_gains * discounts), self._by_group(best_first * discounts)
        )

    def mrr(self) -> float:
        """Returns the mean reciprocal rank of the first relevant row."""
        before = self._is_relevant.cumsum() - self._is_relevant
        first_of_tie = self._tie_starts[self._tie]
        is_first_tie = before[first_of_tie] == before[self._group_starts[self._group]]
        size, relevant = self._in_tie(np.ones(len(before))), self._in_tie(self._is_relevant)
        behind = size - 1 - (np.arange(len(before)) - first_of_tie)
        rows = is_first_tie & (relevant > 0) & (behind >= relevant - 1)
        # A place is the first relevant one if all the tie's other relevant rows are behind it.
        chances = np.zeros(len(before))
        chances[rows] = np.exp(
            _log_choose(behind[rows], relevant[rows] - 1) - _log_choose(size[rows], relevant[rows])
        )
        has_relevant = self._by_group(self._is_relevant) > 0
        return self._mean(self._by_group(chances / (self._rank + 1)), has_relevant)

    def auc(self) -> float:
        """Returns the chance that a relevant row outscores another row of its group."""
        positive = self._weights * self._is_relevant
        negative = self._weights - positive
        before = negative.cumsum() - negative
        ahead = before[self._tie_starts[self._tie]] - before[self._group_starts[self._group]]
        negatives = self._by_group(negative)
        beaten = negatives[self._group] - ahead - self._in_tie(negative) / 2
        return self._mean(self._by_group(positive * beaten), self._by_group(positive) * negatives)

    def _by_group(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._group, values)

    def _in_tie(self, values: np.ndarray) -> np.ndarray:
        """Returns, for each row, the sum over the rows of its group that have the same score."""
        return np.bincount(self._tie, values)[self._tie]

    def _mean(self, achieved: np.ndarray, possible: np.ndarray) -> float:
        is_defined = possible > 0
        if not is_defined.any():
            return math.nan
        weights = self._by_group(self._weights) / np.bincount(self._group)
        shares = achieved[is_defined] / possible[is_defined]
        return float(np.average(shares, weights=weights[is_defined]))


def _changes(values: np.ndarray) -> np.ndarray:
    """Returns a mask of the values that differ from the one before, which includes the first."""
    changes = np.ones(len(values), bool)
    changes[1:] = values[1:] != values[:-1]
    return changes


def _log_choose(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
