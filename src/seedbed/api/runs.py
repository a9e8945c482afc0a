"""The functions that use a trained model."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from seedbed.config.python_values import Override, override_texts
from seedbed.config.trust import trusting
from seedbed.data.python_data import Data, data_path
from seedbed.devices import runtime
from seedbed.errors import InputError
from seedbed.experiment.comparison import comparison_message
from seedbed.experiment.folder import Step
from seedbed.exports import format_for
from seedbed.exports.options import ExportOptions, Precision
from seedbed.logs import quiet_libraries
from seedbed.pretrained import open_weights
from seedbed.runs.extra_sets import Folders
from seedbed.runs.overrides import refuse_unread_overrides
from seedbed.runs.run import Run
from seedbed.runs.samples import sample_folder, sample_results
from seedbed.runs.sources import EnsembleSource, Weights, open_source
from seedbed.runs.watch import follow
from seedbed.scores import Scores
from seedbed.storage import Location

logger = logging.getLogger(__name__)


@quiet_libraries()
def load(
    run: str | Location,
    *overrides: Override,
    step: Step = "last",
    weights: Weights | None = None,
    ensemble: Sequence[str | Location] = (),
    temperature: float | None = None,
    trust_code: bool = False,
) -> Run:
    """Opens a run folder, a safetensors export or hf:OWNER/NAME.

    `weights` is by default the average, where the run kept one. `ensemble` names more runs, whose
    probabilities are averaged with this one's.
    """
    runtime.configure()  # Before reading a checkpoint starts JAX's backend.
    others = [ensemble] if isinstance(ensemble, str | os.PathLike) else ensemble
    with trusting(trust_code):
        sources = [open_source(each, override_texts(overrides)) for each in (run, *others)]
    source = EnsembleSource(sources) if others else sources[0]
    opened = _announced(Run(source, step=step, weights=weights))
    return opened if temperature is None else opened.with_temperature(temperature)


@quiet_libraries()
def evaluate(
    run: str | Location,
    *overrides: Override,
    data: Data = None,
    split: str | None = None,
    step: Step = "last",
    weights: Weights | None = None,
    ensemble: Sequence[str | Location] = (),
    temperature: float | None = None,
    calibrate: bool = False,
    coverage: float | None = None,
    ood: Folders | None = None,
    soft_labels: str | Path | None = None,
    corrupted: str | Path | None = None,
    few_shot: Folders | None = None,
    trust_code: bool = False,
) -> list[Scores]:
    """Returns the scores of `split`, or else of every evaluation set and every split but train.

    Args:
        data: A data set or one split, to score instead of the run's own.
        step: The checkpoint: "last", "best" or a step number.
        weights: "ema" or "raw". The default is the moving average, if the run kept one.
        ensemble: More runs, whose probabilities are averaged with this one's.
        temperature: What a classifier's logits are divided by.
        calibrate: Fit the temperature on the validation split first.
        coverage: Also score sets of labels that hold the true one this often.
        ood: Images from other distributions, for out-of-distribution scores.
        soft_labels: A file of several people's labels for a split, such as CIFAR-10H.
        corrupted: A set like CIFAR-10-C or ImageNet-C, to score by severity.
        few_shot: Data sets to learn from the embeddings of a few examples.
    """
    if calibrate and temperature is not None:
        raise InputError("Give --calibrate or --temperature, not both.")
    data = data_path(data)
    opened = load(
        run,
        *overrides,
        step=step,
        weights=weights,
        ensemble=ensemble,
        temperature=temperature,
        trust_code=trust_code,
    )
    if calibrate:
        opened = opened.calibrated(data, split)
    if coverage is not None:
        opened = opened.with_coverage(coverage, data, split)
    return opened.evaluate(
        data, split, ood, soft_labels=soft_labels, corrupted=corrupted, few_shot=few_shot
    )


def watch(
    run: str | Location,
    *overrides: Override,
    data: Data = None,
    split: str | None = None,
    weights: Weights | None = None,
    timeout: float = 3600,
    trust_code: bool = False,
) -> Iterator[Scores]:
    """Scores each new checkpoint, until the run ends or none comes for `timeout` seconds."""
    runtime.configure()
    if math.isnan(timeout) or timeout < 0:
        raise InputError("--timeout must be 0 seconds or more.")
    if open_weights(str(run)).is_published:
        raise InputError(f"{run}: is a published model, so there is nothing to watch.")
    data = data_path(data)
    for opened in follow(run, override_texts(overrides), weights, timeout, trust_code):
        yield from _announced(opened).evaluate(data, split)


def predict(
    run: str | Location,
    files: Any,
    *overrides: Override,
    step: Step = "last",
    weights: Weights | None = None,
    ensemble: Sequence[str | Location] = (),
    temperature: float | None = None,
    coverage: float | None = None,
    data: Data = None,
    output: str | Location | None = None,
    min_score: float | None = None,
    ids_from: str | Path | None = None,
    embeddings: bool = False,
    keep: str | Sequence[str] = (),
    trust_code: bool = False,
) -> list[Scores]:
    """Returns a result for each file, array or row of a table. A folder stands for its files.

    With `embeddings`, a classifier adds each input's pooled features, as `embedding`. With
    `coverage` it adds a set of `labels`, which is fitted on the validation split of `data` or else
    of the run.

    A detector keeps what scores `min_score` or more. It writes COCO results and pictures into the
    folder `output`, with the image ids of the COCO file `ids_from`. A video gives a result for each
    frame, and a drawn copy in that folder or in the MP4 file `output`.

    Any model writes a CSV or Parquet file `output`. A model of tables adds the columns in `keep`,
    and each of its results then only counts the `rows` of one file.
    """
    opened = load(
        run,
        *overrides,
        step=step,
        weights=weights,
        ensemble=ensemble,
        temperature=temperature,
        trust_code=trust_code,
    )
    return ready_to_predict(opened, override_texts(overrides), coverage, data).predict(
        files,
        output=output,
        min_score=min_score,
        ids_from=ids_from,
        embeddings=embeddings,
        keep=keep,
    )


def ready_to_predict(run: Run, overrides: Sequence[str], coverage: float | None, data: Data) -> Run:
    """Checks the overrides of `predict`, and applies its `--coverage`.

    If `data` is a lone split, it is taken for the validation split.
    """
    refuse_unread_overrides("predict", overrides, run.config.task)
    if coverage is not None:
        return run.with_coverage(coverage, data, "validation")
    if data is not None:
        raise InputError("In predict, --data is what --coverage is fitted on. Add that flag.")
    return run


def sample(
    run: str | Location,
    *overrides: Override,
    prompt: str | None = None,
    count: int = 1,
    length: int | None = None,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    stop: str | None = None,
    ignore_end: bool = False,
    seed: int = 0,
    on_text: Callable[[str], None] | None = None,
    output: str | Location | None = None,
    step: Step = "last",
    weights: Weights | None = None,
    trust_code: bool = False,
) -> list[Scores]:
    """Draws from a sequence model. Each result has `tokens`, and `text` or a picture's `file`.

    Pictures go into the folder `output`, by default RUN/samples. Texts go there if it is given.
    `on_text` receives the first sample's text piece by piece, while it is drawn.
    """
    opened = load(run, *overrides, step=step, weights=weights, trust_code=trust_code)
    refuse_unread_overrides("sample", override_texts(overrides), opened.config.task)
    folder = sample_folder(opened, output)
    samples = opened.sample(
        prompt,
        count=count,
        length=length,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        stop=stop,
        ignore_end=ignore_end,
        seed=seed,
        on_text=on_text,
    )
    return sample_results(samples, folder)


def export(
    run: str | Location,
    target: str | Location,
    *overrides: Override,
    format: str | None = None,
    step: Step = "last",
    weights: Weights | None = None,
    ensemble: Sequence[str | Location] = (),
    temperature: float | None = None,
    data: Data = None,
    channels_first: bool = False,
    nms: bool = True,
    precision: Precision = "float32",
    trust_code: bool = False,
) -> Location:
    """Writes the model as safetensors, stablehlo, onnx or hf, by default as `target` ends.

    With `ensemble`, all the runs become one model. `data` and the three arguments after it are
    those of `Run.export`.
    """
    format = format_for(target, format)
    ExportOptions(channels_first, nms, precision).refuse_for(format)
    opened = load(
        run,
        *overrides,
        step=step,
        weights=weights,
        ensemble=ensemble,
        temperature=temperature,
        trust_code=trust_code,
    )
    refuse_unread_overrides("export", override_texts(overrides), opened.config.task)
    if comparison := comparison_message(opened.path, opened.config, opened.metrics, opened.step):
        logger.info("%s", comparison)
    return opened.export(
        target, format, data=data, channels_first=channels_first, nms=nms, precision=precision
    )


def _announced(run: Run) -> Run:
    logger.info("%s", run.description)
    return run
