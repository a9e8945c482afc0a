"""Fits a classifier's settings to the data, and builds its task."""

from typing import ClassVar, Self

from seedbed.checkpoints.hub.labels import spelt_as
from seedbed.data import Source
from seedbed.errors import ConfigError
from seedbed.task import WarmStart
from seedbed.tasks.classification.classes import balanced_weights, find_classes, names_used
from seedbed.tasks.classification.settings import (
    ClassificationSettings,
    class_weights_problem,
    label_indices_problem,
)
from seedbed.tasks.classification.task import Classification, MultiLabelClassification
from seedbed.tasks.classification.warm_start import ClassifierWarmStart


class ClassificationConfig(ClassificationSettings):
    """Classifies images, with one class or any number of classes per image."""

    warm_start: ClassVar[WarmStart] = ClassifierWarmStart()
    ensemble_type: ClassVar[str | None] = "seedbed.tasks.classification.ensemble:EnsembleConfig"

    def build(self) -> Classification:
        return (MultiLabelClassification if self.multi_label else Classification)(self)

    def for_data(self, train: Source) -> Self:
        offset = train.label_offset if self.label_offset == "stored" else self.label_offset
        classes = self.classes or find_classes(
            train, self.num_classes and self.num_classes - offset
        )
        if self.label_indices and (
            mistake := label_indices_problem(self.label_indices, classes, offset)
        ):
            raise ConfigError(f"task: {mistake}")
        weights = self.class_weights
        if weights == "balanced":
            weights = balanced_weights(train, classes)
        if mistake := class_weights_problem(weights, classes):
            raise ConfigError(f"task: {mistake}")
        outputs = self.num_classes or offset + len(classes)
        return self.replace(
            classes=classes, num_classes=outputs, class_weights=weights, label_offset=offset
        )

    def with_labels_spelt_as(self, split: Source) -> Self:
        """Data sets spell ImageNet's classes in many ways."""
        if split.labels is None:
            return self
        classes = spelt_as(names_used(split), self.classes or ())
        numbered = list(split.classes or ())
        if len(numbered) == len(classes) and set(numbered) != set(classes):
            classes = numbered
        return self.replace(classes=classes)

    def without_data(self, replacement: Source) -> Self:
        # ImageNet heads traditionally have one output to spare.
        classes = replacement.classes or names_used(replacement)
        fits = self.label_indices or (self.num_classes, len(classes)) == (1001, 1000)
        return self.replace(classes=None, num_classes=self.num_classes if fits else None)

    def for_fake_data(self) -> Self:
        weighted = list(self.class_weights) if isinstance(self.class_weights, dict) else []
        count = len(self.label_indices or ()) or self.num_classes or max(10, len(weighted))
        made_up = tuple(dict.fromkeys([*weighted, *map(str, range(count))]))[:count]
        classes = self.classes or made_up
        return self.replace(classes=classes, num_classes=self.num_classes or len(classes))
