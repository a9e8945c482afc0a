"""Decides whether to hold out a validation split, and whether a best checkpoint can be kept."""

import logging

from seedbed.data.holdout import NothingToHoldOutError
from seedbed.data.splits import Splits
from seedbed.errors import ConfigError
from seedbed.experiment.best import Best
from seedbed.experiment.config import Experiment
from seedbed.plurals import counted
from seedbed.resolve.continuation import Continued

logger = logging.getLogger(__name__)

DEFAULT_HOLDOUT = 0.1


def needs_holdout(experiment: Experiment, continued: Continued | None) -> bool:
    """Returns whether a validation split should be held out from the training data.

    A continued run keeps its earlier choice. A new one needs a split to score and to select by.
    """
    names = experiment.data.split_names
    if "validation" in names:
        return False
    if continued and not continued.config.data.validation:
        before = continued.config.data
        is_same_data = not continued.is_branch or before.train == experiment.data.train
        if before.holdout or is_same_data:
            return bool(before.holdout)
    return names == ["train"] or bool(experiment.checkpoint.best and not experiment.data.extra)


def with_default_holdout(splits: Splits) -> Splits:
    """Returns the splits with the default share held out, or unchanged if that is impossible."""
    divided = splits.holding_out(DEFAULT_HOLDOUT)
    try:
        held = divided["validation"]
    except NothingToHoldOutError as error:
        logger.warning("%s", error)
        return splits
    logger.info(
        "The data has no validation split, so about %s of %s is held out: %s.",
        f"{DEFAULT_HOLDOUT:.0%}",
        "it" if held.labels is None else "each class",
        counted(len(held), "example"),
    )
    return divided


def check_best_checkpoint(
    experiment: Experiment, continued: Continued | None, is_asked_for: bool
) -> Experiment:
    """Makes sure that a test split never selects the best checkpoint.

    Without a validation split, a recipe's `checkpoint.best` is turned off, and the user's is
    refused.
    """
    splits = {each.split for each in experiment.eval_sets().values()}
    if not is_asked_for and splits <= {"train", "test"}:
        return experiment.replace(checkpoint=experiment.checkpoint.replace(best=None))
    if not Best(experiment).is_on_test:
        return experiment
    before = continued.config if continued and not continued.is_branch else None
    if before and before.checkpoint.best and Best(before).is_on_test:
        logger.warning(
            "checkpoint.best selects nothing more in this run, which has only a test set."
        )
        return experiment
    raise ConfigError(
        "checkpoint.best: the test split would choose the checkpoint, so its score would be too "
        "optimistic. Select by a validation split, which data.holdout=0.1 makes."
    )
