"""What is particular to a run that was made from another trainer's checkpoint."""

from collections.abc import Sequence
from typing import NamedTuple

from seedbed.data import Source
from seedbed.errors import DataError
from seedbed.task import TaskConfig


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
    """Fills in a converted run's task from a split, if that tells which output each class has."""
    filled = task.with_classes_by_id(split).for_data(split)
    if split.classes is None and (found := len(filled.build().labels)):
        outputs = len(task.for_fake_data().build().labels)
        if found < outputs:
            raise DataError(
                f"The checkpoint has {outputs:,} outputs and names no classes, and this data has "
                f"only {found:,}, so it is not known which output belongs to which class. List "
                "the classes in the order of the outputs in task.classes, or, if upstream's "
                "labels began at 1, set task.label_offset=1."
            )
    return filled
