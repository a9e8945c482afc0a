"""Where a run starts: afresh, at its own newest checkpoint, or at another run's."""

import logging
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from seedbed.checkpoints import Checkpoint
from seedbed.checkpoints.state import refuse_a_misfit
from seedbed.config.inspection import Difference, differences
from seedbed.config.user_code import changed_types
from seedbed.devices.hosts import Hosts
from seedbed.errors import InputError, some_of
from seedbed.experiment.config import Experiment
from seedbed.experiment.folder import Origin, RunFolder
from seedbed.experiment.recovery import Recovery
from seedbed.experiment.stored_data import write_membership
from seedbed.storage import write_text
from seedbed.training.initial import refuse_moved_rows
from seedbed.training.job import Job
from seedbed.training.progress import Progress

logger = logging.getLogger(__name__)

_NO_EFFECT_ON_WEIGHTS = (
    *("version", "log", "checkpoint", "eval", "callbacks", "profile", "recovery", "imported"),
    *("mesh", "init.reset_head", "train.remat", "train.steps_per_dispatch"),
    *("data.validation", "data.test", "data.extra", "data.workers", "data.max_unreadable"),
)


class Start(NamedTuple):
    checkpoint: Checkpoint | None
    recoveries: list[Recovery]


def find_start(
    job: Job, folder: RunFolder, origin: Origin | None, accept_changes: bool, rescale: bool
) -> Start:
    """Refuses before it changes anything in the folder. Every host must call it."""
    hosts, checkpoint = job.layout.hosts, None
    if hosts.is_lead:
        if checkpoint := folder.checkpoints.newest():
            _resume(job, folder, checkpoint, origin, accept_changes, rescale)
        elif origin:
            checkpoint = _branch(job, folder, origin, rescale)
        elif folder.config_file.exists():
            logger.info("%s has no checkpoint, so the run starts afresh.", folder.path)
            if folder.config_file.read_bytes() != job.experiment.to_yaml().encode():
                folder.write_recoveries([])
        write_membership(folder, job.membership)
    return Start(_on_all_hosts(checkpoint, folder, hosts), folder.read_recoveries())


def newest_on_all_hosts(folder: RunFolder, hosts: Hosts, suspect: int | None) -> Checkpoint | None:
    """For a roll-back. The `suspect` step is set aside, if it is the newest of several."""
    store, checkpoint = folder.checkpoints, None
    if hosts.is_lead:
        if suspect and store.steps()[1:][-1:] == [suspect]:
            store.set_aside_after(suspect - 1)
        if checkpoint := store.newest():
            store.set_aside_after(checkpoint.step)
    return _on_all_hosts(checkpoint, folder, hosts)


def _on_all_hosts(leads: Checkpoint | None, folder: RunFolder, hosts: Hosts) -> Checkpoint | None:
    step = hosts.from_lead(leads and leads.step)
    if hosts.is_lead or step is None:
        return leads
    if step not in folder.checkpoints.steps():
        raise InputError(
            f"{folder.path}: process {hosts.index} cannot see step {step}. Put the run folder on "
            "a file system that all hosts share, or in an object store."
        )
    return folder.checkpoints.read(step)


def _resume(
    job: Job,
    folder: RunFolder,
    checkpoint: Checkpoint,
    origin: Origin | None,
    accepted: bool,
    rescale: bool,
) -> None:
    if origin and not _started_from(origin, checkpoint.notes):
        place = (
            origin.folder.path if origin.step == "last" else f"{origin.folder.path}:{origin.step}"
        )
        raise InputError(
            f"{folder.path}: holds a run that did not start from {place}. "
            "Choose another --out, or leave out --from to resume it."
        )
    stored = folder.read_config()
    weighty, harmless = _changes(stored, job, checkpoint)
    if weighty and not accepted:
        listed = some_of(weighty, 40, "\n  ")
        raise InputError(
            f"The run in this folder was trained with another config or other data:\n  {listed}\n"
            "Undo the changes, choose another --out, or add --accept-changes to go on with them."
        )
    _refuse_unless_it_fits(job, folder, checkpoint)
    refuse_moved_rows(stored, job.experiment, str(folder.path))
    for change in (*weighty, *harmless):
        logger.info("Changed: %s", change)
    if rescale and stored.train.batch_size != job.experiment.train.batch_size:
        logger.warning(
            "In its own folder a run keeps its step number, which now stands for another count of "
            "examples. With --from and a new --out, --rescale converts the step too."
        )
    folder.checkpoints.set_aside_after(checkpoint.step)
    finished = checkpoint.step == job.clock.total_steps
    logger.info("%s at step %d.", "Already finished" if finished else "Resuming", checkpoint.step)


def _started_from(origin: Origin, notes: Mapping[str, Any]) -> bool:
    """The command that began a branch resumes it, even if its `last` or `best` has moved on."""
    if origin.name != notes.get("origin"):
        return False
    if not (steps := notes.get("origin_steps")) or origin.step in steps:
        return True
    return isinstance(origin.step, str) and origin.folder.read_checkpoint(origin.step).step in steps


def _branch(job: Job, folder: RunFolder, origin: Origin, rescale: bool) -> Checkpoint:
    """Copies the other run's checkpoint, so that the new run never needs that folder again."""
    theirs, checkpoint = origin.folder.read_config(), origin.folder.read_checkpoint(origin.step)
    origin_notes = {"origin": origin.name, "origin_steps": [origin.step, checkpoint.step]}
    logger.info("Starting from %s at step %d.", origin.folder.path, checkpoint.step)
    for changes in _changes(theirs, job, checkpoint):
        for change in changes:
            logger.info("Changed: %s", change)
    recoveries = [x for x in origin.folder.read_recoveries() if x.back_to <= checkpoint.step]
    ratio = theirs.train.batch_size / job.experiment.train.batch_size
    if rescale and ratio != 1:
        step, recoveries = max(round(checkpoint.step * ratio), 1), []
        logger.info("Rescaled: step %d -> %d, for as many examples", checkpoint.step, step)
        checkpoint = checkpoint._replace(step=step)
    _refuse_unless_it_fits(job, origin.folder, checkpoint)
    refuse_moved_rows(theirs, job.experiment, str(origin.folder.path))

    notes = Progress(job, checkpoint).notes() | origin_notes
    checkpoint = checkpoint._replace(notes=notes)
    folder.write_config(job.experiment)
    folder.write_recoveries(recoveries)
    write_membership(folder, job.membership)
    write_text(folder.metrics_file, "")
    folder.checkpoints.save(checkpoint)
    return checkpoint


def _changes(old: Experiment, job: Job, checkpoint: Checkpoint) -> tuple[list[str], list[str]]:
    """Those that alter training, and those that do not."""
    new = job.experiment
    free = (*_NO_EFFECT_ON_WEIGHTS, *(f"task.{key}" for key in new.task.evaluation_only))
    is_same_data = job.has_data_of(checkpoint.notes)
    is_content_known = bool(checkpoint.notes.get("content"))
    weighty: list[str] = []
    harmless: list[str] = []
    for change in differences(old, new):
        is_another_route = change.is_under("data.train.skip_binary") or (
            _is_a_move(change) and (is_content_known or _names_a_folder_for_its_files(change))
        )
        is_harmless = change.is_under(*free) or (is_same_data and is_another_route)
        (harmless if is_harmless else weighty).append(str(change))
    if not is_same_data:
        weighty.append("data.train: its records were added to, removed, reordered or edited")
    edited = changed_types(checkpoint.notes.get("code"), job.code)
    weighty += [f"{name}: its source code has changed" for name in edited]
    before = checkpoint.notes.get("selecting")
    if before and job.selecting and job.selecting.content not in (None, before):
        weighty.append(
            f"{job.selecting.name}: it has other examples than checkpoint.best has compared so "
            "far, so the search for the best would start again"
        )
    return weighty, harmless


def _is_a_move(change: Difference) -> bool:
    """Says whether only the place of the training data has changed."""
    values = [
        x for side in (change.old, change.new) for x in (side if type(side) is list else [side])
    ]
    return change.is_under("data.train") and all(
        type(x) is str and os.path.isabs(x) for x in values
    )


def _names_a_folder_for_its_files(change: Difference) -> bool:
    """Says whether a list of files has become the folder or the pattern that finds them."""
    if not (isinstance(change.old, list) and isinstance(change.new, list) and len(change.new) == 1):
        return False
    return os.path.commonpath(change.old).startswith(os.path.dirname(change.new[0]))


def _refuse_unless_it_fits(job: Job, folder: RunFolder, checkpoint: Checkpoint) -> None:
    if checkpoint.step > job.clock.total_steps:
        raise InputError(
            f"{folder.path}: is at step {checkpoint.step}, past the config's "
            f"{job.clock.total_steps} steps. Make the run longer, or start a new one."
        )
    needed = job.train_step.state_shapes._replace(ema=None, loss_scale=None)
    refuse_a_misfit(needed, checkpoint.arrays, job.train_step.tables)
