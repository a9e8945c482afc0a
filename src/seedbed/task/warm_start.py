"""The optional part of a task's contract that lets it start from another model's weights."""

import contextlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pydantic

from seedbed.backbones import BackboneConfig
from seedbed.config.base import Tree
from seedbed.data import SourceConfig


class Block(NamedTuple):
    """Consecutive positions on an axis that stand for one thing, such as a class."""

    key: Hashable
    """Identifies the block across models. Blocks of unequal size share their first rows."""
    size: int = 1
    kind: str = ""
    """A plural noun, such as `classes`. Blocks without one are left out of reports."""
    name: str = ""
    """What reports call the block. If it has no name, they count its rows."""


class Axis(NamedTuple):
    """What the positions on one axis of a tensor stand for, in order."""

    blocks: Sequence[Block]
    is_input: bool = False
    """Whether new positions start at zero, so that a new input leaves the layer's output alone."""

    @property
    def size(self) -> int:
        """The number of positions."""
        return sum(block.size for block in self.blocks)


Axes = Mapping[str, Mapping[int, Axis]]
"""The named axes of a model's tensors, by path and then by the axis's number."""


class Reset(NamedTuple):
    """Layers that start fresh. The warning reads "SUBJECT is reset: REASON"."""

    parts: tuple[str, ...]
    """The prefixes of the layers' paths."""
    reason: str
    subject: str = "The head"


class WarmStart:
    """How a family of models starts from `init.weights`. A subclass may override any member.

    `own` and `source` are task settings as plain data, because validating the source's would
    import the types that they name. A published model states only some of its settings.
    """

    architecture: tuple[str, ...] = ()
    """Dotted keys of the settings that the weights outside the backbone depend on."""

    inputs: tuple[str, ...] = ("image.size", "eval_transforms")
    """Dotted keys of the settings that change predictions, although any value suits the weights."""

    learned: tuple[str, ...] = ()
    """Fields that `TaskConfig.for_data` fills in, and that `carry_over` then adjusts."""

    output_layer: str = "head"
    """The path of the dense layer, if there is one, whose width is the number of classes."""

    head_parts: tuple[str, ...] = ("head/",)
    """The prefixes of the layers that start fresh if the backbone's features change meaning."""

    def shared_parts(self, source_type: str) -> tuple[str, ...]:
        """Returns the prefixes of the paths that another built-in type of task can supply."""
        return ("backbone/",)

    def adoptable(self, own: Tree, source: Tree, train: SourceConfig | None) -> Tree:
        """Returns the source's settings in the form that this task takes for the data `train`."""
        return source

    def adopted_groups(self, own: Tree, source: Tree, replaces: bool) -> Tree:
        """Returns the fields that are taken whole from the same task, even with another type.

        With `replaces`, an override names the weights, so what the config states gives way.
        """
        return {}

    def carry_over(self, task: Any, source: Tree, may_grow: bool) -> Any:
        """Merges what the source learned from its data into `task`, just after `for_data`.

        Without `may_grow`, the source is a checkpoint that is being continued, so its shapes stay.
        """
        return task

    def axes(self, task: Tree) -> Axes:
        """Returns what the rows of the model's tensors stand for. The rest load by position."""
        return {}

    def comparable(self, own: Tree, source: Tree) -> Tree:
        """Returns the source's settings with its names spelt as `own` spells them, for `axes`."""
        return source

    def conventions(self, task: Tree) -> dict[str, Any]:
        """Returns, by dotted key, the settings that weights depend on but shapes do not reveal.

        Loading warns if the source's differ. `task` may be incomplete, or of another family.
        """
        found: dict[str, Any] = {}
        with contextlib.suppress(KeyError, TypeError, pydantic.ValidationError):
            found |= {f"image.{name}": task["image"][name] for name in ("mean", "std")}
            # Validating any other type would import its module, and so run its code.
            if task["backbone"]["type"] in BackboneConfig.types:
                backbone = BackboneConfig.model_validate(task["backbone"])
                found |= {f"backbone.{key}": value for key, value in backbone.conventions().items()}
        return found

    def bridged(
        self, arrays: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]
    ) -> tuple[dict[str, Any], dict[str, tuple[int, ...]]]:
        """Returns the source's arrays and the model's shapes, ready to be matched.

        An override leaves out what only one of the two needs to have, which then starts fresh.
        """
        return dict(arrays), dict(shapes)

    def find_reset(
        self, arrays: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]
    ) -> Reset | None:
        """Returns the layers that cannot start from `arrays`, even after matching rows by name.

        By default that is `output_layer`, if it differs only in its number of outputs.
        """
        kernel_path = f"{self.output_layer}/kernel"
        kernel = arrays.get(kernel_path)
        bias = arrays.get(f"{self.output_layer}/bias")
        if kernel is None or bias is None or len(shapes.get(kernel_path, ())) != 2:
            return None
        inputs, outputs = shapes[kernel_path]
        if kernel.shape != (inputs, *bias.shape) or bias.size == outputs:
            return None
        reason = f"it was made for {bias.size:,} classes, and the model has {outputs:,}"
        return Reset((f"{self.output_layer}/",), reason)


def only_one_has(prefix: str, source_paths: Iterable[str], own_paths: Iterable[str]) -> bool:
    """Returns whether exactly one of two models has paths with this prefix."""
    in_source = any(path.startswith(prefix) for path in source_paths)
    return in_source != any(path.startswith(prefix) for path in own_paths)


def class_outputs(classes: Iterable[Any], outputs: Iterable[int], size: int) -> list[Block]:
    """Returns a block for each of a head's `size` outputs, given the output of each class."""
    names = dict(zip(outputs, map(str, classes), strict=True))
    return [
        Block(names[n], 1, "classes", names[n]) if n in names else Block(("spare", n))
        for n in range(size)
    ]
