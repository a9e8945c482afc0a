"""The classification task and its settings."""

import collections
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from flax import nnx
from jax import Array

from seedbed.backbones import BackboneConfig
from seedbed.backbones.resnet import ResNetConfig
from seedbed.config import Share, setting
from seedbed.data import Batch, Example, Fetch, Record, Source
from seedbed.data.images import is_image, read_image
from seedbed.data.listing import files_under
from seedbed.data.transforms import CenterCrop, Flip, ImageFormat, ImageTransform, RandomResizedCrop
from seedbed.errors import ConfigError, did_you_mean
from seedbed.metrics import Mean, Metric
from seedbed.metrics.classes import CalibrationError, ClassCounts, rank_of_label
from seedbed.nn import Mode, VarianceScaling
from seedbed.scores import Scores
from seedbed.task import Task, TaskConfig
from seedbed.tasks.classification.classes import (
    balanced_weights,
    find_classes,
    labels_of,
    refuse_unknown_labels,
)
from seedbed.tasks.classification.losses import ClassificationLoss, SoftmaxCrossEntropy
from seedbed.tasks.classification.model import Classifier

NO_LABEL = -1


class ClassificationConfig(TaskConfig):
    training_only: ClassVar[tuple[str, ...]] = (
        "augment",
        "dropout",
        "head_init",
        "backbone.init",
        "backbone.norm.momentum",
        "backbone.norm.group_size",
        "backbone.norm.unbiased_moving_variance",
        "backbone.stochastic_depth",
        "backbone.zero_init_residual",
    )
    evaluation_only: ClassVar[tuple[str, ...]] = ("eval_transforms", "top_k")

    backbone: BackboneConfig = setting("Its top level is pooled.", default=ResNetConfig(depth=18))
    dropout: Share = setting("The rate, before the head.", default=0.0)
    head_init: VarianceScaling = setting(
        "The head's initial kernel.", default=VarianceScaling(scale=1.0, fan="in")
    )
    classes: tuple[str, ...] | None = setting(
        "Class names by id. Unset: the training split's.", default=None, min_length=2
    )
    num_classes: int | None = setting(
        "The head's outputs, which may be more than the classes. Unset: one a class.",
        default=None,
        ge=2,
        le=2**24,
    )
    loss: ClassificationLoss = setting("Each example's loss.", default=SoftmaxCrossEntropy())
    class_weights: Literal["balanced"] | dict[str, pydantic.NonNegativeFloat] | None = setting(
        "Weights of the examples in the loss's mean, by class name (others have 1), or balanced.",
        default=None,
    )
    image: ImageFormat = setting("The model's input.", default=ImageFormat())
    augment: tuple[ImageTransform, ...] = setting(
        "Applied in order to training images, which are then resized if need be.",
        default=(RandomResizedCrop(), Flip()),
    )
    eval_transforms: tuple[ImageTransform, ...] = setting(
        "The same for evaluation and prediction.", default=(CenterCrop(),)
    )
    top_k: tuple[pydantic.PositiveInt, ...] = setting(
        "The ranks to score beside top-1. `predict` lists as many classes as the largest.",
        default=(5,),
    )

    def build(self) -> "Classification":
        return Classification(self)

    def for_data(self, train: Source) -> Self:
        classes = self.classes or find_classes(train, self.num_classes)
        weights = self.class_weights
        if weights == "balanced":
            weights = balanced_weights(train, classes)
        if mistake := _unknown_weighted_class(weights, classes):
            raise ConfigError(f"task: {mistake}")
        outputs = self.num_classes or len(classes)
        return self.replace(classes=classes, num_classes=outputs, class_weights=weights)

    def without_data(self, replacement: Source) -> Self:
        # ImageNet heads traditionally have one output to spare.
        fits = (self.num_classes, len(set(labels_of(replacement)))) == (1001, 1000)
        return self.replace(classes=None, num_classes=self.num_classes if fits else None)

    def for_fake_data(self) -> Self:
        weighted = list(self.class_weights) if isinstance(self.class_weights, dict) else []
        count = self.num_classes or max(10, len(weighted))
        made_up = tuple(dict.fromkeys([*weighted, *map(str, range(count))]))[:count]
        classes = self.classes or made_up
        return self.replace(classes=classes, num_classes=self.num_classes or len(classes))

    @pydantic.model_validator(mode="after")
    def _classes_agree(self) -> Self:
        if self.classes is None:
            return self
        name, count = collections.Counter(self.classes).most_common(1)[0]
        if count > 1:
            raise ValueError(f"classes lists {name!r} {count} times. List each class once.")
        if self.num_classes is not None and self.num_classes < len(self.classes):
            raise ValueError(f"num_classes is less than the {len(self.classes)} classes. Unset it.")
        if mistake := _unknown_weighted_class(self.class_weights, self.classes):
            raise ValueError(mistake)
        return self


def _unknown_weighted_class(weights: object, classes: tuple[str, ...]) -> str | None:
    unknown = sorted(weights.keys() - set(classes)) if isinstance(weights, dict) else []
    if not unknown:
        return None
    hint = did_you_mean(unknown[0], classes)
    return f"class_weights names {unknown[0]!r}, which is not a class. {hint}"


class Classification(Task):
    def __init__(self, config: ClassificationConfig) -> None:
        self.config = config
        self._ids = {name: class_id for class_id, name in enumerate(self.labels)}
        self._outputs = config.num_classes or len(self.labels)
        if not self._outputs:
            raise ConfigError("The classes are not known. Give --data PATH, or task.num_classes.")
        weights = config.class_weights if isinstance(config.class_weights, dict) else {}
        self._weights = np.ones(self._outputs, np.float32)
        self._weights[: len(self.labels)] = [weights.get(name, 1) for name in self.labels]

    @property
    def labels(self) -> tuple[str, ...]:
        return self.config.classes or ()

    def check_split(self, source: Source) -> None:
        refuse_unknown_labels(source, self.labels)

    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        record = fetch(index)
        image = record["image"]
        for transform in self.config.augment if training else self.config.eval_transforms:
            image = transform(image, self.config.image, rng)
        label = self._ids[record["label"]] if "label" in record else NO_LABEL
        return {"image": self.config.image.resize(image), "label": np.int32(label)}

    def blank_example(self) -> Example:
        image = np.zeros((*self.config.image.size, 3), np.float32)
        return {"image": image, "label": np.int32(NO_LABEL)}

    def fake_example(self, rng: np.random.Generator) -> Example:
        image = 255 * rng.random((*self.config.image.size, 3), np.float32)
        return {"image": image, "label": np.int32(rng.integers(len(self.labels)))}

    def build_model(self, rngs: nnx.Rngs) -> Classifier:
        backbone = self.config.backbone.build(3, rngs)
        return Classifier(backbone, self._outputs, self.config.dropout, self.config.head_init)

    def forward(self, model: Classifier, batch: Batch, mode: Mode) -> Array:
        return model(self.config.image.normalise(batch["image"]).astype(mode.dtype), mode)

    def loss(self, outputs: Array, batch: Batch) -> dict[str, Mean]:
        labels, counted = self._labels(batch)
        losses = self.config.loss(outputs, jax.nn.one_hot(labels, self._outputs))
        return {"classification": Mean.of(losses, counted * jnp.asarray(self._weights)[labels])}

    def metrics(self, outputs: Array, batch: Batch) -> dict[str, Metric]:
        labels, counted = self._labels(batch)
        rank, targets = rank_of_label(outputs, labels), jax.nn.one_hot(labels, self._outputs)
        log_probabilities = jax.nn.log_softmax(outputs)
        probabilities = jnp.exp(log_probabilities)
        return {
            **{f"top{k}": Mean.of(rank < k, counted) for k in (1, *self.config.top_k)},
            "nll": Mean.of(-(targets * log_probabilities).sum(1), counted),
            "brier": Mean.of(jnp.square(probabilities - targets).sum(1), counted),
            "ece": CalibrationError.of(probabilities.max(1), rank == 0, counted),
            "per_class": ClassCounts.of(outputs, labels, counted),
        }

    def scores(self, metrics: Mapping[str, Metric]) -> Scores:
        scores = super().scores(metrics)
        per_class = dict(zip(self.labels, scores.pop("per_class"), strict=False))
        present = [row for row in per_class.values() if row["examples"]]
        return scores | {
            "macro_recall": float(np.mean([row["recall"] for row in present])),
            "macro_f1": float(np.mean([row["f1"] for row in present])),
            "per_class": per_class,
        }

    def input_files(self, folder: Path) -> list[str]:
        return [file for file in files_under(folder) if is_image(file)]

    def read_input(self, file: Path) -> Record:
        return {"image": read_image(file)}

    def predictions(self, outputs: Array, batch: Batch) -> dict[str, Array]:
        return {"probabilities": jax.nn.softmax(outputs)}

    def describe(self, prediction: Mapping[str, np.ndarray]) -> Scores:
        named = prediction["probabilities"][: len(self.labels)]  # A spare output is no answer.
        best = np.argsort(-named, kind="stable")[: max((1, *self.config.top_k))].tolist()
        top: list[dict[str, Any]] = [
            {"label": self.labels[i], "class_id": i, "score": float(named[i])} for i in best
        ]
        return top[0] | {"top": top}

    def _labels(self, batch: Batch) -> tuple[Array, Array]:
        """Labels that are safe to index with, and which rows count."""
        labels = batch["label"]
        counted = batch["valid"] & (labels >= 0) & (labels < self._outputs)
        return jnp.where(counted, labels, 0), counted
