"""The classification tasks, for one class per image and for any number of classes."""

import copy
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.scipy.special import entr
from jaxtyping import Float

from seedbed.data import Batch, Example, Fetch, Record, Source
from seedbed.data.images import is_image, read_image
from seedbed.data.in_memory import images_in
from seedbed.data.listing import files_under
from seedbed.data.pixel_ops import rounded
from seedbed.data.transforms import CenterCrop, ResizeAndCrop, levels_after
from seedbed.errors import ConfigError, DataError
from seedbed.metrics import Mean, Metric
from seedbed.metrics.classes import CalibrationError, ClassCounts, rank_of_label
from seedbed.metrics.multi_label import PrecisionRecall
from seedbed.metrics.selective import Coverage
from seedbed.nn import Mode
from seedbed.scores import Scores
from seedbed.task import Task, exported_images
from seedbed.task.ensemble import mean_of_sigmoids, mean_of_softmaxes
from seedbed.task.labels import names_in
from seedbed.task.standalone import images as image_script
from seedbed.tasks.classification.classes import (
    refuse_several_labels,
    refuse_unknown_labels,
)
from seedbed.tasks.classification.head import HeadOnly
from seedbed.tasks.classification.model import Classifier, Passes, Valid
from seedbed.tasks.classification.outputs import Outputs, as_outputs
from seedbed.tasks.classification.settings import ClassificationSettings

NO_LABEL = -1
_UNCERTAINTIES = ("uncertainty", "disagreement", "gp_variance")


class Classification(Task):
    """Predicts one class per image.

    A batch holds `image`, as RGB from 0 to 255, and `label`, as a class id. With
    `takes_bytes`, images travel as uint8 wherever that changes nothing or `round_pixels` allows it.
    Without it they are float32, which a subclass can rely on.
    """

    reads_videos = False

    preprocessing_script: ModuleType | None = image_script

    def __init__(self, config: ClassificationSettings, *, takes_bytes: bool = False) -> None:
        self.config = config
        self.image_decoding = config.image
        self._takes_bytes = takes_bytes
        self._ids = {name: class_id for class_id, name in enumerate(self.labels)}
        self._outputs = config.outputs
        if not self._outputs:
            raise ConfigError("The classes are not known. Give --data PATH, or task.num_classes.")
        weights = config.class_weights if isinstance(config.class_weights, dict) else {}
        self._weights = np.ones(self._outputs, np.float32)
        self._weights[: len(self.labels)] = [weights.get(name, 1) for name in self.labels]

    @property
    def labels(self) -> tuple[str, ...]:
        return self.config.classes or ()

    def check_split(self, source: Source) -> None:
        if not self.config.multi_label:
            refuse_several_labels(source)
        refuse_unknown_labels(source, self.labels)
        if source.has_videos != self.reads_videos:
            found = "videos" if source.has_videos else "images"
            expected = "videos" if self.reads_videos else "images"
            raise DataError(
                f"The data holds {found}, but the task takes {expected}. Give other data."
            )

    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        record = fetch(index)
        ids = [self._ids[name] for name in names_in(record.get("label", ()))]
        return {"image": self._pixels(record, rng, training), "label": self._encoded(ids)}

    def for_evaluation(self) -> Self:
        return self

    def blank_example(self) -> Example:
        return {"image": np.zeros(self._input_shape, np.float32), "label": self._encoded([])}

    def fake_example(self, rng: np.random.Generator) -> Example:
        image = 255 * rng.random(self._input_shape, np.float32)
        return {"image": image, "label": self._encoded([int(rng.integers(len(self.labels)))])}

    def finish_batch(self, batch: Batch, training: bool) -> Batch:
        config = self.config
        levels = levels_after(config.augment if training else config.eval_transforms)
        may_round = training and config.round_pixels and levels == "fractional"
        if self._takes_bytes and (levels == "whole" or may_round):
            return batch | {"image": rounded(batch["image"])}
        return batch

    def build_model(self, rngs: nnx.Rngs) -> Classifier:
        backbone = self.config.backbone.build_for_classifier(self._input_shape, rngs)
        return Classifier(backbone, self.config)

    def mix_batch(self, batch: Batch, key: Array) -> Batch:
        if self.config.mix is None:
            return batch
        images, targets = self.config.mix(batch["image"], self._targets(batch)[0], key)
        return batch | {"image": images, "mixed_targets": targets}

    def forward(self, model: Classifier, batch: Batch, mode: Mode) -> Any:
        """Returns the logits in the order of the class ids, followed by any spare outputs.

        A Gaussian process, a BatchEnsemble and Monte Carlo dropout return them in an `Outputs`.
        """
        if not self.config.gives_only_logits:
            return self.forward_with_embedding(model, batch, mode)[0]
        return self.config.by_class_id(self._logits(model, batch["image"], mode), mode.training)

    @property
    def has_embedding(self) -> bool:
        """False for a subclass with its own model or pass, which the embedding would skip."""
        own = type(self)
        return (
            own.forward is Classification.forward and own.build_model is Classification.build_model
        )

    def forward_with_embedding(
        self, model: Classifier, batch: Batch, mode: Mode
    ) -> tuple[Any, Array]:
        """Returns what `forward` does, and the pooled features that the head computes it from."""
        passes = self._passes(model, batch["image"], batch.get("valid"), mode)
        return self._outputs_of(passes, mode.training), passes.embedding

    def on_embeddings(self, size: int) -> Task | None:
        """Returns the task that runs only the head, unless training augments its images."""
        is_fixed = all(type(each) in (CenterCrop, ResizeAndCrop) for each in self.config.augment)
        is_built_in = type(self) in (Classification, MultiLabelClassification)
        if not is_fixed or not is_built_in or self.config.mix or not self.config.gives_only_logits:
            return None
        return HeadOnly(self, self.config, size)

    def loss(self, outputs: Outputs | Array, batch: Batch) -> dict[str, Mean]:
        targets, counted = self._targets(batch)
        targets = batch.get("mixed_targets", targets)
        logits, members, _ = as_outputs(outputs)
        if members is None:
            losses = self.config.loss(logits, targets)
        else:
            losses = jax.vmap(lambda own: self.config.loss(own, targets))(members).mean(0)
        weights = (targets * self._weights).sum(1) if self.config.class_weights else 1
        return {"classification": Mean.of(self.config.loss_weight * losses, counted * weights)}

    def training_scores(self, outputs: Outputs | Array, batch: Batch) -> dict[str, Mean]:
        outputs = as_outputs(outputs).logits
        if not isinstance(outputs, Array | np.ndarray):  # A subclass may give more than logits.
            return {}
        targets, counted = self._targets(batch)
        top_target = jnp.take_along_axis(
            batch.get("mixed_targets", targets), outputs.argmax(1, keepdims=True), 1
        )
        return {"precision_at_1": Mean.of(top_target[:, 0], counted)}

    def metrics(self, outputs: Outputs | Array, batch: Batch) -> dict[str, Metric]:
        outputs = as_outputs(outputs).logits
        targets, counted = self._targets(batch)
        labels = jnp.where(counted, batch["label"], 0)
        rank = rank_of_label(outputs, labels)
        log_probabilities = jax.nn.log_softmax(outputs)
        probabilities = jnp.exp(log_probabilities)
        return {
            **{f"top{k}": Mean.of(rank < k, counted) for k in (1, *self.config.top_k)},
            "nll": Mean.of(-(targets * log_probabilities).sum(1), counted),
            "brier": Mean.of(jnp.square(probabilities - targets).sum(1), counted),
            "ece": CalibrationError.of(probabilities.max(1), rank == 0, counted),
            "coverage": Coverage.of(log_probabilities.max(1), rank == 0, counted),
            "per_class": ClassCounts.of(outputs, labels, counted),
        }

    def scores(self, metrics: Mapping[str, Metric]) -> Scores:
        scores = super().scores(metrics)
        per_class = dict(zip(self.labels, scores.pop("per_class"), strict=False))
        present = [row for row in per_class.values() if row["examples"]]
        return {
            **_flattened(scores, "coverage"),
            "macro_recall": float(np.mean([row["recall"] for row in present])),
            "macro_f1": float(np.mean([row["f1"] for row in present])),
            "per_class": per_class,
        }

    def input_files(self, folder: Path) -> list[str]:
        return [file for file in files_under(folder) if is_image(file)]

    def read_input(self, file: Path) -> Record:
        return {"image": read_image(file)}

    def examples_in(self, values: Any) -> Source:
        return images_in(values)

    def for_export(self) -> Self:
        other = copy.copy(self)
        other._takes_bytes = False  # An export takes floats, whatever its transforms.
        return other

    def preprocessing(self) -> Scores:
        return {
            "image": f"RGB, after `transforms` and resized to `size`. {exported_images.PIXELS}",
            "transforms": self.config.to_tree()["eval_transforms"],
            **exported_images.described_format(self.config.image),
        }

    def example_inputs(self) -> Sequence[Any]:
        return [exported_images.colour_chart(self.config.image.size)]

    def refusals(self, batch: Batch) -> dict[str, Array]:
        if self.reads_videos or levels_after(self.config.eval_transforms) == "unbounded":
            return {}  # A video comes as bytes, and a user's transform may give any value.
        return exported_images.pixel_refusals(batch["image"])

    def predictions(self, outputs: Outputs | Array, batch: Batch) -> dict[str, Array]:
        logits, _, measures = as_outputs(outputs)
        return {
            "logits": logits,
            "probabilities": self.probabilities(logits),
            "uncertainty": self.uncertainty(logits),
            **measures,
        }

    def probabilities(self, logits: Array) -> Array:
        """Converts logits to probabilities."""
        return jax.nn.softmax(logits)

    def pooled(self, logits: Float[Array, "n *batch classes"]) -> Float[Array, "*batch classes"]:
        """Returns logits whose probabilities are the mean of those along the first axis."""
        return mean_of_softmaxes(logits)

    def uncertainty(self, logits: Float[Array, "batch classes"]) -> Float[Array, " batch"]:
        """Returns the entropy of the prediction, as a fraction of the largest possible entropy."""
        return entr(self.probabilities(logits)).sum(1) / math.log(logits.shape[1])

    def disagreement(self, logits: Float[Array, "n batch classes"]) -> Float[Array, " batch"]:
        """Returns the part of the mean prediction's uncertainty that no single prediction has."""
        own = jax.vmap(self.uncertainty)(logits).mean(0)
        return jnp.maximum(self.uncertainty(self.pooled(logits)) - own, 0)

    def describe(self, prediction: Mapping[str, np.ndarray]) -> Scores:
        named = prediction["probabilities"][: len(self.labels)]  # Spare outputs have no name.
        best = np.argsort(-named, kind="stable")[: max((1, *self.config.top_k))].tolist()
        top: list[dict[str, Any]] = [
            {"label": self.labels[i], "class_id": i, "score": float(named[i])} for i in best
        ]
        uncertainties = [name for name in _UNCERTAINTIES if name in prediction]
        whole = {"top": top, "probabilities": named.tolist()}
        return top[0] | {name: float(prediction[name]) for name in uncertainties} | whole

    @property
    def _input_shape(self) -> tuple[int, ...]:
        return (*self.config.image.size, 3)

    def _pixels(self, record: Record, rng: np.random.Generator, training: bool) -> np.ndarray:
        image = record["image"]
        for transform in self.config.augment if training else self.config.eval_transforms:
            image = transform(image, self.config.image, rng)
        return self.config.image.resize(image)

    def _logits(self, model: Classifier, pixels: Array, mode: Mode) -> Array:
        images = self.config.image.normalise(pixels).astype(mode.dtype)
        return self.config.selected(model(images, mode))

    def _passes(self, model: Classifier, pixels: Array, valid: Valid, mode: Mode) -> Passes:
        config = self.config
        images = config.image.normalise(pixels).astype(mode.dtype)
        if config.dropout_samples and not mode.training:
            passes = model.sampled(images, mode, config.dropout_samples, config.backbone_drops)
        else:
            passes = model.passes(model.embed(images, mode), mode, valid)
        return passes._replace(logits=config.selected(passes.logits))

    def _outputs_of(self, passes: Passes, training: bool) -> Outputs | Array:
        """Averages the passes' probabilities. The temperature acts on the mean."""
        config, logits = self.config, passes.logits
        if config.gives_only_logits:
            return config.by_class_id(logits[0], training)
        measures = {} if passes.gp_variance is None else {"gp_variance": passes.gp_variance}
        if len(logits) == 1:
            return Outputs(config.by_class_id(logits[0], training), measures=measures)
        pool = mean_of_sigmoids if config.link == "sigmoid" else mean_of_softmaxes
        mean = config.by_class_id(pool(logits), training)
        if training:
            return Outputs(mean, members=config.by_class_id(logits, training))
        return Outputs(mean, measures=measures | {"disagreement": self.disagreement(logits)})

    def _encoded(self, ids: list[int]) -> Any:
        """Returns an example's `label` for its class ids."""
        return np.int32(ids[0] if ids else NO_LABEL)

    def _targets(self, batch: Batch) -> tuple[Array, Array]:
        """Returns a row of zeros and ones per example, and a mask of the examples that count."""
        labels = batch["label"]
        counted = batch["valid"] & (labels >= 0) & (labels < self._outputs)
        return jax.nn.one_hot(labels, self._outputs), counted


class MultiLabelClassification(Classification):
    """Predicts any number of classes per image. An example's `label` is a mask over the classes."""

    def metrics(self, outputs: Outputs | Array, batch: Batch) -> dict[str, Metric]:
        outputs = as_outputs(outputs).logits
        targets = batch["label"]
        counted = batch["valid"]
        best_true = jnp.where(targets, outputs, -jnp.inf).argmax(1)
        rank = jnp.where(targets.any(1), rank_of_label(outputs, best_true), jnp.inf)
        probabilities = self.probabilities(outputs)
        log_likelihoods = jax.nn.log_sigmoid(jnp.where(targets, outputs, -outputs))
        return {
            **{f"top{k}": Mean.of(rank < k, counted) for k in (1, *self.config.top_k)},
            "ap": PrecisionRecall.of(probabilities, targets, counted),
            "nll": Mean.of(-log_likelihoods.sum(1), counted),
            "brier": Mean.of(jnp.square(probabilities - targets).sum(1), counted),
            "ece": CalibrationError.of(probabilities.max(1), rank == 0, counted),
            "coverage": Coverage.of(outputs.max(1), rank == 0, counted),
        }

    def scores(self, metrics: Mapping[str, Metric]) -> Scores:
        return _flattened(Task.scores(self, metrics), "ap", "coverage")

    def probabilities(self, logits: Array) -> Array:
        return jax.nn.sigmoid(logits)

    def pooled(self, logits: Float[Array, "n *batch classes"]) -> Float[Array, "*batch classes"]:
        return mean_of_sigmoids(logits)

    def uncertainty(self, logits: Float[Array, "batch classes"]) -> Float[Array, " batch"]:
        """Returns the entropy of the least certain class. A mean would vanish over many classes."""
        yes, no = self.probabilities(logits), self.probabilities(-logits)
        return (entr(yes) + entr(no)).max(1) / math.log(2)

    def describe(self, prediction: Mapping[str, np.ndarray]) -> Scores:
        likely = np.flatnonzero(prediction["probabilities"][: len(self.labels)] >= 0.5)
        return super().describe(prediction) | {"labels": [self.labels[i] for i in likely]}

    def _encoded(self, ids: list[int]) -> Any:
        return np.isin(np.arange(self._outputs), ids)

    def _targets(self, batch: Batch) -> tuple[Array, Array]:
        return batch["label"].astype(jnp.float32), batch["valid"]


def _flattened(scores: Scores, *groups: str) -> Scores:
    """Replaces each named group of scores with its members, and keeps the order."""
    flat: Scores = {}
    for name, value in scores.items():
        if name in groups:
            flat.update(value)
        else:
            flat[name] = value
    return flat
