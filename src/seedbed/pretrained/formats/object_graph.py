"""The Python objects that a TensorFlow checkpoint describes: its layers, lists and variables.

A tensor's key is only one of the paths that lead to it, and which one depends on what else was
saved. The graph has every path, each variable's Keras name, and the optimizers' slots.
"""

import collections
import re
from collections.abc import Collection, Iterator

import numpy as np
from google.protobuf.message import DecodeError

from seedbed.errors import InputError
from seedbed.pretrained.formats.tensor_bundle import TensorBundle
from seedbed.protos import message_class

_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_SCHEMA = {
    "Graph": "nodes:Object*",
    "Object": "children:Child* attributes:Attribute* slots:Slot*",
    "Child": "node:int32 name:string",
    "Attribute": "name:string full_name:string key:string",
    "Slot": "variable:int32 name:string node:int32",
}


class Node:
    """One saved object. A child that it lacks is an empty node, which is false.

    So a name map needs no checks: what it does not find is reported as missing from the checkpoint.
    """

    def __init__(self, bundle: TensorBundle | None = None) -> None:
        self._bundle = bundle
        self.children: dict[str, Node] = {}
        """Its attributes by name, or its items by key or position."""
        self.key: str | None = None
        """The key of its tensor, if it is a variable."""
        self.variable_name = ""
        """What Keras calls it, such as `conv2d_3/kernel`, if it is a variable."""
        self.slots: list[tuple[str, Node, Node]] = []
        """A legacy optimizer's slots: each one's name, the model's variable, and its own."""

    def __bool__(self) -> bool:
        return bool(self.children or self.key or self.slots)

    def __getitem__(self, path: str | int) -> "Node":
        """Returns the child with this name, or the descendant at a path such as `_convs/0`."""
        node = self
        for name in str(path).split("/"):
            node = node.children.get(name, Node())
        return node

    def __iter__(self) -> Iterator["Node"]:
        """Yields the items of a saved list."""
        return iter(self._numbered(""))

    @property
    def layers(self) -> list["Node"]:
        """A functional or sequential model's layers that have weights, from the input on."""
        return self._numbered("layer_with_weights-")

    @property
    def name(self) -> str:
        """What Keras calls a layer, such as `lateral_3`, as the names of its variables show."""
        for path, variable in self.variables():
            names = variable.variable_name.split("/")[: -len(path.split("/"))]
            return names[-1] if names else ""
        return ""

    @property
    def shape(self) -> tuple[int, ...]:
        """A variable's shape."""
        return self._bundle.shape(self.key) if self._bundle and self.key else ()

    def read(self) -> np.ndarray:
        """Returns a variable's value."""
        assert self._bundle is not None
        assert self.key is not None
        return self._bundle.read(self.key)

    def variables(self, skipping: Collection[str] = ()) -> Iterator[tuple[str, "Node"]]:
        """Yields each variable below it once, with the shortest path to it.

        It passes over the attributes whose names are in `skipping`.
        """
        seen = {self}
        waiting = collections.deque([("", self)])
        while waiting:
            prefix, node = waiting.popleft()
            for name, child in node.children.items():
                if child not in seen and name not in skipping:
                    seen.add(child)
                    waiting.append((f"{prefix}{name}/", child))
                    if child.key:
                        yield prefix + name, child

    def _numbered(self, prefix: str) -> list["Node"]:
        numbered = {
            int(match[1]): child
            for name, child in self.children.items()
            if (match := re.fullmatch(f"{prefix}([0-9]{{1,9}})", name))
        }
        return [numbered[number] for number in sorted(numbered)]


def read_object_graph(bundle: TensorBundle) -> Node:
    """Returns the `tf.train.Checkpoint` that was saved."""
    if _KEY not in bundle:
        raise InputError(
            f"{bundle.index}: is a TensorFlow 1 checkpoint, which Model Garden's trainer did not "
            "write. To read it, install a TensorFlowConverter for its model."
        )
    try:
        objects = message_class(_SCHEMA, "Graph").FromString(bundle.read_string(_KEY)).nodes
        nodes = [Node(bundle) for _ in objects]
        for node, saved in zip(nodes, objects, strict=True):
            node.children = {child.name: nodes[child.node] for child in saved.children}
            node.slots = [(x.name, nodes[x.variable], nodes[x.node]) for x in saved.slots]
            for attribute in saved.attributes:
                if attribute.name == "VARIABLE_VALUE" and attribute.key in bundle:
                    node.key, node.variable_name = attribute.key, attribute.full_name
        return nodes[0]
    except (DecodeError, IndexError):
        raise InputError(
            f"{bundle.index}: its list of objects is damaged. Save the checkpoint again."
        ) from None
