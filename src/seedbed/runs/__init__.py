"""What is done with a run that has a checkpoint."""

from seedbed.runs.run import Run

__all__ = ["Run"]
