"""What the name maps are written with.

A map takes the saved object of one part, and yields the path of each of Seedbed's layers with the
Keras layer that it comes from. The layers' own variables are renamed here. A kernel whose shape
differs only in sides of 1, as a depthwise or a 1x1 one does, is reshaped without being asked.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from seedbed.pretrained.formats.object_graph import Node
from seedbed.pretrained.weights import TargetModel

_LEAVES = {
    "kernel": "kernel",
    "depthwise_kernel": "kernel",
    "bias": "bias",
    "gamma": "scale",
    "beta": "bias",
    "moving_mean": "mean",
    "moving_variance": "variance",
}
_SEPARABLE_LEAVES = {
    "depthwise_kernel": "depthwise/kernel",
    "pointwise_kernel": "kernel",
    "bias": "bias",
}


class Rearranged(NamedTuple):
    """One of Seedbed's arrays, which `layout` makes of the values of some variables.

    It may only move values, since it is applied to the optimizer's slots too. For shapes that it
    does not expect, it may raise a `ValueError`.
    """

    variables: Sequence[Node]
    layout: Callable[..., np.ndarray] = np.asarray


Names = Iterator[tuple[str, Node | Rearranged]]
"""Seedbed's paths, each with a Keras layer, a single variable or a rearrangement of variables."""

NameMap = Callable[[Node, TargetModel], Names]


def under(prefix: str, names: Names) -> Names:
    """Puts the paths into the part `prefix`."""
    return ((f"{prefix}/{path}", source) for path, source in names)


def renamed(part: Node, table: Mapping[str, str]) -> Names:
    """Applies a table from paths of attributes, such as `_gate/_reduce`, to Seedbed's paths."""
    return ((ours, part[theirs]) for theirs, ours in table.items())


def numbered(template: str, layers: Iterable[Node]) -> Names:
    """Names the layers of a list by their positions, as in `conv{}`."""
    return ((template.format(number), layer) for number, layer in enumerate(layers))


def conv_bn(path: str, unit: Node) -> Names:
    """Names the two halves of the `ConvBN` layer of Darknet and YOLO."""
    return renamed(unit, {"conv": f"{path}/conv", "bn": f"{path}/norm"})


def in_creation_order(layers: Iterable[Node]) -> list[Node]:
    """Sorts layers of one class by the numbers that Keras gave them, such as `conv2d_7`.

    A functional model saves its layers by their depth, which interleaves parallel branches.
    """
    return sorted(
        layers, key=lambda layer: int(re.sub(".*?([0-9]*)$", r"0\1", layer.name, count=1))
    )


def variables_by_path(names: Names) -> dict[str, Rearranged]:
    """Expands each layer into its variables, and leaves out what the checkpoint lacks."""
    found = {}
    for path, source in names:
        if isinstance(source, Rearranged):
            found[path] = source
        elif source.key:
            found[path] = Rearranged([source])
        else:
            leaves = _SEPARABLE_LEAVES if source["pointwise_kernel"] else _LEAVES
            for theirs, ours in leaves.items():
                if source[theirs].key:
                    found[f"{path}/{ours}"] = Rearranged([source[theirs]])
    return {
        path: source
        for path, source in found.items()
        if source.variables and all(variable.key for variable in source.variables)
    }
