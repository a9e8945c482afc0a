"""A run folder, opened at one checkpoint."""

import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from seedbed.config.inspection import differences
from seedbed.config.validation import overridden
from seedbed.data.discovery import discover
from seedbed.data.source import split_named
from seedbed.data.splits import Splits, settings_for
from seedbed.errors import ConfigError, InputError, did_you_mean
from seedbed.runs.predict import predict_files
from seedbed.scores import Scores
from seedbed.training import runtime
from seedbed.training.evaluate import Evaluator
from seedbed.training.experiment import Experiment
from seedbed.training.folder import RunFolder
from seedbed.training.history import read_rows
from seedbed.training.state import TrainState, from_named_arrays
from seedbed.training.step import Learner

logger = logging.getLogger(__name__)

Step = int | Literal["last"]

_TRAINING_ONLY = (
    "train.steps",
    "train.epochs",
    "optimizer",
    "schedule",
    "checkpoint",
    "log",
    "eval.every",
    "data.train_examples",
)


class Run:
    path: Path
    config: Experiment
    step: int

    def __init__(
        self, path: str | Path, overrides: Sequence[str] = (), step: Step = "last"
    ) -> None:
        runtime.configure()
        self._folder = RunFolder(path)
        self.path = self._folder.path
        stored = self._folder.read_config()
        self.config = overridden(stored, overrides)
        _refuse_idle_overrides(stored, self.config)
        self._overrides = overrides

        store = self._folder.checkpoints
        checkpoint = store.newest() if step == "last" else store.read(step)
        if checkpoint is None:
            raise InputError(f"{self.path}: has no checkpoint yet. Let it train until it saves.")
        self.step = checkpoint.step
        self._learner = Learner(self.config.task.build(), self.config.optimizer)
        blueprint = self._learner.blueprint
        weights = TrainState(blueprint.param_shapes, blueprint.buffer_shapes, optimizer=None)
        self._state = from_named_arrays(weights, checkpoint.arrays)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, step={self.step})"

    @functools.cached_property
    def model(self) -> Any:
        """The Flax module, with the checkpoint's weights."""
        return self._learner.blueprint.assemble(self._state.params, self._state.buffers)

    @property
    def labels(self) -> tuple[str, ...]:
        return self._learner.task.labels

    @property
    def metrics(self) -> list[Scores]:
        """The rows of `metrics.jsonl`."""
        return list(read_rows(self._folder.metrics_file))

    def evaluate(self, data: str | Path | None = None, split: str | None = None) -> list[Scores]:
        """Scores `split`, or else every evaluation set and every split but train."""
        config = self.config if data is None else self._with_data(data, split)
        splits = config.data.split_names
        sets = {name: each.split for name, each in config.eval_sets().items()}
        available = [name for name in sets if sets[name] in splits]
        available += [name for name in splits if name not in sets]
        if split is not None and split not in available:
            if split_named(split) not in available:
                raise InputError(f"There is no split {split}. {did_you_mean(split, available)}")
            split = split_named(split)
        names = [split] if split else [name for name in available if name != "train"] or available
        opened = Splits(config.data)
        evaluators = [Evaluator(name, config, opened, self._learner) for name in names]
        return [evaluator(self._state) | {"step": self.step} for evaluator in evaluators]

    def predict(self, files: Sequence[str | Path] | str | Path) -> list[Scores]:
        """A result for each file, in order. One that cannot be read has an `error` instead."""
        return list(self.predict_each(files))

    def predict_each(self, files: Sequence[str | Path] | str | Path) -> Iterator[Scores]:
        """`predict`, yielding results as they come."""
        files = [files] if isinstance(files, str | Path) else files
        return predict_files(files, self.config, self._learner, self._state)

    def _with_data(self, path: str | Path, split: str | None) -> Experiment:
        found = discover(path)
        own = self.config.data
        if lone := found.pop("", None):
            stem = Path(path).resolve().stem
            found["train" if lone == own.train else split or split_named(stem) or stem] = lone
        data = own.replace(**settings_for(found))
        if data.train == own.train and not data.validation:
            data = data.replace(holdout=own.holdout)  # Or training images would be scored.
        return overridden(self.config.replace(data=data), self._overrides)


def _refuse_idle_overrides(stored: Experiment, changed: Experiment) -> None:
    idle = [*_TRAINING_ONLY, *(f"task.{key}" for key in stored.task.training_only)]
    idle += [f"eval.sets.{name}.every" for name in changed.eval.sets or ()]
    if keys := [each.key for each in differences(stored, changed) if each.is_under(*idle)]:
        raise ConfigError(f"{', '.join(keys)}: only training reads this. Leave the override out.")
