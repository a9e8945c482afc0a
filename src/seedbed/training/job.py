"""An experiment prepared for training. Its mistakes are found here, before anything compiles."""

import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from rich.filesize import decimal

from seedbed.checkpoints.state import TrainState
from seedbed.config.user_code import code_hashes
from seedbed.data.image_decoding import decoding_as
from seedbed.data.loader import Loaded, Loader, Workers
from seedbed.data.records.indexing import indexing_together
from seedbed.data.splits import Splits
from seedbed.devices import memory, runtime
from seedbed.devices.hosts import ALONE, Hosts
from seedbed.errors import ConfigError, RunError, did_you_mean, some_of
from seedbed.experiment.best import Best
from seedbed.experiment.config import Experiment
from seedbed.inference.embeddings import EmbeddedSource
from seedbed.inference.evaluation import Evaluator, network_for
from seedbed.inference.network import Network
from seedbed.plurals import counted
from seedbed.training.advice import warn_of_idle_settings
from seedbed.training.dispatch import CompiledStep
from seedbed.training.eager import EagerStep, is_debugging, layout_for_training
from seedbed.training.frozen_backbone import head_task
from seedbed.training.initial import carried_over
from seedbed.training.step import TrainStep, is_same_program

logger = logging.getLogger(__name__)

_MAX_CLASS_NAMES = 30


class Job:
    """Everything that training needs: the data, the train step, the evaluators and callbacks.

    It takes over the traced and compiled code of a `previous` job, if that computes the same.
    """

    train_step: TrainStep
    _network: Network

    def __init__(
        self, experiment: Experiment, splits: Splits, hosts: Hosts, previous: "Job | None" = None
    ) -> None:
        self.experiment = experiment = fill_in_from_data(experiment, splits)
        self.source = splits["train"]
        self.records = self.source.fingerprint()
        self.content = self.source.content_fingerprint()
        self.membership = splits.membership
        trained = (experiment.task, experiment.data.train, experiment.optimizer)
        self.code = code_hashes([*trained, experiment.schedule, experiment.embeddings])
        self.clock = experiment.clock()
        if previous and not is_same_program(previous.experiment, experiment):
            previous = None
        if previous:
            self._network = previous._network
        else:
            self._network = network_for(experiment, layout_for_training(experiment.mesh, hosts))
        network = self._network
        self.layout = network.layout
        task = network.task
        head = head_task(experiment, network, self.source)
        if previous and bool(head) == (previous._embedded is not None):
            self.train_step = previous.train_step
            if "step" in vars(previous):  # It has been compiled.
                self.step = previous.step
        else:
            in_step = network_for(experiment, self.layout, head) if head else network
            self.train_step = TrainStep(experiment, self.layout, in_step)
        size = experiment.train.batch_size
        if not self.source.is_fake:
            task.check_split(self.source)
        refuse_sets_without_a_split(experiment)
        self.evaluators = [
            Evaluator(name, experiment, splits, network) for name in experiment.eval_sets()
        ]
        self.selecting = self._selecting_evaluator() if experiment.checkpoint.best else None
        """The evaluator whose scores select the best checkpoint."""
        with indexing_together(ALONE):  # Only the lead builds callbacks, which may open data.
            self.callbacks = [x.build() for x in experiment.callbacks] if hosts.is_lead else []
        rows = self.layout.own_rows(size)
        workers = Workers(experiment.data.workers, experiment.data.worker_type, hosts.on_same_cores)
        self.loader = Loader(self.source, task, experiment.seed, size, workers, rows)
        self._workers = workers
        self._embedded: EmbeddedSource | None = None
        if head:
            in_training = network_for(experiment, self.layout, task, experiment.train.precision)
            self._embedded = EmbeddedSource(self.source, in_training, head, training=True)
            self.loader = Loader(self._embedded, head, experiment.seed, size, 1, rows)
            for evaluator in self.evaluators:
                evaluator.use_embeddings(self.train_step.network)
        warn_of_idle_settings(experiment, self.train_step, self.clock)

    @functools.cached_property
    def step(self) -> CompiledStep | EagerStep:
        """The compiled step. The first use compiles it, and raises if it cannot fit in memory."""
        if is_debugging():
            return EagerStep(self.train_step)
        step = CompiledStep(self.train_step)
        needed = sum(step.memory().values())
        if needed > memory.capacity():
            raise RunError(
                f"A step needs {decimal(needed)} on each device, and there are "
                f"{decimal(memory.capacity())}. Add --fit, which keeps the batch and the schedule."
            )
        if memory.shares_host_memory() and 3 * needed > memory.available():
            runtime.give_back_scratch_memory()
        return step

    def batches(
        self, numbers: Sequence[int], weights: TrainState
    ) -> AbstractContextManager[Iterator[Loaded]]:
        """Opens the training batches with these numbers. Every host must call it."""
        if self._embedded is not None and numbers:
            experiment = self.experiment
            size = experiment.train.batch_size // experiment.train.microbatches
            self._embedded.fill(weights, size, self._workers)
        return self.loader.training(numbers)

    def announce(self) -> None:
        """Logs a summary of the devices, the data, the model and the run's length."""
        sizes = [f"train {len(self.source):,}"]
        sizes += [f"{each.name} {_size_of(each)}" for each in self.evaluators]
        labels = self.train_step.task.labels
        classes = f" in {counted(len(labels), 'class', 'classes')}" if labels else ""
        kind = "generated examples" if self.source.is_fake else "examples"
        parameters = sum(shape.size for shape in self.train_step.blueprint.param_shapes.values())
        frozen = parameters - sum(shape.size for shape in self.train_step.trained_shapes.values())
        size = f"{parameters:,} parameters"
        if frozen:
            size += f" ({frozen:,} frozen)"
        steps = self.clock.total_steps
        train = self.experiment.train
        epochs = round(steps / (self.clock.steps_per_epoch or 1), 2)
        logger.info("%s", self.layout)
        logger.info("Data: %s %s%s", ", ".join(sizes), kind, classes)
        if labels:
            logger.info("Classes: %s", some_of(labels, _MAX_CLASS_NAMES))
        logger.info("Model: %s, computing in %s", size, train.precision)
        logger.info(
            "Length: %s of %s, %s",
            counted(steps, "step"),
            counted(train.batch_size, "example"),
            counted(epochs, "epoch"),
        )
        if self._embedded is not None:
            logger.info(
                "The backbone is frozen and sees fixed inputs, so it runs once per example."
            )
        if not self.evaluators:
            logger.warning("Nothing is evaluated. Set data.validation, or data.holdout=0.1.")
        self._warn_of_overlap()

    def has_data_of(self, notes: Mapping[str, Any]) -> bool:
        """Returns whether a checkpoint with these notes saw the same examples in the same order."""
        if self.content and notes.get("content"):
            return notes["content"] == self.content
        return notes.get("records") == self.records

    def _warn_of_overlap(self) -> None:
        for each in self.evaluators:
            if self.experiment.eval_set(each.name).split == "train":
                continue
            if count := each.overlap():
                logger.warning(
                    "%s of the %s examples of %s are also in the training data, so its scores "
                    "are too optimistic. `seedbed data` lists the duplicates.",
                    f"{count:,}",
                    f"{len(each.source):,}",
                    each.name,
                )

    def _selecting_evaluator(self) -> Evaluator:
        best = Best(self.experiment)
        (evaluator,) = (each for each in self.evaluators if each.name == best.set_name)
        names = evaluator.score_names(self.train_step.state_shapes.averaged())
        if best.score_name not in names:
            hint = did_you_mean(best.score_name, names)
            raise ConfigError(f"checkpoint.best: there is no score {best.score_name}. {hint}")
        if best.direction is None:
            raise ConfigError(
                f"checkpoint.best: it is not known whether a higher {best.score_name} is better. "
                "Set checkpoint.best_is to highest or lowest."
            )
        return evaluator


def _size_of(evaluator: Evaluator) -> str:
    scored = len(evaluator.source)
    return f"{scored:,}" if scored == evaluator.total else f"{scored:,} of {evaluator.total:,}"


def fill_in_from_data(
    experiment: Experiment, splits: Splits, continued: Experiment | None = None
) -> Experiment:
    """Adds what only the training split can tell: its size, and the task's classes."""
    train = splits["train"]
    stated = experiment.data.train_examples
    if stated not in (None, len(train)):
        logger.warning(
            "data.train_examples becomes %d, the size found, not %d.", len(train), stated
        )
    task = experiment.task
    with decoding_as(task.image_decoding):
        task = task.for_fake_data() if train.is_fake else task.for_data(train)
    task = carried_over(experiment, task, continued)
    return experiment.with_train_examples(len(train)).replace(task=task)


def refuse_sets_without_a_split(experiment: Experiment) -> None:
    """Raises a `ConfigError` if an evaluation set names a split that the data lacks."""
    splits = experiment.data.split_names
    mistakes = [
        f"eval.sets.{name}: the data has no split {each.split}. {did_you_mean(each.split, splits)}"
        for name, each in experiment.eval_sets().items()
        if each.split not in splits
    ]
    if mistakes:
        raise ConfigError("\n".join(mistakes))
