"""An experiment made ready to run. All that can be refused is refused here, before compiling."""

import logging

import jax

from seedbed.config import Clock
from seedbed.config.inspection import inert_settings
from seedbed.data.loader import Loader
from seedbed.data.splits import Splits
from seedbed.errors import ConfigError, did_you_mean
from seedbed.optim.decay import first_match
from seedbed.training.evaluate import Evaluator
from seedbed.training.experiment import Experiment
from seedbed.training.step import Learner

logger = logging.getLogger(__name__)


class Job:
    def __init__(self, experiment: Experiment, splits: Splits) -> None:
        self.experiment = experiment = fill_in_from_data(experiment, splits)
        self.source = splits["train"]
        self.clock = experiment.clock()
        self.learner = Learner(experiment.task.build(), experiment.optimizer)
        self.learner.task.check_split(self.source)
        refuse_sets_without_a_split(experiment)
        self.evaluators = [
            Evaluator(name, experiment, splits, self.learner) for name in experiment.eval_sets()
        ]
        size, workers = experiment.train.batch_size, experiment.data.workers
        self.loader = Loader(self.source, self.learner.task, experiment.seed, size, workers)
        warn_of_idle_settings(experiment, self.learner, self.clock)

    def announce(self) -> None:
        sizes = [f"train {len(self.source):,}"]
        sizes += [f"{each.name} {len(each.source):,}" for each in self.evaluators]
        classes = f" in {len(labels):,} classes" if (labels := self.learner.task.labels) else ""
        parameters = sum(shape.size for shape in self.learner.blueprint.param_shapes.values())
        steps, batch_size = self.clock.total_steps, self.experiment.train.batch_size
        epochs = steps / (self.clock.steps_per_epoch or 1)
        spare = f" (1 of {count})" if (count := jax.device_count()) > 1 else ""
        logger.info("Device: %s%s", jax.devices()[0].device_kind, spare)
        logger.info("Data: %s examples%s", ", ".join(sizes), classes)
        logger.info("Model: %s parameters", f"{parameters:,}")
        logger.info(
            "Length: %s steps of %d examples, %.4g epochs", f"{steps:,}", batch_size, epochs
        )
        if not self.evaluators:
            logger.warning("Nothing is evaluated. Set data.validation, or data.holdout=0.1.")


def fill_in_from_data(experiment: Experiment, splits: Splits) -> Experiment:
    """Adds what only the training split can tell: its size, and the task's classes."""
    train, stated = splits["train"], experiment.data.train_examples
    if stated not in (None, len(train)):
        logger.warning(
            "data.train_examples becomes %d, the size found, not %d.", len(train), stated
        )
    return experiment.with_train_examples(len(train)).replace(task=experiment.task.for_data(train))


def refuse_sets_without_a_split(experiment: Experiment) -> None:
    splits = experiment.data.split_names
    mistakes = [
        f"eval.sets.{name}: the data has no split {each.split}. {did_you_mean(each.split, splits)}"
        for name, each in experiment.eval_sets().items()
        if each.split not in splits
    ]
    if mistakes:
        raise ConfigError("\n".join(mistakes))


def warn_of_idle_settings(experiment: Experiment, learner: Learner, clock: Clock) -> None:
    for sentence in inert_settings(experiment):
        logger.warning("%s", sentence)

    rules = experiment.optimizer.decay_scales
    deciding = [first_match(rules, path) for path in learner.blueprint.param_shapes]
    for index, rule in enumerate(rules):
        if not any(rule is decider for decider in deciding):
            logger.warning(
                "optimizer.decay_scales.%d has no effect: %s is the first match of no parameter's "
                "whole path. `seedbed check` lists the paths.",
                index,
                rule.pattern,
            )

    experiment.schedule.rate(0, clock)  # Refuses a schedule that does not fit this clock.
    for milestone, step in experiment.schedule.milestones(clock).items():
        if step > clock.total_steps:
            logger.warning(
                "The run ends at step %d, and never reaches %s (step %d).",
                clock.total_steps,
                milestone,
                step,
            )
