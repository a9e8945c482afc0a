"""An ensemble of trained classifiers, which averages their probabilities."""

import copy
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from seedbed.config import setting
from seedbed.data import Batch, Example, Fetch, Record
from seedbed.errors import ConfigError, InputError, some_of
from seedbed.nn import Mode
from seedbed.scores import Scores
from seedbed.task import TaskConfig
from seedbed.task.ensemble import EnsembleTask
from seedbed.tasks.classification.config import ClassificationConfig
from seedbed.tasks.classification.outputs import as_outputs
from seedbed.tasks.classification.task import Classification
from seedbed.tasks.classification.uncertainty import UncertainConfig


class ByMember(NamedTuple):
    """The outputs of an ensemble."""

    logits: Float[Array, "members batch classes"]
    measures: dict[str, Array]
    """The mean `gp_variance` of the members that have one."""


class EnsembleConfig(UncertainConfig):
    """The task that `--with` builds from several classifiers."""

    members: tuple[ClassificationConfig, ...] = setting(
        "The classifiers, which must have the same classes.", min_length=2
    )
    temperature: float = setting(
        "Divides the logits of the averaged probabilities.", default=1.0, gt=0
    )

    @property
    def has_several_labels(self) -> bool:
        return self.members[0].has_several_labels

    def build(self) -> "Ensemble":
        return Ensemble(self)

    @classmethod
    def ensemble_of(cls, members: Sequence[tuple[str, TaskConfig]]) -> "EnsembleConfig":
        """Joins classifiers, which must have the same classes in the same order."""
        first_name = members[0][0]
        tasks = []
        for name, task in members:
            if not isinstance(task, ClassificationConfig):
                raise InputError(f"{name}: is not a classifier, but {first_name} is.")
            tasks.append(task)
            first = tasks[0]
            if difference := _difference(task, first):
                raise InputError(
                    f"{name}: has {difference} than {first_name}. Train both on the same classes."
                )
            if not task.image.decodes_like(first.image):
                raise InputError(
                    f"{name}: has another task.image.value_range or fourth_band than {first_name}. "
                    "Set them alike for both."
                )
        return cls(members=tuple(tasks))


class Ensemble(EnsembleTask[Classification]):
    """Averages the probabilities of several classifiers.

    Members that preprocess images alike read one `image`. Otherwise they read `image0`, `image1`
    and so on. The first member supplies the loss and the scores.
    """

    def __init__(self, config: EnsembleConfig) -> None:
        super().__init__([member.build() for member in config.members], config.temperature)
        self.config = config
        self.image_decoding = self._first.image_decoding
        self._shares_images = all(
            type(each) is type(self._first) and each.preprocessing() == self._first.preprocessing()
            for each in self._members
        )

    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        if training:
            raise ConfigError("An ensemble is not trained. Train each member, then use --with.")
        cached_fetch: Any = functools.cache(fetch)
        return self._merged(lambda member: member.example(cached_fetch, index, rng, training))

    def for_evaluation(self) -> "Ensemble":
        other = copy.copy(self)
        other._members = [member.for_evaluation() for member in self._members]
        return other

    def blank_example(self) -> Example:
        return self._merged(lambda member: member.blank_example())

    def fake_example(self, rng: np.random.Generator) -> Example:
        return self._merged(lambda member: member.fake_example(rng))

    def batch_of(self, number: int, batch: Batch) -> Batch:
        return batch if self._shares_images else batch | {"image": batch[f"image{number}"]}

    def forward(self, model: Any, batch: Batch, mode: Mode) -> Any:
        found = [as_outputs(each) for each in self.outputs_of_members(model, batch, mode)]
        variances = [x.measures["gp_variance"] for x in found if "gp_variance" in x.measures]
        measures = {"gp_variance": jnp.stack(variances).mean(0)} if variances else {}
        return ByMember(jnp.stack([each.logits for each in found]), measures)

    def pooled(self, outputs: Any) -> Float[Array, "batch classes"]:
        return self._first.pooled(outputs.logits)

    def predictions(self, outputs: Any, batch: Batch) -> dict[str, Array]:
        measures = outputs.measures | {"disagreement": self._first.disagreement(outputs.logits)}
        return super().predictions(outputs, batch) | measures

    def read_input(self, file: Path) -> Record:
        return self._first.read_input(file)

    def preprocessing(self) -> Scores:
        if self._shares_images:
            return self._first.preprocessing()
        return {f"image{n}": member.preprocessing() for n, member in enumerate(self._members)}

    def _merged(self, example_of: Callable[[Classification], Example]) -> Example:
        """Returns one example that has the image of every member."""
        if self._shares_images:
            return example_of(self._first)
        examples = [example_of(member) for member in self._members]
        images = {f"image{number}": example["image"] for number, example in enumerate(examples)}
        return images | {name: x for name, x in examples[0].items() if name != "image"}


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
