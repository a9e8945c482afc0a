"""`Run`: a predictor, and the place that its config and weights came from."""

import copy
import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from seedbed.config.imports import import_object
from seedbed.config.trust import trusting
from seedbed.data.python_data import Data, data_path
from seedbed.data.source import Batch
from seedbed.devices import runtime
from seedbed.devices.mesh import Layout
from seedbed.errors import InputError
from seedbed.experiment.config import Experiment
from seedbed.experiment.folder import Step
from seedbed.exports import Served, export
from seedbed.exports.options import ExportOptions, Precision
from seedbed.exports.real_data import RealData
from seedbed.exports.served import Shapes
from seedbed.exports.shareable import shareable_settings
from seedbed.inference.evaluation import Evaluation, network_for
from seedbed.inference.inputs import InputFiles, as_paths, files_at
from seedbed.inference.network import Network
from seedbed.inference.predictor import Predictor
from seedbed.nn.adapters import merged
from seedbed.plurals import counted
from seedbed.runs.extra_sets import Folders
from seedbed.runs.predicting import PredictOptions, predict_each
from seedbed.runs.scorer import Scorer
from seedbed.runs.sources import FolderSource, ModelSource, Weights
from seedbed.scores import Scores
from seedbed.storage import Location
from seedbed.task import (
    DrawsSamples,
    HasUncertainty,
    Sample,
    SampleRequest,
)
from seedbed.task.embedding import EMBEDDING

logger = logging.getLogger(__name__)


class Run:
    """A trained model at one checkpoint, which `seedbed.train` and `seedbed.load` return.

    Its weights may come from a run folder, an export, a published model or an ensemble of these.
    """

    path: Location
    """Where the weights come from."""
    config: Experiment
    """The complete config, with any overrides."""
    step: int
    """The step of the checkpoint."""
    weights: Weights
    """Whether these are the averaged weights ("ema") or the trained ones ("raw")."""
    predictor: Predictor
    description: str
    """A sentence that says which weights these are."""

    def __init__(
        self,
        path: str | Location | ModelSource,
        overrides: Sequence[str] = (),
        step: Step = "last",
        weights: Weights | None = None,
        *,
        trust_code: bool = False,
    ) -> None:
        runtime.configure()
        if weights not in (None, "ema", "raw"):
            raise InputError(f"--weights must be ema or raw, not {weights!r}.")
        with trusting(trust_code):
            self._source = path if isinstance(path, ModelSource) else FolderSource(path, overrides)
        self.path, self.config = self._source.path, self._source.config
        self._wanted_weights = weights
        self._coverage: tuple[float, str | None, str | None] | None = None
        self._read(step, network_for(self.config, Layout(self.config.mesh)))

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, step={self.step})"

    def _repr_html_(self) -> str | None:
        """Shows a notebook the scores and curves, if these are the weights of one run folder."""
        if not isinstance(self._source, FolderSource):
            return None
        summarise: Any = import_object("seedbed.reports.notebook:run_summary")  # A higher layer.
        return summarise(str(self.path), self.step)

    def at(self, step: Step) -> Self:
        """Returns the same run at another checkpoint. It shares this one's compiled code."""
        other = self._copy()
        other._read(step, self.predictor.network)
        return other._with_fitted_sets()

    @functools.cached_property
    def model(self) -> Any:
        """The Flax module, with the checkpoint's weights."""
        return self.predictor.model()

    @property
    def labels(self) -> tuple[str, ...]:
        """The class names, by id."""
        return self.predictor.task.labels if self._source.has_head else ()

    @property
    def temperature(self) -> float:
        """What a classifier's logits are divided by."""
        task = self.config.task
        return task.temperature if isinstance(task, HasUncertainty) else 1.0

    @property
    def metrics(self) -> list[Scores]:
        """The rows of `metrics.jsonl`."""
        return self._source.metrics()

    @property
    def status(self) -> dict[str, Any]:
        """The content of `status.json`."""
        return self._source.status()

    def evaluate(
        self,
        data: Data = None,
        split: str | None = None,
        ood: Folders | None = None,
        *,
        soft_labels: str | Path | None = None,
        corrupted: str | Path | None = None,
        few_shot: Folders | None = None,
    ) -> list[Scores]:
        """Scores `split`, or else every evaluation set and every split but train.

        `ood` is a folder of images from another distribution, or a list of such folders. Each
        is scored against each split. `soft_labels` is a file of several people's labels for one
        split. `corrupted` and each data set in `few_shot` add a result of their own. These four
        take the place of the settings of the same names under `eval`.
        """
        results = self._scorer.evaluate(
            data_path(data), split, ood, soft_labels, corrupted, few_shot
        )
        return [each | self._about() for each in results]

    def evaluator(self, name: str | None = None, data: Data = None) -> Evaluation:
        """Opens the split or set `name`, or else the first that `evaluate` scores."""
        return self._scorer.evaluator(name, data_path(data))

    def calibrated(self, data: Data = None, split: str | None = None) -> Self:
        """Returns a copy whose temperature gives the lowest NLL on the validation split.

        That is the validation split of `data`, if it has one. `split` names what `data` holds, if
        that is one unnamed split.
        """
        task = self._scorer.uncertainty_task("--calibrate")
        validation = self._scorer.validation(data_path(data), split, "--calibrate")
        temperature = task.fit_temperature(validation)
        logger.info(
            "Temperature %.4f, fitted on %s, whose own scores are therefore optimistic.",
            temperature,
            counted(len(validation.source), "validation example"),
        )
        return self.with_temperature(temperature)

    def with_temperature(self, temperature: float) -> Self:
        """Returns a copy that divides a classifier's logits by `temperature`."""
        self._scorer.uncertainty_task("--temperature")
        if not 0 < temperature < math.inf:
            raise InputError("--temperature must be a number above 0.")
        other = self._copy()
        other.config = self.config.replace(task=self.config.task.replace(temperature=temperature))
        network = network_for(other.config, self.predictor.network.layout)
        other.predictor = self.predictor.with_network(network)
        return other._with_fitted_sets()

    def with_coverage(self, coverage: float, data: Data = None, split: str | None = None) -> Self:
        """Returns a copy that gives sets of labels, which hold the true one at this rate.

        They are fitted on the validation split, which is found as `calibrated` finds it.
        """
        if not 0 < coverage < 1:
            raise InputError("--coverage must be a share between 0 and 1, such as 0.9.")
        other = self._copy()
        other._coverage = (coverage, data_path(data), split)
        return other._with_fitted_sets()

    def predict(self, files: Any, **reporting: Any) -> list[Scores]:
        """Returns a result for each of `files`, in order: paths, or else arrays or a table.

        A file that cannot be read has an `error` instead. With `embeddings=True`, each result also
        has its `embedding`. It also takes the `output`, `min_score`, `ids_from` and `keep` of
        `seedbed.predict`.
        """
        return list(self.predict_each(files, **reporting))

    def predict_each(
        self,
        files: Any,
        *,
        output: str | Location | None = None,
        min_score: float | None = None,
        ids_from: str | Path | None = None,
        embeddings: bool = False,
        keep: str | Sequence[str] = (),
    ) -> Iterator[Scores]:
        """Does what `predict` does, but yields each result as it comes."""
        if not embeddings:
            self._source.refuse_without_a_head()
        predictor = self._scorer.embedding_predictor() if embeddings else self.predictor
        columns = [keep] if isinstance(keep, str) else keep
        options = PredictOptions(output, min_score, ids_from, columns)
        return predict_each(predictor, self.config, files, options, self._source.has_head)

    def embed(self, inputs: Any) -> np.ndarray:
        """Returns a classifier's pooled features for what `predict` takes, with a row per input.

        An input that cannot be read raises an error, so that no row is ever missing.
        """
        predictor, paths = self._scorer.embedding_predictor(), as_paths(inputs)
        if paths is None:
            source = predictor.examples_in(inputs)
        else:
            source = InputFiles(files_at(paths, predictor.task), predictor.task)
        rows = []
        for row in predictor.rows(source):
            if row.predictions is None:
                raise InputError(f"{source.place(row.number)} {row.error}.")
            rows.append(row.predictions[EMBEDDING])
        if not rows:
            raise InputError("There is nothing to embed. Give files or arrays.")
        return np.stack(rows)

    def prepare(self, inputs: Any) -> Batch:
        """Turns what `predict` takes into the arrays that an export takes."""
        batch = self.predictor.prepare(inputs)
        # Pixels may travel to the device as bytes, where an export takes floats.
        return {name: batch[name].astype(x.dtype) for name, x in self._served_inputs.items()}

    def sample(
        self,
        prompt: str | None = None,
        *,
        count: int = 1,
        length: int | None = None,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        stop: str | None = None,
        ignore_end: bool = False,
        seed: int = 0,
        on_text: Callable[[str], None] | None = None,
    ) -> list[Sample]:
        """Draws from a sequence model. `prompt` is a text, ids, or the path of an image.

        `on_text` receives the first sample's text piece by piece, while it is drawn.
        """
        if not isinstance(task := self.predictor.task, DrawsSamples):
            raise InputError("Only a sequence model can be sampled. For this run, use predict.")
        request = SampleRequest(
            prompt, count, length, temperature, top_k, seed, top_p, stop, ignore_end, on_text
        )
        return task.sample(self.predictor.bound_model(), request)

    def export(
        self,
        target: str | Location,
        format: str | None = None,
        *,
        data: Data = None,
        channels_first: bool = False,
        nms: bool = True,
        precision: Precision = "float32",
    ) -> Location:
        """Writes the model as safetensors, stablehlo, onnx or hf, with its labels and inputs.

        The export is checked and calibrated on `data`, which by default is the run's own.
        """
        self._source.refuse_without_a_head()
        about: Scores = {"step": self.step, "weights": self.weights, "labels": self.labels}
        about |= shareable_settings(self._exported_config) | dict(self._provenance)
        options = ExportOptions(channels_first, nms, precision)
        return export(self._served(options, data_path(data)), target, format, about)

    @functools.cached_property
    def _served_inputs(self) -> Shapes:
        return self._served(ExportOptions()).inputs

    def _served(self, options: ExportOptions, data: str | None = None) -> Served:
        config, weights = self._exported_config, self.predictor.weights
        if config.task != self.config.task:
            arrays = merged(weights.params | weights.buffers)
            weights = weights._replace(
                params={path: x for path, x in arrays.items() if path in weights.params},
                buffers={path: x for path, x in arrays.items() if path in weights.buffers},
            )
        task = self.predictor.task

        def open_files() -> InputFiles:
            return InputFiles(files_at([str(data)], task), task)

        has_files = data and Path(data).is_dir() and task.image_decoding
        files = open_files if has_files else None
        real = RealData(lambda: self._scorer.open_data(data, None)[1], data is not None, files)
        return Served(config, weights, real, options)

    @property
    def _exported_config(self) -> Experiment:
        return self.config.replace(task=self.config.task.without_adapters())

    @property
    def _scorer(self) -> Scorer:
        return Scorer(self._source, self.config, self.predictor)

    def _copy(self) -> Self:
        other = copy.copy(self)
        for cached in ("model", "_served_inputs"):
            vars(other).pop(cached, None)
        return other

    def _read(self, step: Step, network: Network) -> None:
        shapes = network.blueprint.param_shapes | network.blueprint.buffer_shapes
        snapshot = self._source.read(step, self._wanted_weights, shapes)
        self.step, self.weights = snapshot.step, snapshot.weights
        self.description, self._provenance = snapshot.description, snapshot.provenance
        self._changed_code = list(snapshot.changed_code)
        if self._changed_code:
            logger.warning(
                "The code of %s has changed since %s was trained. The results come from the new "
                "code with the old weights, and may not match the run's log.",
                ", ".join(self._changed_code),
                self.path,
            )
        self.predictor = Predictor(
            network,
            snapshot.arrays,
            seed=self.config.seed,
            batch_size=self.config.eval_batch_size,
            workers=self.config.data.workers,
        )

    def _with_fitted_sets(self) -> Self:
        """Fits the sets of a new copy, since those of other logits would not keep their promise."""
        if self._coverage:
            sets = self._scorer.label_sets(*self._coverage)
            self.predictor = self.predictor.with_label_sets(sets)
        return self

    def _about(self) -> Scores:
        about: Scores = {}
        if self.temperature != 1:
            about["temperature"] = self.temperature
        if self._changed_code:
            about["changed_code"] = self._changed_code
        return about | {"step": self.step, "weights": self.weights} | self._source.about()
