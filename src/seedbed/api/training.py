"""`train`, and the share of it that each process does."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from seedbed import launch
from seedbed.api.preparing import fitted_to_images, trainable
from seedbed.config.python_values import Override, override_texts, plain_tree
from seedbed.config.trust import trusting
from seedbed.config.user_code import remember_user_modules
from seedbed.data.python_data import Data, data_path
from seedbed.data.records.indexing import indexing_together
from seedbed.devices import runtime
from seedbed.devices.cluster import membership
from seedbed.devices.hosts import Hosts, join
from seedbed.devices.mesh import Layout
from seedbed.errors import InputError
from seedbed.experiment.folder import Origin, RunFolder
from seedbed.experiment.stored_config import refuse_masked_credentials
from seedbed.importers.translate import ImportOptions
from seedbed.logs import quiet_libraries
from seedbed.resolve.continuation import Continued
from seedbed.resolve.experiment import resolve
from seedbed.resolve.reading import ConfigLike, as_written, import_if_foreign
from seedbed.resolve.rescale import rescaled
from seedbed.runs.run import Run
from seedbed.runs.sources import FolderSource
from seedbed.storage import Location
from seedbed.training.fit import fitted
from seedbed.training.job import Job, fill_in_from_data
from seedbed.training.loop import OnStep, Trainer
from seedbed.training.notebook import with_notebook_progress
from seedbed.training.resume import find_start
from seedbed.training.signals import stop_requests

MAX_PROCESSES = 64


@quiet_libraries()
def train(
    config: ConfigLike,
    *overrides: Override,
    out: str | Location,
    data: Data = None,
    fake_data: bool = False,
    stop_at: int | None = None,
    fit: bool = False,
    rescale: bool = False,
    from_run: str | Location | None = None,
    accept_changes: bool = False,
    processes: int | None = None,
    eager: bool = False,
    base: str | None = None,
    allow: Sequence[str] = (),
    as_upstream: bool = False,
    trust_code: bool = False,
    on_step: OnStep | None = None,
) -> Run:
    """Trains into the folder `out`, or resumes the run in it, and returns the run.

    Args:
        fake_data: Train on generated batches of the right shape.
        stop_at: Save and stop at this step, without changing the schedule.
        fit: Choose microbatches and rematerialisation for this machine's memory.
        rescale: Adapt the schedule to a new batch size, length or data set.
        from_run: Start from another run's checkpoint, given as `RUN` or `RUN:STEP`.
        accept_changes: Resume even though the config, the data or the code has changed.
        processes: Start this many local processes, and restart them if one dies.
        eager: Run without `jit`, so that `print` and breakpoints work.
        on_step: A function that is called with the progress of each step.
    """
    texts, path = override_texts(overrides), data_path(data)
    with with_notebook_progress(on_step) as advance:
        source = train_without_loading(
            config,
            texts,
            out=out,
            data=path,
            fake_data=fake_data,
            stop_at=stop_at,
            fit=fit,
            rescale=rescale,
            from_run=from_run,
            accept_changes=accept_changes,
            processes=processes,
            eager=eager,
            base=base,
            allow=allow,
            as_upstream=as_upstream,
            trust_code=trust_code,
            on_step=advance,
        )
    return Run(source)


def train_without_loading(
    config: ConfigLike,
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
    eager: bool,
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
    if eager and processes is not None:
        raise InputError("--eager trains in this process, so leave out --processes.")
    launches = processes is not None and _must_launch(processes)
    if not launches:
        runtime.expect_training()
        join()  # An import may count the cluster's devices.
    options = ImportOptions(base, allow, as_upstream, min_devices=processes or 1)
    with trusting(trust_code):
        config, ours = import_if_foreign(trainable(config), overrides, options)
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
        sent = plain_tree(config)
        launch.supervise(request | {"config": sent}, processes, on_step)
    else:
        with jax.disable_jit() if eager else contextlib.nullcontext():
            train_here(config, on_step=on_step, **request)
    # Workers have imported the types of this config already, with the user's consent.
    with trusting(trust_code or launches):
        return FolderSource(out)


def train_here(
    config: ConfigLike,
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
    job = prepare_job(
        config,
        overrides,
        folder,
        hosts,
        origin=origin,
        data=data,
        fake_data=fake_data,
        fit=fit,
        rescale=rescale,
        trust_code=trust_code,
    )
    with stop_requests() as signals, folder.locked() if hosts.is_lead else contextlib.nullcontext():
        job.announce()
        trainer = Trainer(
            job, folder, find_start(job, folder, origin, accept_changes, rescale), signals
        )
        trainer.run(stop_at, on_step if hosts.is_lead else None)


def prepare_job(
    config: ConfigLike,
    overrides: Sequence[str],
    folder: RunFolder,
    hosts: Hosts,
    *,
    origin: Origin | None = None,
    data: str | None = None,
    fake_data: bool = False,
    fit: bool = False,
    rescale: bool = False,
    trust_code: bool = False,
    previous: Job | None = None,
) -> Job:
    """Resolves the config and opens the data of the run in `folder`, without writing to it."""
    with trusting(trust_code), indexing_together(hosts):
        continued = Continued.find(folder, origin)
        experiment, splits = resolve(
            config, overrides, data, fake_data, continued, follows_data=not rescale
        )
        refuse_masked_credentials(experiment.to_tree())
        earlier = continued.config if continued else None
        experiment = fitted_to_images(experiment, splits, earlier)
        experiment = fill_in_from_data(experiment, splits, earlier)
        if rescale:
            experiment = rescaled(as_written(config), experiment, overrides)
    remember_user_modules(experiment)
    if fit:
        stored = folder.read_config() if folder.checkpoints.steps() else None
        experiment = fitted(experiment, Layout(experiment.mesh, hosts), stored)
    with indexing_together(hosts):
        return Job(experiment, splits, hosts, previous)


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
