"""The optional protocol of a task whose predictions end in non-maximum suppression."""

from typing import Protocol, runtime_checkable

from seedbed.task.base import Task


@runtime_checkable
class SuppressesBoxes(Protocol):
    """A `Task` that gives `export --no-nms`."""

    def without_nms(self) -> Task:
        """Returns the task that predicts every candidate box, with a score for each class.

        It raises InputError if the model cannot run without suppression.
        """
