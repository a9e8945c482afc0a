"""Temperature scaling for a model of tables."""

import abc
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from seedbed.errors import InputError
from seedbed.scores import Scores
from seedbed.task import ScoredSplit, TaskConfig
from seedbed.task.uncertainty import fitted_temperature
from seedbed.tasks.ranking.objectives import Chances, Objective
from seedbed.tasks.ranking.settings import NO_TEMPERATURE


class CalibratedConfig(TaskConfig):
    """Implements `HasUncertainty`. A subclass declares the `temperature` setting."""

    @abc.abstractmethod
    def objective(self) -> Objective:
        """Returns what the task's predictions mean."""

    def fit_temperature(self, split: ScoredSplit) -> float:
        """Returns the temperature that gives the lowest log loss on the split."""
        objective = self.objective()
        if not isinstance(objective, Chances):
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


def scored_rows(split: ScoredSplit) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Runs the model on a split, and returns its labels and any weights, and the predictions."""
    targets: list[dict[str, np.ndarray]] = []
    predictions = []
    for batch, found in split.predictions():
        valid = batch["valid"]
        targets.append({name: batch[name][valid] for name in ("label", "weight") if name in batch})
        predictions.append({name: x[valid] for name, x in found.items()})
    return joined(targets), joined(predictions)


def joined(parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Concatenates batches."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
