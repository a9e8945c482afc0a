"""Chooses a threshold on the validation split, so that no other set chooses its own."""

import logging
from collections.abc import Callable, Sequence

from seedbed.errors import InputError
from seedbed.inference.evaluation import Evaluation
from seedbed.plurals import counted
from seedbed.scores import Scores
from seedbed.task.thresholds import BEST_THRESHOLD

logger = logging.getLogger(__name__)


def scores_of(sets: Sequence[Evaluation], validation: Callable[[], Evaluation]) -> list[Scores]:
    """Scores each set. If the task has a threshold, all are scored at that of validation.

    `validation` opens that split, in case it is not among the sets.
    """
    scores = {each.name: each.scores() for each in sets if each.threshold == "best"}
    others = [each for each in sets if each.name not in scores]
    if any(each.has_threshold for each in others):
        threshold = scores["validation"][BEST_THRESHOLD] if scores else best_threshold(validation)
        for each in others:
            each.threshold = threshold
    scores |= {each.name: each.scores() for each in others}
    return [scores[each.name] for each in sets]


def best_threshold(validation: Callable[[], Evaluation]) -> float | None:
    """Returns the validation split's choice, or None with a warning if it cannot be read."""
    try:
        split = validation()
        examples = counted(len(split.source), "validation example")
        logger.info("Choosing the threshold on %s.", examples)
        return split.scores()[BEST_THRESHOLD]
    except InputError as error:
        logger.warning("There are no scores at a threshold. %s", error)
        return None
