"""Scores weights on one evaluation set."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from seedbed.checkpoints.state import TrainState
from seedbed.data import Batch
from seedbed.data.digests import mixed
from seedbed.data.loader import Loaded, Loader, Workers
from seedbed.data.pixel_survey import check_decoding
from seedbed.data.source import Source, Subset
from seedbed.data.splits import Splits
from seedbed.data.unreadable import UnreadableRecords
from seedbed.devices.mesh import Layout
from seedbed.devices.pending import Pending, read_one_behind
from seedbed.experiment.config import Experiment
from seedbed.inference.embeddings import EmbeddedSource
from seedbed.inference.network import Network, batch_shapes
from seedbed.inference.predictor import Predictor, predict_batches
from seedbed.scores import Scores
from seedbed.seeding import generator, key_data
from seedbed.task import HasThreshold, Task
from seedbed.task.thresholds import Threshold


def network_for(
    experiment: Experiment, layout: Layout, task: Task | None = None, precision: str | None = None
) -> Network:
    """Builds the network of an experiment's task, with its precision and frozen parts.

    `task` and `precision` take the place of the experiment's task and its precision in evaluation.
    """
    return Network(
        task or experiment.task.build(),
        layout,
        precision or experiment.eval.precision or experiment.train.precision,
        experiment.optimizer.frozen_rules,
        experiment.train.numerics,
    )


class Evaluator:
    """Scores any weights on one evaluation set.

    It opens and checks the split when it is made, so that a fault shows before training starts.
    """

    def __init__(self, name: str, experiment: Experiment, splits: Splits, network: Network) -> None:
        settings, data = experiment.eval_set(name), experiment.data
        self.name, self.every = name, settings.every
        self.is_validation = name == settings.split == "validation"
        self.task_config = experiment.task
        self.source = splits[settings.split]
        if not self.source.is_fake:
            network.task.check_split(self.source)
            check_decoding(network.task.image_decoding, self.source)
        self.total, is_trained = len(self.source), splits.overlap(settings.split)
        if settings.max_examples and settings.max_examples < self.total:
            # The sample is random, since class folders come sorted by class.
            sample = generator(0, "sample").permutation(self.total)[: settings.max_examples]
            self.source = Subset(self.source, np.sort(sample))
            is_trained = None if is_trained is None else is_trained[np.sort(sample)]
        self.is_trained = is_trained
        """A mask of the examples that training also has, or None if that is unknown."""
        self.content = _unordered_fingerprint(self.source)
        if (scoring := experiment.task.for_scoring(self.source)) != experiment.task:
            network = network_for(experiment.replace(task=scoring), network.layout)
        self._size = network.layout.padded(min(settings.batch_size, len(self.source)))
        self._network, self._key = network, key_data(experiment.seed, "evaluation")
        rows, task = network.layout.own_rows(self._size), network.task.for_evaluation()
        workers = Workers(data.workers, data.worker_type, network.layout.hosts.on_same_cores)
        self._loader = Loader(self.source, task, experiment.seed, self._size, workers, rows)
        self._unreadable = UnreadableRecords(self.source, data.max_unreadable, "left out")
        self._seed, self._workers = experiment.seed, workers
        self._embedded: EmbeddedSource | None = None

    def use_embeddings(self, head: Network) -> None:
        """Makes the first call embed the set, and every call run only `head` on the result."""
        self._embedded = EmbeddedSource(self.source, self._network, head.task, training=False)
        self._network = head
        rows = head.layout.own_rows(self._size)
        self._loader = Loader(self._embedded, head.task, self._seed, self._size, 1, rows)

    @property
    def task(self) -> Task:
        """The task that the set is run and scored with."""
        return self._network.task

    def __call__(self, weights: TrainState, scoring: Task | None = None) -> Scores:
        """Returns the scores of the whole set. Every host must call it, and gets them.

        `scoring` takes the place of the task in turning the metrics into scores.
        """
        if self._embedded is not None:
            self._embedded.fill(weights, self._size, self._workers)
        layout, totals = self._network.layout, None
        unreadable: dict[int, str] = {}

        def launch(loaded: Loaded) -> tuple[Mapping[int, str], Pending[Any]]:
            placed = layout.place_batch(loaded.batch, self._size)
            return loaded.unreadable, Pending(self._network.eval_step(weights, placed, self._key))

        with self._loader.evaluation() as batches:
            for causes, result in read_one_behind(map(launch, batches)):
                unreadable |= causes
                found = jax.tree.map(_widen, result)
                totals = found if totals is None else _merged(totals, found)
        for causes in layout.hosts.share(list(unreadable.items()) or None):
            unreadable |= dict(causes or ())
        self._unreadable.add(unreadable)
        return self._scores(scoring or self.task, totals, list(unreadable))

    def predictions(
        self, weights: TrainState, embeds: bool = False
    ) -> Iterator[tuple[Batch, dict[str, np.ndarray]]]:
        """Yields each batch with the task's predictions for it. It works on one host only."""
        with self._loader.evaluation() as batches:
            network, size, key = self._network, self._size, self._key
            for loaded, found in predict_batches(network, weights, batches, size, key, embeds):
                self._unreadable.add(loaded.unreadable)
                yield loaded.batch, found

    def score_names(self, weights: TrainState) -> list[str]:
        """Returns the names of the scores that are single numbers, from shapes alone."""
        batch = batch_shapes(self._network.task, self._size, training=False)
        shapes = jax.eval_shape(self._network.eval_step, weights, batch, self._key)
        _, metrics, _ = jax.tree.map(lambda x: _widen(np.ones(x.shape, x.dtype)), shapes)
        return ["loss", *self._network.task.score_names(metrics)]

    def overlap(self, unreadable: Sequence[int] = ()) -> int | None:
        """Counts the scored examples that training also has, or gives None if that is unknown."""
        if self.is_trained is None:
            return None
        return int(self.is_trained.sum() - self.is_trained[list(unreadable)].sum())

    def _scores(self, task: Task, totals: Any, unreadable: Sequence[int]) -> Scores:
        terms, metrics, examples = totals
        return {
            "split": self.name,
            "examples": int(examples),
            "total": self.total,
            "overlap": self.overlap(unreadable),
            "unreadable": len(unreadable),
            "content": self.content,
            "loss": float(sum(term.compute() for term in terms.values())),
            **task.scores_against(metrics, self.source),
        }


class Evaluation:
    """An evaluation set with the weights to score on it. Tasks see it as a `ScoredSplit`."""

    def __init__(self, evaluator: Evaluator, predictor: Predictor) -> None:
        self._evaluator, self._predictor = evaluator, predictor
        self.name, self.source = evaluator.name, evaluator.source
        self.total, self.overlap = evaluator.total, evaluator.overlap
        self.is_trained = evaluator.is_trained
        self.task_config = evaluator.task_config
        """The settings that it is scored with, which may have taken their classes from the set."""
        self.has_threshold = isinstance(evaluator.task, HasThreshold)
        self.threshold: Threshold = None
        if self.has_threshold and evaluator.is_validation:
            self.threshold = "best"

    def scores(self) -> Scores:
        """Runs the model on the set, and returns its scores."""
        task = self._evaluator.task
        if isinstance(task, HasThreshold):
            task = task.scored_at(self.threshold)
        return self._evaluator(self._predictor.weights, task)

    def predictions(self, embeds: bool = False) -> Iterator[tuple[Batch, dict[str, np.ndarray]]]:
        """Runs the model on the set, and yields each batch with the task's predictions for it."""
        return self._evaluator.predictions(self._predictor.weights, embeds)

    def predictions_for(self, source: Source) -> Iterator[dict[str, np.ndarray]]:
        """Runs the model on other records, and yields the predictions of the readable ones."""
        for loaded, found in self._predictor.batches(source):
            yield {name: x[loaded.batch["valid"]] for name, x in found.items()}


def _unordered_fingerprint(source: Source) -> str | None:
    """Returns a hash of the examples that ignores their order, as their scores do."""
    if (digests := source.digests()) is None:
        return None
    return f"{mixed(digests ^ mixed(source.target_digests())).sum():016x}"


def _merged(totals: Any, more: Any) -> Any:
    (terms, metrics, examples), (more_terms, more_metrics, more_examples) = totals, more
    terms = {name: term.merge(more_terms[name]) for name, term in terms.items()}
    metrics = {name: metric.merge(more_metrics[name]) for name, metric in metrics.items()}
    return terms, metrics, examples + more_examples


def _widen(array: Any) -> np.ndarray:
    """Converts to 64 bits, since float32 stops counting at 2**24."""
    return np.asarray(array).astype(np.int64 if array.dtype.kind in "iub" else np.float64)
