"""The optional protocol of a task whose probabilities can be calibrated."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from seedbed.errors import DataError, RunError
from seedbed.metrics.uncertainty import TEMPERATURES, best_temperature
from seedbed.scores import Scores
from seedbed.task.evaluation import ScoredSplit

logger = logging.getLogger(__name__)


@runtime_checkable
class HasUncertainty(Protocol):
    """A `TaskConfig` that takes `--temperature`, `--calibrate` and `--ood`."""

    @property
    def temperature(self) -> float:
        """The setting that the logits are divided by."""

    def fit_temperature(self, split: ScoredSplit) -> float:
        """Returns the temperature that gives the lowest negative log-likelihood on the split."""

    def ood_scores(
        self,
        splits: Sequence[ScoredSplit],
        others: Mapping[str, Iterable[Mapping[str, np.ndarray]]],
    ) -> list[Scores]:
        """Scores how well each split is told apart from inputs of other distributions.

        `others` holds the task's `predictions` for each such input, by the name of its folder.
        """


@runtime_checkable
class HasClassProbabilities(Protocol):
    """A `TaskConfig` that takes `--coverage` and `--soft-labels`.

    Its batches have a `label`, which is a class id or a multi-hot row.
    """

    def class_names(self) -> Sequence[str]:
        """Returns the name of each class, by id."""

    def class_log_probabilities(self, predictions: Mapping[str, np.ndarray]) -> np.ndarray:
        """Returns a column for each class, and then any spare outputs, given `predictions`."""


def fitted_temperature(
    split: str, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Returns what to divide a split's logits by. `labels` are class ids, or multi-hot rows."""
    if not np.isfinite(logits).all():
        raise RunError(
            "The logits are not finite, so no temperature fits. Try eval.precision=float32."
        )
    has_mistakes = labels.ndim == 2 or (logits.argmax(1) != labels).any()
    if not has_mistakes:
        raise DataError(
            f"The model is right on all {len(labels):,} examples of {split}, so the best "
            "temperature would be 0. Calibrate on more examples, or on harder ones."
        )
    factor = best_temperature(logits, labels, weights)
    if any(math.isclose(factor, bound, rel_tol=0.01) for bound in TEMPERATURES):
        logger.warning("The temperature is at its bound. Check the labels of %s.", split)
    return factor
