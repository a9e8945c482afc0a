"""A run folder, opened at one checkpoint."""

import copy
import functools
import logging
import math
import os
from collections.abc import Iterator, KeysView, Mapping, Sequence, ValuesView
from pathlib import Path
from typing import Any, Literal, Self

from seedbed.config.inspection import differences
from seedbed.config.trust import trusting
from seedbed.config.user_code import changed_types, code_hashes
from seedbed.config.validation import overridden
from seedbed.data.membership import Membership
from seedbed.data.source import Batch, Source, SourceConfig
from seedbed.data.splits import Splits
from seedbed.devices import runtime
from seedbed.devices.mesh import Layout
from seedbed.errors import ConfigError, InputError
from seedbed.nn import Arrays
from seedbed.runs.detections import Reporting
from seedbed.runs.export import Served, export
from seedbed.runs.predict import (
    as_paths,
    files_at,
    predict_files,
    predict_values,
    predictions_by_file,
    prepared,
)
from seedbed.runs.sample import Request, Sample, draw_samples
from seedbed.runs.sets import open_for_evaluation, sets_to_score
from seedbed.runs.shareable import shareable_config
from seedbed.runs.uncertainty import (
    Folders,
    Strangeness,
    fit_temperature,
    ood_scores,
    strangeness_of,
)
from seedbed.scores import Scores
from seedbed.storage import Location
from seedbed.task import TaskConfig
from seedbed.tasks.classification import ClassificationConfig
from seedbed.tasks.classification.ensemble import EnsembleConfig
from seedbed.tasks.detection.config import DetectionConfig
from seedbed.training.evaluate import Evaluator
from seedbed.training.experiment import Experiment
from seedbed.training.folder import RunFolder, Step
from seedbed.training.history import read_rows
from seedbed.training.network import Network
from seedbed.training.state import (
    TrainState,
    from_named_arrays,
    laid_out,
    refuse_a_misfit,
    weights_in,
)
from seedbed.training.stored_config import refuse_masked_credentials
from seedbed.training.stored_data import read_membership

logger = logging.getLogger(__name__)

Weights = Literal["ema", "raw"]

_TRAINING_ONLY = (
    *("train.steps", "train.epochs", "train.remat", "train.steps_per_dispatch"),
    *("train.loss_scale", "train.initial_loss_scale", "train.loss_scale_growth"),
    *("optimizer", "schedule", "embeddings", "ema", "recovery", "checkpoint", "log"),
    *("callbacks", "profile", "init", "imported", "eval.every", "data.train_examples"),
)


class Run:
    path: Location
    config: Experiment
    step: int
    weights: Weights
    network: Network
    _fingerprints: Mapping[str, Any] = {}
    """Of the whole training split. An export holds these, and no hash of a single example."""
    _recorded_code: Any = None
    _changed_code: Sequence[str] = ()

    def __init__(
        self,
        path: str | Location,
        overrides: Sequence[str] = (),
        step: Step = "last",
        weights: Weights | None = None,
        *,
        trust_code: bool = False,
    ) -> None:
        runtime.configure()
        if weights not in (None, "ema", "raw"):
            raise InputError(f"--weights must be ema or raw, not {weights!r}.")
        self._folder = RunFolder(path)
        self.path = self._folder.path
        with trusting(trust_code):
            self._configure(self._folder.read_model_config(), overrides)
        self._wanted_weights = weights
        self._read(step)

    def at(self, step: Step) -> "Run":
        """The same run at another checkpoint. It shares this one's compiled code."""
        other = copy.copy(self)
        other._read(step)
        return other

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, step={self.step})"

    @functools.cached_property
    def model(self) -> Any:
        """The Flax module, with the checkpoint's weights."""
        return self.network.blueprint.assemble(self.state.params, self.state.buffers)

    @property
    def state(self) -> TrainState:
        """The weights as arrays by path, which `network`'s steps take."""
        return self._placed()

    @property
    def labels(self) -> tuple[str, ...]:
        return self.network.task.labels

    @property
    def temperature(self) -> float:
        """What a classifier's logits are divided by."""
        return getattr(self.config.task, "temperature", 1.0)

    @property
    def metrics(self) -> list[Scores]:
        """The rows of `metrics.jsonl`."""
        return list(read_rows(self._folder.metrics_file))

    @property
    def status(self) -> dict[str, Any]:
        """The content of `status.json`."""
        return self._folder.read_status()

    def evaluate(
        self,
        data: str | Path | None = None,
        split: str | None = None,
        ood: Folders | None = None,
    ) -> list[Scores]:
        """Scores `split`, or else every evaluation set and every split but train.

        `ood` is a folder of images from another distribution, or a list of such folders. Each
        is scored against each split.
        """
        config, splits = self._open_data(data, split)
        evaluators = [
            self._evaluator(name, config, splits) for name in sets_to_score(config, split)
        ]
        strange = self._measure_ood(ood)
        return [
            each(self.state)
            | (ood_scores(each, self.state, strange, self.temperature) if strange else {})
            | self._about()
            for each in evaluators
        ]

    def evaluator(self, name: str | None = None, data: str | Path | None = None) -> Evaluator:
        """For the split or set `name`, or else the first that `evaluate` scores."""
        config, splits = self._open_data(data, name)
        return self._evaluator(sets_to_score(config, name)[0], config, splits)

    def calibrated(self, data: str | Path | None = None, split: str | None = None) -> Self:
        """A copy whose temperature gives the least NLL on the validation split, or on `data`'s.

        `split` names what `data` holds, if that is one unnamed split.
        """
        self._must_be_a_classifier("--calibrate")
        config, splits = self._open_data(data, split)
        if "validation" not in config.data.split_names:
            config, splits = self._open_data(None, None)  # `data` is what is to be scored.
        if "validation" not in config.data.split_names:
            raise InputError(
                "--calibrate needs a validation split, which the model was not trained on. Give "
                "--data with one, or train with data.holdout=0.1."
            )
        held_out = config.replace(eval=config.eval.replace(sets=None))
        evaluator = self._evaluator("validation", held_out, splits)
        temperature = self.temperature * fit_temperature(evaluator, self.state)
        logger.info(
            "Temperature %.4f, fitted on %s validation examples. Their own scores flatter it.",
            temperature,
            f"{len(evaluator.source):,}",
        )
        return self.with_temperature(temperature)

    def with_temperature(self, temperature: float) -> Self:
        """A copy that divides a classifier's logits by it."""
        self._must_be_a_classifier("--temperature")
        if not 0 < temperature < math.inf:
            raise InputError("--temperature must be a number above 0.")
        other = copy.copy(self)
        other._become(self.config.replace(task=self.config.task.replace(temperature=temperature)))
        return other

    def predict(self, files: Any, **reporting: Any) -> list[Scores]:
        """A result for each of `files`, in order: paths, or else arrays or a table.

        A file that cannot be read has an `error` instead. A detector also takes the `output`,
        `min_score` and `ids_from` of `seedbed.predict`.
        """
        return list(self.predict_each(files, **reporting))

    def predict_each(self, files: Any, **reporting: Any) -> Iterator[Scores]:
        """`predict`, yielding results as they come."""
        inputs = list(files) if isinstance(files, Iterator | KeysView | ValuesView) else files
        paths, request = as_paths(inputs), Reporting(**reporting)
        if request == Reporting():
            if paths is None:
                return predict_values(inputs, self.config, self.network, self.state)
            return predict_files(paths, self.config, self.network, self.state)
        if not isinstance(self.config.task, DetectionConfig):
            raise InputError(
                f"{self.path}: is no detector, which -o, --min-score and --ids-from need."
            )
        if paths is None and request.output is not None:
            raise InputError("`output` names its pictures after files. Give paths, not arrays.")
        found = files_at(paths or (), self.network.task)
        predictions = self.predict_each(found or inputs)
        return request.report(found, predictions, paths or (), self.config.data)

    def prepare(self, inputs: Any) -> Batch:
        """What `predict` takes, as the arrays that an export takes."""
        batch = prepared(inputs, self.config, self.network.task)
        return {name: batch[name] for name in self._served.inputs}

    def sample(
        self,
        prompt: str | None = None,
        *,
        count: int = 1,
        length: int | None = None,
        temperature: float = 1.0,
        top_k: int | None = None,
        seed: int = 0,
    ) -> list[Sample]:
        """Draws from a sequence model. `prompt` is a text, ids, or the path of an image."""
        request = Request(prompt, count, length, temperature, top_k, seed)
        return draw_samples(request, self.config, self.network, self.state)

    def export(self, target: str | Location, format: str | None = None) -> Location:
        """Writes the model as safetensors, stablehlo or onnx, with its labels and preprocessing."""
        about: Scores = {"step": self.step, "weights": self.weights, "labels": self.labels}
        about["config"] = shareable_config(self.config)
        if self._fingerprints:
            about["training_data"] = self._fingerprints
        if self._recorded_code:
            about["code"] = self._recorded_code
        return export(self._served, target, format, about)

    @functools.cached_property
    def _served(self) -> Served:
        return Served(self.config, self.state)

    def _configure(self, stored: Experiment, overrides: Sequence[str]) -> None:
        config = overridden(stored, overrides)
        _refuse_idle_overrides(stored, config)
        self._stored_config, self._overrides = stored, overrides
        self._become(config)

    def _become(self, config: Experiment) -> None:
        vars(self).pop("_served", None)
        self.config, self.network = config, Network(config, Layout(config.mesh))

    def _read(self, step: Step) -> None:
        checkpoint = self._folder.read_checkpoint(step)
        has_average = any(name.startswith("ema/") for name in checkpoint.arrays)
        if self._wanted_weights == "ema" and not has_average:
            raise InputError(
                f"{self.path}: step {checkpoint.step} has no averaged weights. Use --weights raw, "
                "or train with ema.decay set."
            )
        self.step = checkpoint.step
        self.weights = self._wanted_weights or ("ema" if has_average else "raw")
        notes = checkpoint.notes
        self._fingerprints = {key: notes[key] for key in ("records", "content") if key in notes}
        self._compare_code(notes.get("code"))
        self._hold(weights_in(checkpoint.arrays, averaged=self.weights == "ema"))

    def _compare_code(self, recorded: Any) -> None:
        """Says so if the user's model is no longer the code that these weights were trained as."""
        self._recorded_code = recorded
        self._changed_code = changed_types(recorded, code_hashes(self.config.task))
        if self._changed_code:
            logger.warning(
                "The code of %s has changed since %s was trained. The results come from the new "
                "code with the old weights, and may not match the run's log.",
                ", ".join(self._changed_code),
                self.path,
            )

    def _measure_ood(self, ood: Folders | None) -> dict[str, Strangeness]:
        """The measures of each image, by folder."""
        folders = [ood] if isinstance(ood, str | os.PathLike) else ood or []
        for folder in folders:
            self._must_be_a_classifier("--ood")
            if not os.path.isdir(folder):
                raise InputError(f"{folder}: no such folder. Give --ood a folder of images.")
        return {
            folder: strangeness_of(
                predictions_by_file([folder], self.config, self.network, self.state), folder
            )
            for folder in dict.fromkeys(map(str, folders))
        }

    def _hold(self, weights: Arrays) -> None:
        """The weights reach the devices when they are first used: `train` also returns a run."""
        for stale in ("model", "_served"):
            vars(self).pop(stale, None)
        blueprint, layout = self.network.blueprint, self.network.layout
        shapes = TrainState(blueprint.param_shapes, blueprint.buffer_shapes)
        shapes = laid_out(shapes, layout, blueprint.tables)
        kinds = dict.fromkeys(shapes.buffers, "buffers")
        arrays = {f"{kinds.get(path, 'params')}/{path}": x for path, x in weights.items()}
        refuse_a_misfit(shapes, arrays, blueprint.tables)

        @functools.cache
        def placed() -> TrainState:
            state = from_named_arrays(shapes, arrays, layout, blueprint.tables)
            arrays.clear()
            return state

        self._placed = placed

    def _about(self) -> Scores:
        scaled = {} if self.temperature == 1 else {"temperature": self.temperature}
        changed = {"changed_code": list(self._changed_code)} if self._changed_code else {}
        return scaled | changed | {"step": self.step, "weights": self.weights}

    def _must_be_a_classifier(self, flag: str) -> None:
        if not isinstance(self.config.task, ClassificationConfig | EnsembleConfig):
            raise InputError(f"{self.path}: is no classifier, which {flag} needs.")

    def _open_data(self, data: str | Path | None, split: str | None) -> tuple[Experiment, Splits]:
        if data is None:
            refuse_masked_credentials({"data": self.config.data.to_tree()})
        return open_for_evaluation(self.config, data, split, self._overrides, self._membership)

    def _membership(self, moved_to: Sequence[SourceConfig | None]) -> Membership:
        """Returns the examples that the weights were trained on, and those that were held out."""
        return read_membership(self._folder, self._stored_config, moved_to)

    def _evaluator(self, name: str, config: Experiment, splits: Splits) -> Evaluator:
        task, network = self._task_for(splits[config.eval_set(name).split]), self.network
        if task != self.config.task:
            network = Network(config.replace(task=task), network.layout)
        return Evaluator(name, config, splits, network)

    def _task_for(self, source: Source) -> TaskConfig:
        return self.config.task


def _refuse_idle_overrides(stored: Experiment, changed: Experiment) -> None:
    idle = [*_TRAINING_ONLY, *(f"task.{key}" for key in stored.task.training_only)]
    idle += [f"eval.sets.{name}.every" for name in changed.eval.sets or ()]
    if keys := [each.key for each in differences(stored, changed) if each.is_under(*idle)]:
        raise ConfigError(f"{', '.join(keys)}: only training reads this. Leave the override out.")
