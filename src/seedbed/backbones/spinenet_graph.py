"""What all SpineNets share: a graph of blocks, each of which reads a sum of earlier ones."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jax import Array

from seedbed.backbones.base import LayerPaths
from seedbed.nn import Activation, Mode, activate

_FIRST_SEARCHED = 2
"""The blocks before this index follow the stem in sequence."""


class Node(NamedTuple):
    """One block of the graph, with the indices of the earlier ones that its input sums."""

    level: int
    parents: tuple[int, ...] = ()
    """These are resampled to the block's level first."""
    extras: tuple[int, ...] = ()
    """These already have its shape, and are added as they are."""


class Graph(NamedTuple):
    """The blocks that a network needs for its output levels."""

    nodes: dict[int, Node]
    """The blocks by their index in the whole graph, in the order in which they run."""
    outputs: dict[int, int]
    """The index of the block that gives each level."""

    @classmethod
    def of(cls, nodes: Sequence[Node], outputs: dict[int, int]) -> "Graph":
        """Keeps those of `nodes` on which the outputs depend."""
        needed = set(outputs.values())
        for index in reversed(range(len(nodes))):
            if index in needed:
                needed |= {*nodes[index].parents, *nodes[index].extras}
        return cls({index: nodes[index] for index in sorted(needed)}, outputs)

    def layer_paths(self) -> LayerPaths:
        """Returns the stem, and then each block with its links and its outputs."""
        layers: LayerPaths = [("stem/",)]
        for index, node in self.nodes.items():
            links = [f"link{parent}_{index}/" for parent in node.parents]
            outputs = [f"output{level}/" for level, own in self.outputs.items() if own == index]
            layers.append((*links, f"node{index}/", *outputs))
        return layers

    def run(
        self, model: Any, activation: Activation, images: Array, mode: Mode
    ) -> dict[int, Array]:
        """Returns the feature maps of a model whose layers are named as in `layer_paths`."""
        maps: dict[int, Array] = {}
        x = model.stem(images, mode)
        for index, (level, parents, extras) in self.nodes.items():
            if parents:
                size = tuple(math.ceil(side / 2**level) for side in images.shape[1:3])
                parts = [
                    getattr(model, f"link{parent}_{index}")(maps[parent], size, mode)
                    for parent in parents
                ]
                parts += [maps[extra] for extra in extras]
                x = activate(activation, sum(parts[1:], parts[0]))
            x = maps[index] = getattr(model, f"node{index}")(x, mode.fork(f"node{index}"))
        return {
            level: getattr(model, f"output{level}")(maps[index], mode)
            for level, index in sorted(self.outputs.items())
        }


def drop_rate(stochastic_depth: float, index: int, blocks: int) -> float:
    """Returns the probability of skipping a block. It rises along the searched blocks."""
    progress = max(index - _FIRST_SEARCHED + 1, 0) / (blocks - _FIRST_SEARCHED)
    return stochastic_depth * progress
