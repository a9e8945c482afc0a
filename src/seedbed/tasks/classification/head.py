"""A classifier's task on embeddings, for a backbone that never changes."""

from collections.abc import Mapping

import numpy as np
from flax import nnx
from jax import Array

from seedbed.data import Batch, Example, Fetch
from seedbed.metrics import Mean, Metric
from seedbed.nn import Mode
from seedbed.scores import Scores
from seedbed.task import Task
from seedbed.task.embedding import EMBEDDING
from seedbed.tasks.classification.model import Classifier
from seedbed.tasks.classification.settings import ClassificationSettings


class HeadOnly(Task):
    """Runs only the head of a classifier. Its records are prepared examples with an embedding."""

    def __init__(self, whole: Task, config: ClassificationSettings, size: int) -> None:
        self._whole = whole
        self._config = config
        self._size = size

    @property
    def labels(self) -> tuple[str, ...]:
        return self._whole.labels

    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        return fetch(index)

    def blank_example(self) -> Example:
        label = self._whole.blank_example()["label"]
        return {EMBEDDING: np.zeros(self._size, np.float32), "label": label}

    def build_model(self, rngs: nnx.Rngs) -> nnx.Module:
        return self._whole.build_model(rngs)

    def forward(self, model: Classifier, batch: Batch, mode: Mode) -> Array:
        logits = model.classify(batch[EMBEDDING].astype(mode.dtype), mode)
        return self._config.by_class_id(self._config.selected(logits), mode.training)

    def loss(self, outputs: Array, batch: Batch) -> dict[str, Mean]:
        return self._whole.loss(outputs, batch)

    def training_scores(self, outputs: Array, batch: Batch) -> dict[str, Mean]:
        return self._whole.training_scores(outputs, batch)

    def metrics(self, outputs: Array, batch: Batch) -> dict[str, Metric]:
        return self._whole.metrics(outputs, batch)

    def predictions(self, outputs: Array, batch: Batch) -> dict[str, Array]:
        return self._whole.predictions(outputs, batch)

    def scores(self, metrics: Mapping[str, Metric]) -> Scores:
        return self._whole.scores(metrics)
