"""`train`, and the share of it that each process does."""

import contextlib
import os
from collections.abc import Sequence
from typing import NamedTuple

import jax

from seedbed import launch
from seedbed.api.preparing import fitted_to_images, imported_for_training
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
from seedbed.resolve.reading import ConfigLike, as_written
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


class TrainRequest(NamedTuple):
    """The arguments of `train` that each process needs, in types that JSON can hold."""

    overrides: Sequence[str]
    out: str
    data: str | None = None
    fake_data: bool = False
    stop_at: int | None = None
    fit: bool = False
    rescale: bool = False
    from_run: str | None = None
    accept_changes: bool = False
    trust_code: bool = False

    @property
    def origin(self) -> Origin | None:
        """The checkpoint that `from_run` names."""
        return None if self.from_run is None else Origin.parse(self.from_run)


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
    request = TrainRequest(
        overrides=override_texts(overrides),
        out=str(out),
        data=data_path(data),
        fake_data=fake_data,
        stop_at=stop_at,
        fit=fit,
        rescale=rescale,
        from_run=None if from_run is None else str(from_run),
        accept_changes=accept_changes,
        trust_code=trust_code,
    )
    options = ImportOptions(base, allow, as_upstream)
    with with_notebook_progress(on_step) as advance:
        source = train_without_loading(config, request, options, processes, eager, advance)
    return Run(source)


def train_without_loading(
    config: ConfigLike,
    request: TrainRequest,
    options: ImportOptions,
    processes: int | None,
    eager: bool,
    on_step: OnStep | None,
) -> FolderSource:
    """Does what `train` does, but reads no weights at the end, since they may not fit one host."""
    if request.stop_at is not None and request.stop_at < 1:
        raise InputError("--stop-at must be 1 or more.")
    if request.fake_data and request.data is not None:
        raise InputError("Give --data or --fake-data, not both.")
    if eager and processes is not None:
        raise InputError("--eager trains in this process, so leave out --processes.")
    launches = processes is not None and _must_launch(processes)
    if not launches:
        runtime.expect_training()
        join()  # An import may count the cluster's devices.
    options = options._replace(min_devices=processes or 1)
    with trusting(request.trust_code):
        config, ours = imported_for_training(config, request.overrides, options, request.rescale)
    request = request._replace(overrides=ours)
    if processes and launches:
        launch.supervise(request._asdict() | {"config": plain_tree(config)}, processes, on_step)
    else:
        with jax.disable_jit() if eager else contextlib.nullcontext():
            train_here(config, request, on_step)
    # Workers have imported the types of this config already, with the user's consent.
    with trusting(request.trust_code or launches):
        return FolderSource(request.out)


def train_here(config: ConfigLike, request: TrainRequest, on_step: OnStep | None) -> None:
    """Does this process's share of `train`. Each worker of `--processes` calls it."""
    folder, origin = RunFolder(request.out), request.origin
    runtime.expect_training()
    hosts = join()  # Before reading a checkpoint starts JAX's backend.
    folder.check_access()
    job = prepare_job(config, request, folder, hosts)
    with stop_requests() as signals, folder.locked() if hosts.is_lead else contextlib.nullcontext():
        job.announce()
        trainer = Trainer(
            job,
            folder,
            find_start(job, folder, origin, request.accept_changes, request.rescale),
            signals,
        )
        trainer.run(request.stop_at, on_step if hosts.is_lead else None)


def prepare_job(
    config: ConfigLike,
    request: TrainRequest,
    folder: RunFolder,
    hosts: Hosts,
    previous: Job | None = None,
) -> Job:
    """Resolves the config and opens the data of the run in `folder`, without writing to it."""
    overrides = request.overrides
    with trusting(request.trust_code), indexing_together(hosts):
        continued = Continued.find(folder, request.origin)
        experiment, splits = resolve(
            config,
            overrides,
            request.data,
            request.fake_data,
            continued,
            follows_data=not request.rescale,
        )
        refuse_masked_credentials(experiment.to_tree())
        earlier = continued.config if continued else None
        experiment = fitted_to_images(experiment, splits, earlier)
        experiment = fill_in_from_data(experiment, splits, earlier)
        if request.rescale:
            experiment = rescaled(as_written(config), experiment, overrides)
    remember_user_modules(experiment)
    if request.fit:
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
