"""Finds what has changed in the config, the data and the user's code since a checkpoint."""

import os
from typing import NamedTuple

from seedbed.checkpoints import Checkpoint
from seedbed.config.inspection import Difference, differences
from seedbed.config.user_code import changed_types
from seedbed.experiment.config import Experiment
from seedbed.training.job import Job

_NO_EFFECT_ON_WEIGHTS = (
    *("version", "log", "checkpoint", "eval", "callbacks", "profile", "recovery", "imported"),
    *("mesh", "init.reset_head", "train.remat", "train.steps_per_dispatch", "train.deterministic"),
    *("data.validation", "data.test", "data.extra", "data.workers", "data.max_unreadable"),
    "data.worker_type",
    "data.open_urls",
)


class Changes(NamedTuple):
    """The changes, each described in one line."""

    significant: list[str]
    """These alter training, so resuming with them needs `--accept-changes`."""
    harmless: list[str]


def changes_since(checkpoint: Checkpoint, old: Experiment, job: Job) -> Changes:
    """Compares `job` with the run that wrote `checkpoint`, whose config was `old`."""
    new = job.experiment
    harmless_keys = (*_NO_EFFECT_ON_WEIGHTS, *(f"task.{key}" for key in new.task.evaluation_only))
    is_same_data = job.has_data_of(checkpoint.notes)
    if "records" not in checkpoint.notes and not job.source.is_fake:
        # It is fresh from `seedbed convert`, so it has met no data that this could differ from.
        task = old.task.with_classes_by_id(job.source).for_data(job.source)
        old = old.replace(data=new.data, task=task)
        is_same_data = True
    is_content_known = bool(checkpoint.notes.get("content"))
    changes = Changes([], [])
    for change in differences(old, new):
        if change.is_under(*harmless_keys) or (
            is_same_data and _only_locates_the_data(change, is_content_known)
        ):
            changes.harmless.append(str(change))
        else:
            changes.significant.append(str(change))

    if not is_same_data:
        changes.significant.append(
            "data.train: its records were added to, removed, reordered or edited"
        )
    for name in changed_types(checkpoint.notes.get("code"), job.code):
        changes.significant.append(f"{name}: its source code has changed")
    old_examples = checkpoint.notes.get("selecting")
    if old_examples and job.selecting and job.selecting.content not in (None, old_examples):
        changes.significant.append(
            f"{job.selecting.name}: it has other examples than those that checkpoint.best has "
            "compared so far, so the search for the best would start again"
        )
    return changes


def _only_locates_the_data(change: Difference, is_content_known: bool) -> bool:
    """Returns whether the change only affects how the training data is found."""
    if change.is_under("data.train.skip_binary"):
        return True
    return _is_a_move(change) and (is_content_known or _names_a_folder_for_its_files(change))


def _is_a_move(change: Difference) -> bool:
    """Returns whether absolute paths of the training data were replaced by others."""
    values = []
    for side in (change.old, change.new):
        values.extend(side if type(side) is list else [side])
    are_paths = all(type(value) is str and os.path.isabs(value) for value in values)
    return change.is_under("data.train") and are_paths


def _names_a_folder_for_its_files(change: Difference) -> bool:
    """Returns whether a list of files has become the folder or the pattern that finds them."""
    if not (isinstance(change.old, list) and isinstance(change.new, list) and len(change.new) == 1):
        return False
    return os.path.commonpath(change.old).startswith(os.path.dirname(change.new[0]))
