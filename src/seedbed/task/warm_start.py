"""The optional part of a task's contract that lets it take over another model's weights."""

from typing import Any

from seedbed.checkpoints.matching import Axes
from seedbed.config.base import Tree
from seedbed.data import SourceConfig


class WarmStart:
    """How a family of models takes over weights from `init.weights`. Every member is optional.

    `own` and `source` are task settings as plain data, because validating the source's would
    import the types that they name. A published model states only some of its settings.
    """

    architecture: tuple[str, ...] = ()
    """Dotted keys of the settings that the weights outside the backbone depend on."""

    inputs: tuple[str, ...] = ("image.size", "eval_transforms")
    """Dotted keys of the settings that change predictions, although any value suits the weights."""

    learned: tuple[str, ...] = ()
    """Fields that `TaskConfig.for_data` fills in, and that `carry_over` then adjusts."""

    def shared_parts(self, source_type: str) -> tuple[str, ...]:
        """The prefixes of the paths that another built-in type of task can supply."""
        return ("backbone/",)

    def adoptable(self, own: Tree, source: Tree, train: SourceConfig | None) -> Tree:
        """The source's settings in the form in which this task takes them for the data `train`."""
        return source

    def carry_over(self, task: Any, source: Tree, may_grow: bool) -> Any:
        """Merges what the source learned from its data into `task`, just after `for_data`.

        Without `may_grow`, the source is a checkpoint that is being continued, so its shapes stay.
        """
        return task

    def axes(self, task: Tree) -> Axes:
        """What the rows of the model's tensors stand for. Other tensors load by position."""
        return {}

    def comparable(self, own: Tree, source: Tree) -> Tree:
        """The source's settings with its names spelt as `own` spells them, for `axes`."""
        return source
