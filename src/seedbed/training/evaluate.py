"""Scores weights on one evaluation set."""

from typing import Any

import jax
import numpy as np

from seedbed.data.loader import Loader
from seedbed.data.source import Subset
from seedbed.data.splits import Splits
from seedbed.data.unreadable import UnreadableRecords
from seedbed.scores import Scores
from seedbed.seeding import generator, key_data
from seedbed.training.experiment import Experiment
from seedbed.training.state import TrainState
from seedbed.training.step import Learner


class Evaluator:
    """Opens and checks its split when it is made, so that a fault shows before training starts."""

    def __init__(self, name: str, experiment: Experiment, splits: Splits, learner: Learner) -> None:
        settings, data = experiment.eval_set(name), experiment.data
        self.name, self.every = name, settings.every
        self.source = splits[settings.split]
        learner.task.check_split(self.source)
        if settings.max_examples and settings.max_examples < len(self.source):
            # Not the first ones, since class folders come sorted by class.
            sample = generator(0, "sample").permutation(len(self.source))[: settings.max_examples]
            self.source = Subset(self.source, np.sort(sample))
        batch_size = min(settings.batch_size, len(self.source))
        self._learner, self._key = learner, key_data(experiment.seed, "evaluation")
        self._loader = Loader(self.source, learner.task, experiment.seed, batch_size, data.workers)
        self._unreadable = UnreadableRecords(self.source, data.max_unreadable, "left out")

    def __call__(self, state: TrainState) -> Scores:
        totals, examples, unreadable = None, 0, 0
        with self._loader.evaluation() as batches:
            for batch, causes in batches:
                self._unreadable.add(causes)
                found = self._learner.eval_step(state.params, state.buffers, batch, self._key)
                found = jax.tree.map(_widen, found)
                totals = found if totals is None else tuple(map(_merge, totals, found))
                examples += int(batch["valid"].sum())
                unreadable += len(causes)
        assert totals is not None
        terms, metrics = totals
        return {
            "split": self.name,
            "examples": examples,
            "unreadable": unreadable,
            "loss": float(sum(term.compute() for term in terms.values())),
            **self._learner.task.scores(metrics),
        }


def _merge(totals: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    return {name: total.merge(more[name]) for name, total in totals.items()}


def _widen(array: jax.Array) -> np.ndarray:
    """float32 stops counting at 2**24."""
    return np.asarray(array).astype(np.int64 if array.dtype.kind in "iub" else np.float64)
