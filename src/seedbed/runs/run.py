"""A run folder, opened at one checkpoint."""

import copy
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
from seedbed.devices import runtime
from seedbed.devices.mesh import Layout
from seedbed.errors import ConfigError, InputError, did_you_mean
from seedbed.runs.export import write_safetensors
from seedbed.runs.predict import predict_files
from seedbed.scores import Scores
from seedbed.storage import Location
from seedbed.training.evaluate import Evaluator
from seedbed.training.experiment import Experiment
from seedbed.training.folder import RunFolder, Step
from seedbed.training.history import read_rows
from seedbed.training.network import Network
from seedbed.training.state import TrainState, from_named_arrays, laid_out, named_arrays

logger = logging.getLogger(__name__)

Weights = Literal["ema", "raw"]

_TRAINING_ONLY = (
    *("train.steps", "train.epochs", "train.remat", "train.steps_per_dispatch"),
    *("train.loss_scale", "train.initial_loss_scale", "train.loss_scale_growth"),
    *("optimizer", "schedule", "ema", "recovery", "checkpoint", "log", "callbacks", "profile"),
    *("init", "imported", "eval.every", "data.train_examples"),
)


class Run:
    path: Location
    config: Experiment
    step: int
    weights: Weights

    def __init__(
        self,
        path: str | Location,
        overrides: Sequence[str] = (),
        step: Step = "last",
        weights: Weights | None = None,
    ) -> None:
        runtime.configure()
        if weights not in (None, "ema", "raw"):
            raise InputError(f"--weights must be ema or raw, not {weights!r}.")
        self._folder = RunFolder(path)
        self.path = self._folder.path
        stored = self._folder.read_config()
        self.config = overridden(stored, overrides)
        _refuse_idle_overrides(stored, self.config)
        self._overrides, self._wanted_weights = overrides, weights
        self._network = Network(self.config, Layout(self.config.mesh))
        self._read(step)

    def at(self, step: Step) -> "Run":
        """The same run at another checkpoint. It shares this one's compiled code."""
        other = copy.copy(self)
        vars(other).pop("model", None)
        other._read(step)
        return other

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, step={self.step})"

    @functools.cached_property
    def model(self) -> Any:
        """The Flax module, with the checkpoint's weights."""
        return self._network.blueprint.assemble(self._state.params, self._state.buffers)

    @property
    def labels(self) -> tuple[str, ...]:
        return self._network.task.labels

    @property
    def metrics(self) -> list[Scores]:
        """The rows of `metrics.jsonl`."""
        return list(read_rows(self._folder.metrics_file))

    @property
    def status(self) -> dict[str, Any]:
        """The content of `status.json`."""
        return self._folder.read_status()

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
        evaluators = [Evaluator(name, config, opened, self._network) for name in names]
        return [
            evaluator(self._state) | {"step": self.step, "weights": self.weights}
            for evaluator in evaluators
        ]

    def predict(self, files: Sequence[str | Path] | str | Path) -> list[Scores]:
        """A result for each file, in order. One that cannot be read has an `error` instead."""
        return list(self.predict_each(files))

    def predict_each(self, files: Sequence[str | Path] | str | Path) -> Iterator[Scores]:
        """`predict`, yielding results as they come."""
        files = [files] if isinstance(files, str | Path) else files
        return predict_files(files, self.config, self._network, self._state)

    def export(self, target: str | Location) -> Location:
        """Writes the parameters and buffers as safetensors, each under its path in the model."""
        about = {"step": self.step, "weights": self.weights, "labels": self.labels}
        arrays = self._state.params | self._state.buffers
        return write_safetensors(target, arrays, about | {"config": self.config.to_yaml()})

    def _read(self, step: Step) -> None:
        checkpoint = self._folder.read_checkpoint(step)
        arrays = dict(checkpoint.arrays)
        has_average = any(name.startswith("ema/") for name in arrays)
        if self._wanted_weights == "ema" and not has_average:
            raise InputError(
                f"{self.path}: step {checkpoint.step} has no averaged weights. Use --weights raw, "
                "or train with ema.decay set."
            )
        self.step = checkpoint.step
        self.weights = self._wanted_weights or ("ema" if has_average else "raw")
        blueprint, layout = self._network.blueprint, self._network.layout
        shapes = laid_out(TrainState(blueprint.param_shapes, blueprint.buffer_shapes), layout)
        for name in named_arrays(shapes) if self.weights == "ema" else ():
            if (average := arrays.get(f"ema/{name.partition('/')[2]}")) is not None:
                arrays[name] = average
        self._state = from_named_arrays(shapes, arrays, layout)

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
