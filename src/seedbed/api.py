"""The public functions: one for each command. They raise a `SeedbedError` instead of exiting.

`config` is a recipe's name, a YAML file, `module:function` or an `Experiment`. `overrides` are
`key=value` strings. A run folder is a path or an object store's URL. A file may be another
framework's config, which `base`, `allow` and `as_upstream` say how to import.

A stored run or export imports only modules that are the user's own. `trust_code` lets it import
any module that it names, which runs that module's code.
"""

import contextlib
import dataclasses
import logging
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from seedbed import launch
from seedbed.config.trust import trusting
from seedbed.config.user_code import remember_user_modules
from seedbed.config.validation import overridden
from seedbed.data.records.indexing import indexing_together
from seedbed.data.splits import Splits
from seedbed.devices import runtime
from seedbed.devices.chips import Machine
from seedbed.devices.cluster import membership
from seedbed.devices.hosts import join
from seedbed.devices.mesh import Layout
from seedbed.errors import DataError, InputError
from seedbed.experiment.comparison import comparison_message
from seedbed.experiment.config import Experiment
from seedbed.experiment.folder import Origin, RunFolder, Step
from seedbed.experiment.stored_config import refuse_masked_credentials, with_all_types
from seedbed.exports import format_for
from seedbed.importers.report import ImportReport
from seedbed.importers.translate import ImportOptions
from seedbed.pretrained import open_weights
from seedbed.resolve.continuation import Continued
from seedbed.resolve.experiment import load_config, resolve
from seedbed.resolve.reading import as_written, foreign_file, import_if_foreign
from seedbed.resolve.rescale import rescaled
from seedbed.runs.run import Folders, Run
from seedbed.runs.samples import sample_folder, sample_results
from seedbed.runs.sources import EnsembleSource, FolderSource, Weights, open_source
from seedbed.runs.watch import follow
from seedbed.scores import Scores
from seedbed.storage import Location
from seedbed.task.decoding import with_decoding_for
from seedbed.training import check as checking
from seedbed.training.check import CheckReport
from seedbed.training.fit import fitted
from seedbed.training.job import Job, fill_in_from_data, refuse_sets_without_a_split
from seedbed.training.loop import OnStep, Trainer
from seedbed.training.resume import find_start
from seedbed.training.signals import stop_requests

logger = logging.getLogger(__name__)

MAX_PROCESSES = 64


def show(
    config: str | Path | Experiment,
    *overrides: str,
    base: str | None = None,
    allow: Sequence[str] = (),
    as_upstream: bool = False,
    trust_code: bool = False,
) -> str:
    """Returns the resolved config as YAML that runs on its own. Credentials are masked."""
    options = ImportOptions(base, allow, as_upstream)
    with trusting(trust_code):
        return load_config(*import_if_foreign(config, overrides, options)).to_yaml()


def import_config(
    file: str | Path,
    *overrides: str,
    base: str | None = None,
    allow: Sequence[str] = (),
    as_upstream: bool = False,
) -> ImportReport:
    """Imports another framework's config, and reports what became of every key.

    If the import is refused, the error is raised when `report.experiment` is read.
    """
    imported = foreign_file(Path(file), overrides, ImportOptions(base, allow, as_upstream))
    if not imported:
        fault = "is not a file"
        if os.path.isfile(file):
            fault = "is not a config of AXLearn, Model Garden or Trax"
        raise InputError(f"{file}: {fault}. For Seedbed's own configs, use `seedbed show`.")
    report = imported.report
    if isinstance(report.result, Experiment):
        return dataclasses.replace(report, result=overridden(report.result, imported.overrides))
    return report


def check(
    config: str | Path | Experiment,
    *overrides: str,
    data: str | Path | None = None,
    lr_at: Sequence[int] = (),
    on: str | None = None,
    base: str | None = None,
    allow: Sequence[str] = (),
    as_upstream: bool = False,
    trust_code: bool = False,
) -> CheckReport:
    """Compiles a train step from shapes alone, and reports its size. Data is optional.

    `on` names GPUs to compile for in place of this machine's devices, such as `h100:64`. The report
    then has a `plan`.
    """
    machine = None if on is None else Machine.parse(on)
    runtime.configure()
    if any(step < 0 for step in lr_at):
        raise InputError("--lr-at counts the updates that are done, from 0.")
    options = ImportOptions(base, allow, as_upstream, min_devices=machine.devices if machine else 1)
    with trusting(trust_code):
        experiment, splits = resolve(
            *import_if_foreign(_trainable(config), overrides, options), data
        )
    if experiment.data.train:
        refuse_sets_without_a_split(experiment)
        try:
            splits["train"]
        except DataError as error:
            logger.warning("Checking without the data. %s", error)
        else:
            experiment = fill_in_from_data(_fitted_to_images(experiment, splits), splits)
            task = experiment.task.build()
            for name in experiment.data.split_names if data else ():
                task.check_split(splits[name])
    return checking.check(experiment, lr_at, machine)


def train(
    config: str | Path | Experiment,
    *overrides: str,
    out: str | Location,
    data: str | Path | None = None,
    fake_data: bool = False,
    stop_at: int | None = None,
    fit: bool = False,
    rescale: bool = False,
    from_run: str | Location | None = None,
    accept_changes: bool = False,
    processes: int | None = None,
    base: str | None = None,
    allow: Sequence[str] = (),
    as_upstream: bool = False,
    trust_code: bool = False,
    on_step: OnStep | None = None,
) -> Run:
    """Trains into the folder `out`, or resumes the run in it. Keywords are the CLI's flags."""
    source = train_without_loading(
        config,
        overrides,
        out=out,
        data=data,
        fake_data=fake_data,
        stop_at=stop_at,
        fit=fit,
        rescale=rescale,
        from_run=from_run,
        accept_changes=accept_changes,
        processes=processes,
        base=base,
        allow=allow,
        as_upstream=as_upstream,
        trust_code=trust_code,
        on_step=on_step,
    )
    return Run(source)


def train_without_loading(
    config: str | Path | Experiment,
    overrides: Sequence[str],
    *,
    out: str | Location,
    data: str | Path | None,
    fake_data: bool,
    stop_at: int | None,
    fit: bool,
    rescale: bool,
    from_run: str | Location | None,
    accept_changes: bool,
    processes: int | None,
    base: str | None,
    allow: Sequence[str],
    as_upstream: bool,
    trust_code: bool,
    on_step: OnStep | None,
) -> FolderSource:
    """Does what `train` does, but reads no weights at the end, since they may not fit one host."""
    if stop_at is not None and stop_at < 1:
        raise InputError("--stop-at must be 1 or more.")
    if fake_data and data is not None:
        raise InputError("Give --data or --fake-data, not both.")
    launches = processes is not None and _must_launch(processes)
    if not launches:
        runtime.expect_training()
        join()  # An import may count the cluster's devices.
    options = ImportOptions(base, allow, as_upstream, min_devices=processes or 1)
    with trusting(trust_code):
        config, ours = import_if_foreign(_trainable(config), overrides, options)
    if rescale and len(ours) < len(overrides):
        raise InputError(
            "--rescale needs overrides in Seedbed's spelling, such as train.batch_size."
        )
    request: dict[str, Any] = {
        "overrides": ours,
        "out": str(out),
        "data": None if data is None else str(data),
        "fake_data": fake_data,
        "stop_at": stop_at,
        "fit": fit,
        "rescale": rescale,
        "from_run": None if from_run is None else str(from_run),
        "accept_changes": accept_changes,
        "trust_code": trust_code,
    }
    if processes and launches:
        sent = config.to_tree() if isinstance(config, Experiment) else str(config)
        launch.supervise(request | {"config": sent}, processes, on_step)
    else:
        train_here(config, on_step=on_step, **request)
    # Workers have imported the types of this config already, with the user's consent.
    with trusting(trust_code or launches):
        return FolderSource(out)


def train_here(
    config: str | Path | Experiment,
    *,
    overrides: Sequence[str],
    out: str,
    data: str | None,
    fake_data: bool,
    stop_at: int | None,
    fit: bool,
    rescale: bool,
    from_run: str | None,
    accept_changes: bool,
    trust_code: bool,
    on_step: OnStep | None,
) -> None:
    """Does this process's share of `train`. Each worker of `--processes` calls it."""
    folder, origin = RunFolder(out), None if from_run is None else Origin.parse(from_run)
    runtime.expect_training()
    hosts = join()  # Before reading a checkpoint starts JAX's backend.
    folder.check_access()
    with trusting(trust_code), indexing_together(hosts):
        continued = Continued.find(folder, origin)
        experiment, splits = resolve(config, overrides, data, fake_data, continued)
        refuse_masked_credentials(experiment.to_tree())
        earlier = continued.config if continued else None
        experiment = _fitted_to_images(experiment, splits, earlier)
        experiment = fill_in_from_data(experiment, splits, earlier)
        if rescale:
            experiment = rescaled(as_written(config), experiment, overrides)
    remember_user_modules(experiment)
    if fit:
        stored = folder.read_config() if folder.checkpoints.steps() else None
        experiment = fitted(experiment, Layout(experiment.mesh, hosts), stored)
    with indexing_together(hosts):
        job = Job(experiment, splits, hosts)
    with stop_requests() as signals, folder.locked() if hosts.is_lead else contextlib.nullcontext():
        job.announce()
        trainer = Trainer(
            job, folder, find_start(job, folder, origin, accept_changes, rescale), signals
        )
        trainer.run(stop_at, on_step if hosts.is_lead else None)


def load(
    run: str | Location,
    *overrides: str,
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
        sources = [open_source(each, overrides) for each in (run, *others)]
    source = EnsembleSource(sources) if others else sources[0]
    opened = _announced(Run(source, step=step, weights=weights))
    return opened if temperature is None else opened.with_temperature(temperature)


def evaluate(
    run: str | Location,
    *overrides: str,
    data: str | Path | None = None,
    split: str | None = None,
    step: Step = "last",
    weights: Weights | None = None,
    ensemble: Sequence[str | Location] = (),
    temperature: float | None = None,
    calibrate: bool = False,
    ood: Folders | None = None,
    trust_code: bool = False,
) -> list[Scores]:
    """Returns the scores of `split`, or else of every evaluation set and every split but train."""
    if calibrate and temperature is not None:
        raise InputError("Give --calibrate or --temperature, not both.")
    with trusting(trust_code):
        opened = load(
            run, *overrides, step=step, weights=weights, ensemble=ensemble, temperature=temperature
        )
    return (opened.calibrated(data, split) if calibrate else opened).evaluate(data, split, ood)


def watch(
    run: str | Location,
    *overrides: str,
    data: str | Path | None = None,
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
    for opened in follow(run, overrides, weights, timeout, trust_code):
        yield from _announced(opened).evaluate(data, split)


def predict(
    run: str | Location,
    files: Any,
    *,
    step: Step = "last",
    weights: Weights | None = None,
    ensemble: Sequence[str | Location] = (),
    temperature: float | None = None,
    output: str | Location | None = None,
    min_score: float | None = None,
    ids_from: str | Path | None = None,
    embeddings: bool = False,
    trust_code: bool = False,
) -> list[Scores]:
    """Returns a result for each file, array or row of a table. A folder stands for its files.

    With `embeddings`, a classifier adds each input's pooled features, as `embedding`.

    A detector keeps what scores `min_score` or more. It writes COCO results and pictures into the
    folder `output`, with the image ids of the COCO file `ids_from`.
    """
    with trusting(trust_code):
        opened = load(run, step=step, weights=weights, ensemble=ensemble, temperature=temperature)
    return opened.predict(
        files, output=output, min_score=min_score, ids_from=ids_from, embeddings=embeddings
    )


def sample(
    run: str | Location,
    *overrides: str,
    prompt: str | None = None,
    count: int = 1,
    length: int | None = None,
    temperature: float = 1.0,
    top_k: int | None = None,
    seed: int = 0,
    output: str | Location | None = None,
    step: Step = "last",
    weights: Weights | None = None,
    trust_code: bool = False,
) -> list[Scores]:
    """Draws from a sequence model. Each result has `tokens`, and `text` or a picture's `file`.

    Pictures go into the folder `output`, by default RUN/samples. Texts go there if it is given.
    """
    opened = load(run, *overrides, step=step, weights=weights, trust_code=trust_code)
    folder = sample_folder(opened, output)
    samples = opened.sample(
        prompt, count=count, length=length, temperature=temperature, top_k=top_k, seed=seed
    )
    return sample_results(samples, folder)


def export(
    run: str | Location,
    target: str | Location,
    *,
    format: str | None = None,
    step: Step = "last",
    weights: Weights | None = None,
    trust_code: bool = False,
) -> Location:
    """Writes the model as safetensors, stablehlo or onnx. By default, `target`'s ending decides."""
    format = format_for(target, format)
    opened = load(run, step=step, weights=weights, trust_code=trust_code)
    if comparison := comparison_message(opened.path, opened.config, opened.metrics, opened.step):
        logger.info("%s", comparison)
    return opened.export(target, format)


def _trainable(config: str | Path | Experiment) -> str | Path | Experiment:
    """Imports the training-only types, which are placeholders in the config of an opened run."""
    return with_all_types(config) if isinstance(config, Experiment) else config


def _must_launch(processes: int) -> bool:
    if member := membership(os.environ):
        if member.processes != processes:
            raise InputError(
                f"--processes is {processes}, but the cluster has started {member.processes}. "
                "Make them agree, or leave the flag out."
            )
        return False
    if not 1 <= processes <= MAX_PROCESSES:
        raise InputError(f"--processes must be from 1 to {MAX_PROCESSES}.")
    return True


def _announced(run: Run) -> Run:
    logger.info("%s", run.description)
    return run


def _fitted_to_images(
    experiment: Experiment, splits: Splits, continued: Experiment | None = None
) -> Experiment:
    earlier = continued.task if continued else None
    return experiment.replace(task=with_decoding_for(experiment.task, splits["train"], earlier))
