"""Fits a classifier's settings to the data, and builds its task."""

import contextlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Self

import pydantic

from seedbed.config.base import Tree
from seedbed.data import Example, Source, SourceConfig
from seedbed.data.findings import Finding
from seedbed.errors import ConfigError
from seedbed.pretrained.class_names import spelt_as
from seedbed.task import Panel, ScoredSplit, Tile, WarmStart
from seedbed.task.labels import stored_classes
from seedbed.tasks.classification.classes import balanced_weights, find_classes, names_used
from seedbed.tasks.classification.inspection import labels_out_of_range
from seedbed.tasks.classification.losses import ClassificationLoss, SoftmaxCrossEntropy
from seedbed.tasks.classification.report import classifier_panels
from seedbed.tasks.classification.settings import (
    ClassificationSettings,
    class_weights_problem,
    label_indices_problem,
)
from seedbed.tasks.classification.task import Classification, MultiLabelClassification
from seedbed.tasks.classification.warm_start import ClassifierWarmStart

logger = logging.getLogger(__name__)


class ClassificationConfig(ClassificationSettings):
    """Classifies images, with one class or any number of classes per image."""

    warm_start: ClassVar[WarmStart] = ClassifierWarmStart()
    ensemble_type: ClassVar[str | None] = "seedbed.tasks.classification.ensemble:EnsembleConfig"

    def build(self) -> Classification:
        task_class = MultiLabelClassification if self.multi_label else Classification
        return task_class(self, takes_bytes=True)

    @classmethod
    def adapt(cls, tree: Tree, train: SourceConfig) -> None:
        """Switches to a loss for each class if the data has several classes per example."""
        if tree.get("multi_label") or not train.is_multi_label():
            return
        logger.info("The data has several classes per example, so task.multi_label is true.")
        tree["multi_label"] = True
        with contextlib.suppress(pydantic.ValidationError):  # Validation will report it.
            loss = ClassificationLoss.model_validate(tree.get("loss", "softmax_cross_entropy"))
            if isinstance(loss, SoftmaxCrossEntropy):
                tree["loss"] = {"type": "sigmoid_cross_entropy"}

    def for_data(self, train: Source) -> Self:
        offset = train.label_offset if self.label_offset == "stored" else self.label_offset
        max_classes = None if self.num_classes is None else self.num_classes - offset
        classes = self.classes or find_classes(train, max_classes)
        if self.label_indices:
            problem = label_indices_problem(self.label_indices, classes, offset)
            if problem:
                raise ConfigError(f"task: {problem}")
        weights = self.class_weights
        if weights == "balanced":
            weights = balanced_weights(train, classes)
        if problem := class_weights_problem(weights, classes):
            raise ConfigError(f"task: {problem}")
        outputs = self.num_classes or offset + len(classes)
        process = self.gaussian_process
        if process and process.momentum is None and not process.examples:
            process = process.replace(examples=len(train))
        return self.replace(
            classes=classes,
            num_classes=outputs,
            class_weights=weights,
            label_offset=offset,
            gaussian_process=process,
        )

    def with_labels_spelt_as(self, split: Source) -> Self:
        """Renames the classes to match the split, as data sets spell ImageNet's in many ways."""
        if split.labels is None:
            return self
        classes = spelt_as(names_used(split), self.classes or ())
        numbered = list(split.classes or ())
        if len(numbered) == len(classes) and set(numbered) != set(classes):
            classes = numbered
        return self.replace(classes=classes)

    def without_data(self, replacement: Source) -> Self:
        # ImageNet heads traditionally have one spare output.
        classes = replacement.classes or names_used(replacement)
        fits = self.label_indices or (self.num_classes, len(classes)) == (1001, 1000)
        return self.replace(
            classes=None,
            num_classes=self.num_classes if fits else None,
            gaussian_process=self.gaussian_process and self.gaussian_process.replace(examples=None),
        )

    def for_fake_data(self) -> Self:
        weighted = list(self.class_weights) if isinstance(self.class_weights, dict) else []
        count = len(self.label_indices or ()) or self.num_classes or max(10, len(weighted))
        placeholders = tuple(dict.fromkeys([*weighted, *map(str, range(count))]))[:count]
        classes = self.classes or placeholders
        return self.replace(classes=classes, num_classes=self.num_classes or len(classes))

    def report_panels(self, split: ScoredSplit) -> Iterable[Panel]:
        """Shows what the model confuses, how well it is calibrated, and its worst mistakes."""
        return classifier_panels(split, self.classes or (), self.multi_label)

    def preview_tile(self, example: Example, caption: str) -> Tile:
        """Shows an augmented image, or a few frames of a clip."""
        return Tile.of(example["image"], caption)

    def for_unlabelled_preview(self) -> Self:
        """Makes up the classes if they are not known, since the pictures do not depend on them."""
        if self.mix:
            logger.info("The contact sheet is made before task.mix, which works on whole batches.")
        return self.for_fake_data()

    def classes_by_record(self, source: Source) -> Iterable[Sequence[str]]:
        """Returns each record's labels."""
        return stored_classes(source)

    def label_findings(self, sources: Mapping[str, Source]) -> Iterable[Finding]:
        """Finds the labels that are outside the range of classes."""
        return labels_out_of_range(sources, self.classes, self.num_classes)
