"""What a task's optional features are given when they need a model's results on a split."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from seedbed.data import Batch, Source
from seedbed.scores import Scores
from seedbed.task.thresholds import Threshold


class ScoredSplit(Protocol):
    """One evaluation set, together with the weights that are scored on it."""

    @property
    def name(self) -> str:
        """The name of the set, such as `validation`."""

    @property
    def source(self) -> Source:
        """The records that are scored, which a batch's `id` indexes."""

    @property
    def threshold(self) -> Threshold:
        """The threshold that the set is scored at, if the task `HasThreshold`."""

    def scores(self) -> Scores:
        """Runs the model on the set, and returns what `seedbed eval` would print."""

    def predictions(self) -> Iterator[tuple[Batch, dict[str, np.ndarray]]]:
        """Runs the model on the set, and yields each batch with the task's `predictions` for it.

        Rows where `batch["valid"]` is false are padding or unreadable, and must be left out.
        """

    def predictions_for(self, source: Source) -> Iterator[dict[str, np.ndarray]]:
        """Runs the model on other records, and yields the `predictions` of the readable ones."""


def concatenated(batches: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Joins the arrays of the same name in several batches."""
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
