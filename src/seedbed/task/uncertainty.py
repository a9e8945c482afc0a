"""The optional protocol of a task whose probabilities can be calibrated."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from seedbed.scores import Scores
from seedbed.task.evaluation import ScoredSplit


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
