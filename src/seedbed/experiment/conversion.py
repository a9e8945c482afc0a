"""The account that a run keeps of the other trainer's checkpoint from which it was made."""

from collections.abc import Sequence
from typing import NamedTuple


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
