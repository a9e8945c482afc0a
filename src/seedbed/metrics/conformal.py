"""Split conformal prediction: sets of classes that hold the true one at a chosen rate.

A class is in an example's set if its probability reaches a threshold, which gives the smallest
sets on average (Sadinle et al., 2019).
"""

import math
from fractions import Fraction

import numpy as np
from jaxtyping import Float
from scipy import special

_INTERVAL = (0.025, 0.975)


def true_log_probability(
    log_probabilities: Float[np.ndarray, "examples classes"], labels: np.ndarray
) -> Float[np.ndarray, " examples"]:
    """Returns the highest threshold at which each example's set holds all of its labels.

    `labels` holds class ids, or multi-hot rows.
    """
    if labels.ndim == 2:
        return np.where(labels, log_probabilities, np.inf).min(1)
    return log_probabilities[np.arange(len(labels)), labels.astype(np.int64)]


def fewest_examples(coverage: float) -> int:
    """Returns how many examples it takes before a set can be smaller than all the classes."""
    exact = _as_written(coverage)
    return math.ceil(exact / (1 - exact))


class ConformalThreshold:
    """The threshold that the `true_log_probability` of some held-out examples gives."""

    def __init__(self, held_out: Float[np.ndarray, " examples"], coverage: float) -> None:
        self._coverage = _as_written(coverage)
        # Below the last example, only a set of all the classes is certain to cover.
        self._descending = np.append(np.sort(held_out)[::-1], -np.inf)
        self.examples = len(held_out)
        self._rank = math.ceil((self.examples + 1) * self._coverage)
        self.value = float(self._descending[self._rank - 1])
        """The least log-probability of a class in a set."""

    def without(self, own: Float[np.ndarray, " some"]) -> Float[np.ndarray, " some"]:
        """Returns, for each of the held-out values `own`, the threshold that the others give."""
        rank = math.ceil(self.examples * self._coverage)
        at_rank, next_lower = float(self._descending[rank - 1]), float(self._descending[rank])
        return np.where(own >= at_rank, next_lower, at_rank)

    def likely_coverage(self) -> tuple[float, float]:
        """Returns a 95% interval for the true coverage, which varies with the held-out sample."""
        low, high = special.betaincinv(self._rank, self.examples + 1 - self._rank, _INTERVAL)
        return float(low), float(high)


def _as_written(coverage: float) -> Fraction:
    """Avoids the rounding by which 100 * 0.55 would come to more than 55."""
    return Fraction(str(coverage))
