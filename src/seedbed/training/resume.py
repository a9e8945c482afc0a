"""Decides whether a run may go on from its checkpoint with the config and data at hand."""

import logging

from seedbed.config.inspection import differences
from seedbed.errors import InputError, some_of
from seedbed.training.experiment import Experiment

logger = logging.getLogger(__name__)

_NO_EFFECT_ON_WEIGHTS = (
    "version",
    "log",
    "checkpoint",
    "eval",
    "data.validation",
    "data.test",
    "data.extra",
    "data.workers",
    "data.max_unreadable",
)


def review_changes(old: Experiment, new: Experiment, same_records: bool, accepted: bool) -> None:
    """Shows every change, and refuses those that alter training unless they are accepted."""
    harmless = (*_NO_EFFECT_ON_WEIGHTS, *(f"task.{key}" for key in new.task.evaluation_only))
    changes = differences(old, new)
    weighty = [str(change) for change in changes if not change.is_under(*harmless)]
    if not same_records:
        weighty.append("data.train: its records were added to, removed, renamed or relabelled")
    if weighty and not accepted:
        listed = some_of(weighty, 40, "\n  ")
        raise InputError(
            f"The run in this folder was trained with another config:\n  {listed}\n"
            "Undo the changes, choose another --out, or add --accept-changes to go on with them."
        )
    for change in dict.fromkeys([*map(str, changes), *weighty]):
        logger.info("Changed: %s", change)
