"""Temperature scaling and class probabilities for a model of tables."""

import abc
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from seedbed.errors import InputError
from seedbed.scores import Scores
from seedbed.task import ScoredSplit, TaskConfig
from seedbed.task.evaluation import concatenated
from seedbed.task.uncertainty import fitted_temperature
from seedbed.tasks.ranking.objectives import Objective, Probabilistic
from seedbed.tasks.ranking.settings import NO_TEMPERATURE


class CalibratedConfig(TaskConfig):
    """Implements `HasUncertainty` and `HasClassProbabilities`.

    A subclass declares the `temperature` setting.
    """

    @abc.abstractmethod
    def objective(self) -> Objective:
        """Returns what the task's predictions mean."""

    def fit_temperature(self, split: ScoredSplit) -> float:
        """Returns the temperature that gives the lowest log loss on the split."""
        objective = self.objective()
        if not isinstance(objective, Probabilistic):
            raise InputError(f"--calibrate: {NO_TEMPERATURE}")
        rows, predictions = scored_rows(split)
        logits = objective.log_probabilities(predictions)
        labels = rows["label"].astype(np.int64)
        factor = fitted_temperature(split.name, logits, labels, rows.get("weight"))
        return dict(self)["temperature"] * factor

    def ood_scores(
        self,
        splits: Sequence[ScoredSplit],
        others: Mapping[str, Iterable[Mapping[str, np.ndarray]]],
    ) -> list[Scores]:
        """Refuses `--ood`, which takes folders of images."""
        raise InputError("--ood is for images. For a table, `eval` reports the unseen values.")

    def class_names(self) -> Sequence[str]:
        """Returns the label's values. A label of 0 and 1, or of true and false, has no names."""
        self._probabilistic()
        return self.build().labels or ("0", "1")

    def class_log_probabilities(self, predictions: Mapping[str, np.ndarray]) -> np.ndarray:
        """Returns a column for each of the label's values."""
        return self._probabilistic().log_probabilities(predictions)

    def _probabilistic(self) -> Probabilistic:
        objective = self.objective()
        if not isinstance(objective, Probabilistic):
            raise InputError("This model predicts a number, so it has no sets of labels.")
        return objective


def scored_rows(split: ScoredSplit) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Runs the model on a split, and returns its labels and any weights, and the predictions."""
    targets: list[dict[str, np.ndarray]] = []
    predictions = []
    for batch, found in split.predictions():
        valid = batch["valid"]
        targets.append({name: batch[name][valid] for name in ("label", "weight") if name in batch})
        predictions.append({name: x[valid] for name, x in found.items()})
    return concatenated(targets), concatenated(predictions)
