"""Decides where a run starts: from scratch, at its own newest checkpoint, or at another run's."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from seedbed.checkpoints import Checkpoint
from seedbed.checkpoints.agreement import failing_together, require_shared
from seedbed.checkpoints.state import check_shapes
from seedbed.devices.hosts import Hosts
from seedbed.errors import InputError, some_of
from seedbed.experiment.folder import Origin, RunFolder
from seedbed.experiment.recovery import Recovery
from seedbed.experiment.stored_data import write_membership
from seedbed.storage import write_text
from seedbed.training.changes import changes_since
from seedbed.training.initial import refuse_moved_rows
from seedbed.training.job import Job
from seedbed.training.progress import Progress

logger = logging.getLogger(__name__)


class Start(NamedTuple):
    """The checkpoint to start from, if any, and the rollbacks that the run has made so far."""

    checkpoint: Checkpoint | None
    recoveries: list[Recovery]


def find_start(
    job: Job, folder: RunFolder, origin: Origin | None, accept_changes: bool, rescale: bool
) -> Start:
    """Returns where the run starts. Every host must call it.

    If the run cannot continue, this raises before it changes anything in the folder.
    """
    hosts = job.layout.hosts
    require_shared(folder.path, hosts)
    checkpoint = folder.checkpoints.open_newest(hosts)
    with failing_together(hosts):
        if hosts.is_lead:
            if checkpoint:
                _resume(job, folder, checkpoint, origin, accept_changes, rescale)
            elif origin:
                _branch(job, folder, origin, rescale)
            elif folder.config_file.exists():
                logger.info("%s has no checkpoint, so the run starts afresh.", folder.path)
                if folder.config_file.read_bytes() != job.experiment.to_yaml().encode():
                    folder.write_recoveries([])
            write_membership(folder, job.membership)
    if origin and not checkpoint:
        checkpoint = folder.checkpoints.open_newest(hosts)
    return Start(checkpoint, folder.read_recoveries())


def newest_on_all_hosts(folder: RunFolder, hosts: Hosts, suspect: int | None) -> Checkpoint | None:
    """Returns the checkpoint to roll back to. Every host must call it.

    The `suspect` step is set aside first, if it is the newest of several checkpoints.
    """
    store = folder.checkpoints
    if hosts.is_lead and suspect:
        steps = store.steps()
        if len(steps) > 1 and steps[-1] == suspect:
            store.set_aside_after(suspect - 1)
    checkpoint = store.open_newest(hosts)
    if hosts.is_lead and checkpoint:
        store.set_aside_after(checkpoint.step)
    return checkpoint


def _resume(
    job: Job,
    folder: RunFolder,
    checkpoint: Checkpoint,
    origin: Origin | None,
    accepted: bool,
    rescale: bool,
) -> None:
    if origin and not _started_from(origin, checkpoint.notes):
        place = str(origin.folder.path)
        if origin.step != "last":
            place += f":{origin.step}"
        raise InputError(
            f"{folder.path}: holds a run that did not start from {place}. "
            "Choose another --out, or leave out --from to resume it."
        )
    stored = folder.read_config()
    significant, harmless = changes_since(checkpoint, stored, job)
    if significant and not accepted:
        listed = some_of(significant, 40, "\n  ")
        raise InputError(
            f"The run in this folder was trained with another config or other data:\n  {listed}\n"
            "Undo the changes, choose another --out, or add --accept-changes to continue with them."
        )
    _refuse_unless_it_fits(job, folder, checkpoint)
    refuse_moved_rows(stored, job.experiment, str(folder.path))
    for change in (*significant, *harmless):
        logger.info("Changed: %s", change)
    if rescale and stored.train.batch_size != job.experiment.train.batch_size:
        logger.warning(
            "A run that resumes in its own folder keeps its step number, which now stands for a "
            "different number of examples. With --from and a new --out, --rescale converts the "
            "step too."
        )
    folder.checkpoints.set_aside_after(checkpoint.step)
    finished = checkpoint.step == job.clock.total_steps
    logger.info("%s at step %d.", "Already finished" if finished else "Resuming", checkpoint.step)


def _started_from(origin: Origin, notes: Mapping[str, Any]) -> bool:
    """Returns whether the run with these checkpoint notes was branched from `origin`.

    The command that began a branch also resumes it, even if the origin's `last` or `best` has moved
    on.
    """
    if origin.name != notes.get("origin"):
        return False
    steps = notes.get("origin_steps")
    if not steps or origin.step in steps:
        return True
    return isinstance(origin.step, str) and origin.folder.read_checkpoint(origin.step).step in steps


def _branch(job: Job, folder: RunFolder, origin: Origin, rescale: bool) -> None:
    """Copies the other run's checkpoint, so that the new run never needs that folder again."""
    origin_config = origin.folder.read_config()
    checkpoint = origin.folder.read_checkpoint(origin.step)
    origin_notes = {"origin": origin.name, "origin_steps": [origin.step, checkpoint.step]}
    logger.info("Starting from %s at step %d.", origin.folder.path, checkpoint.step)
    significant, harmless = changes_since(checkpoint, origin_config, job)
    for change in (*significant, *harmless):
        logger.info("Changed: %s", change)
    recoveries = [x for x in origin.folder.read_recoveries() if x.back_to <= checkpoint.step]
    ratio = origin_config.train.batch_size / job.experiment.train.batch_size
    if rescale and ratio != 1:
        step = max(round(checkpoint.step * ratio), 1)
        recoveries = []
        logger.info("Rescaled: step %d -> %d, to match the examples seen", checkpoint.step, step)
        checkpoint = checkpoint._replace(step=step)
    _refuse_unless_it_fits(job, origin.folder, checkpoint)
    refuse_moved_rows(origin_config, job.experiment, str(origin.folder.path))

    notes = Progress(job, checkpoint).notes() | origin_notes
    checkpoint = checkpoint._replace(notes=notes)
    folder.write_config(job.experiment)
    folder.write_recoveries(recoveries)
    if conversion := origin.folder.read_conversion():
        folder.write_conversion(conversion)
    write_membership(folder, job.membership)
    write_text(folder.metrics_file, "")
    folder.checkpoints.save(checkpoint)


def _refuse_unless_it_fits(job: Job, folder: RunFolder, checkpoint: Checkpoint) -> None:
    if checkpoint.step > job.clock.total_steps:
        raise InputError(
            f"{folder.path}: is at step {checkpoint.step}, past the config's "
            f"{job.clock.total_steps} steps. Make the run longer, or start a new one."
        )
    needed = job.train_step.state_shapes._replace(ema=None, loss_scale=None)
    check_shapes(needed, checkpoint.arrays, job.train_step.tables)
