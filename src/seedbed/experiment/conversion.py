"""What is particular to a run that was made from another trainer's checkpoint."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from seedbed.data import Source
from seedbed.task import TaskConfig

logger = logging.getLogger(__name__)


class Conversion(NamedTuple):
    """What `seedbed convert` took from a checkpoint. A run stores it as `conversion.json`."""

    checkpoint: str
    stack: str
    """The trainer that wrote it."""
    step: int
    carried: Sequence[str]
    """A phrase for each thing that was taken from it."""
    not_carried: Sequence[str]
    """A sentence for each thing that it lacks, or that has no place in the run."""

    def summary(self, run: str) -> str:
        """Returns the account as a few lines of text."""
        lines = [f"Converted a checkpoint of {self.stack} into {run}, at step {self.step}."]
        lines += ["Carried over:", *(f"  {phrase}" for phrase in self.carried)]
        lines += ["Not carried over:", *(f"  {sentence}" for sentence in self.not_carried)]
        return "\n".join(lines)


def with_classes_of(task: TaskConfig, split: Source) -> TaskConfig:
    """Fills in a converted run's task from a split, and warns if the classes may be misplaced."""
    filled = task.with_classes_by_id(split).for_data(split)
    if split.classes is None and (found := len(filled.build().labels)):
        outputs = len(task.for_fake_data().build().labels)
        if found < outputs:
            logger.warning(
                "The checkpoint names no classes, so the %d of this data stand for the first of "
                "its %d. If upstream numbered them otherwise, list them all in task.classes.",
                found,
                outputs,
            )
    return filled
