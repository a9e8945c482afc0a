"""What the ensembles of every family share."""

import abc
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from seedbed.data import Batch, Source
from seedbed.metrics import Mean, Metric
from seedbed.nn import Mode
from seedbed.scores import Scores
from seedbed.task.base import Task

Member = TypeVar("Member", bound=Task)


class Members(nnx.Module):
    """Holds the model of each member of an ensemble."""

    def __init__(self, models: list[nnx.Module]) -> None:
        self.members = nnx.List(models)


class EnsembleTask(Task, Generic[Member]):
    """Runs several trained models and pools their outputs. The first supplies the scores."""

    def __init__(self, members: Sequence[Member], temperature: float) -> None:
        self._members = list(members)
        self._temperature = temperature
        self.preprocessing_script = self._first.preprocessing_script

    @property
    def _first(self) -> Member:
        return self._members[0]

    @abc.abstractmethod
    def pooled(self, outputs: Array) -> Array:
        """Turns the members' outputs, stacked along the first axis, into those of one model."""

    def batch_of(self, number: int, batch: Batch) -> Batch:
        """Returns the batch as one member reads it."""
        return batch

    @property
    def labels(self) -> tuple[str, ...]:
        return self._first.labels

    def check_split(self, source: Source) -> None:
        self._first.check_split(source)

    def build_model(self, rngs: nnx.Rngs) -> Members:
        return Members([member.build_model(rngs) for member in self._members])

    def lookups(self, batch: Batch) -> dict[str, Array]:
        return {
            f"members/{number}/{path}": rows
            for number, member in enumerate(self._members)
            for path, rows in member.lookups(self.batch_of(number, batch)).items()
        }

    def forward(self, model: Any, batch: Batch, mode: Mode) -> Array:
        return jnp.stack(self.outputs_of_members(model, batch, mode))

    def outputs_of_members(self, model: Any, batch: Batch, mode: Mode) -> list[Any]:
        """Runs each member on its own form of the batch."""
        return [
            member.forward(model.members[number], self.batch_of(number, batch), mode)
            for number, member in enumerate(self._members)
        ]

    def loss(self, outputs: Array, batch: Batch) -> dict[str, Mean]:
        return self._first.loss(self.pooled(outputs) / self._temperature, batch)

    def metrics(self, outputs: Array, batch: Batch) -> dict[str, Metric]:
        return self._first.metrics(self.pooled(outputs) / self._temperature, batch)

    def predictions(self, outputs: Array, batch: Batch) -> dict[str, Array]:
        return self._first.predictions(self.pooled(outputs) / self._temperature, batch)

    def scores(self, metrics: Mapping[str, Metric]) -> Scores:
        return self._first.scores(metrics)

    def input_files(self, folder: Path) -> list[str]:
        return self._first.input_files(folder)

    def examples_in(self, values: Any) -> Source:
        return self._first.examples_in(values)

    def example_inputs(self) -> Sequence[Any]:
        return self._first.example_inputs()

    def refusals(self, batch: Batch) -> dict[str, Array]:
        refused: dict[str, Array] = {}
        for number, member in enumerate(self._members):
            for reason, rows in member.refusals(self.batch_of(number, batch)).items():
                refused[reason] = rows | refused.get(reason, False)
        return refused

    def describe(self, prediction: Mapping[str, np.ndarray]) -> Scores:
        return self._first.describe(prediction)


def mean_of_softmaxes(logits: Array) -> Array:
    """Returns logits whose softmax is the mean of those along the first axis."""
    return _log_mean(jax.nn.log_softmax(logits))


def mean_of_sigmoids(logits: Array) -> Array:
    """Returns logits whose sigmoids are the mean of those along the first axis."""
    return _log_mean(jax.nn.log_sigmoid(logits)) - _log_mean(jax.nn.log_sigmoid(-logits))


def _log_mean(log_probabilities: Array) -> Array:
    return jax.nn.logsumexp(log_probabilities, 0) - math.log(len(log_probabilities))
