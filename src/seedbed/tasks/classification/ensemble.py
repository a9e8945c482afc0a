"""An ensemble of trained classifiers, which averages their probabilities."""

import copy
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.config import setting
from seedbed.data import Batch, Example, Fetch, Record, Source
from seedbed.errors import ConfigError, InputError, some_of
from seedbed.metrics import Mean, Metric
from seedbed.nn import Mode
from seedbed.scores import Scores
from seedbed.task import Task, TaskConfig
from seedbed.tasks.classification.config import ClassificationConfig
from seedbed.tasks.classification.uncertainty import UncertainConfig

ByMember = Float[Array, "members batch classes"]


class EnsembleConfig(UncertainConfig):
    """The task that `--with` builds from several classifiers."""

    members: tuple[ClassificationConfig, ...] = setting(
        "The classifiers, which must have the same classes.", min_length=2
    )
    temperature: float = setting(
        "Divides the logits of the averaged probabilities.", default=1.0, gt=0
    )

    def build(self) -> "Ensemble":
        return Ensemble(self)

    @classmethod
    def ensemble_of(cls, members: Sequence[tuple[str, TaskConfig]]) -> "EnsembleConfig":
        """Joins classifiers, which must have the same classes in the same order."""
        first_name, first = members[0]
        tasks = []
        for name, task in members:
            if not (
                isinstance(task, ClassificationConfig) and isinstance(first, ClassificationConfig)
            ):
                raise InputError(f"{name}: is no classifier, and only those form an ensemble.")
            if difference := _difference(task, first):
                raise InputError(
                    f"{name}: has {difference} than {first_name}. Train both on the same classes."
                )
            if not task.image.decodes_like(first.image):
                raise InputError(
                    f"{name}: has another task.image.value_range or fourth_band than {first_name}. "
                    "Set them alike for both."
                )
            tasks.append(task)
        return cls(members=tuple(tasks))


class Members(nnx.Module):
    """Holds the model of each classifier in an ensemble."""

    def __init__(self, models: list[nnx.Module]) -> None:
        self.members = nnx.List(models)


class Ensemble(Task):
    """Averages the probabilities of several classifiers.

    Each member preprocesses images in its own way. The first member supplies the loss and the
    scores.
    """

    def __init__(self, config: EnsembleConfig) -> None:
        self.config = config
        self._members = [member.build() for member in config.members]
        self._first = self._members[0]
        self.image_decoding = self._first.image_decoding

    @property
    def labels(self) -> tuple[str, ...]:
        return self._first.labels

    def check_split(self, source: Source) -> None:
        self._first.check_split(source)

    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        if training:
            raise ConfigError("An ensemble is not trained. Train each member, then use --with.")
        cached_fetch: Any = functools.cache(fetch)
        return _merged(
            [member.example(cached_fetch, index, rng, training) for member in self._members]
        )

    def for_evaluation(self) -> "Ensemble":
        other = copy.copy(self)
        other._members = [member.for_evaluation() for member in self._members]
        return other

    def blank_example(self) -> Example:
        return _merged([member.blank_example() for member in self._members])

    def fake_example(self, rng: np.random.Generator) -> Example:
        return _merged([member.fake_example(rng) for member in self._members])

    def build_model(self, rngs: nnx.Rngs) -> Members:
        return Members([member.build_model(rngs) for member in self._members])

    def forward(self, model: Any, batch: Batch, mode: Mode) -> ByMember:
        logits = [
            member.forward(model.members[number], batch | {"image": batch[f"image{number}"]}, mode)
            for number, member in enumerate(self._members)
        ]
        return jnp.stack(logits)

    def loss(self, outputs: ByMember, batch: Batch) -> dict[str, Mean]:
        return self._first.loss(self._pooled(outputs) / self.config.temperature, batch)

    def metrics(self, outputs: ByMember, batch: Batch) -> dict[str, Metric]:
        return self._first.metrics(self._pooled(outputs) / self.config.temperature, batch)

    def predictions(self, outputs: ByMember, batch: Batch) -> dict[str, Array]:
        pooled = self._pooled(outputs)
        uncertainty = self._first.uncertainty
        disagreement = uncertainty(pooled) - jax.vmap(uncertainty)(outputs).mean(0)
        predictions = self._first.predictions(pooled / self.config.temperature, batch)
        return predictions | {"disagreement": jnp.maximum(disagreement, 0)}

    def scores(self, metrics: Mapping[str, Metric]) -> Scores:
        return self._first.scores(metrics)

    def input_files(self, folder: Path) -> list[str]:
        return self._first.input_files(folder)

    def read_input(self, file: Path) -> Record:
        return self._first.read_input(file)

    def examples_in(self, values: Any) -> Source:
        return self._first.examples_in(values)

    def preprocessing(self) -> Scores:
        return {f"image{n}": member.preprocessing() for n, member in enumerate(self._members)}

    def describe(self, prediction: Mapping[str, np.ndarray]) -> Scores:
        return self._first.describe(prediction)

    def _pooled(self, logits: ByMember) -> Float[Array, "batch classes"]:
        return self._first.pooled(logits)


def _difference(task: ClassificationConfig, first: ClassificationConfig) -> str | None:
    """Describes how a task's classes differ from the first task's, or returns None."""
    labels, first_labels = task.build().labels, first.build().labels
    if unshared := sorted(set(labels) ^ set(first_labels)):
        return f"other classes ({some_of(unshared)})"
    if labels != first_labels:
        return "a different order of classes"
    if (task.outputs, task.multi_label) != (first.outputs, first.multi_label):
        return "a different task.num_classes or task.multi_label"
    return None


def _merged(examples: list[Example]) -> Example:
    """Merges the members' examples into one that has an image per member."""
    images = {f"image{number}": example["image"] for number, example in enumerate(examples)}
    return images | {"label": examples[0]["label"]}
