"""An ONNX graph under construction."""

import collections
import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from onnx import helper

BATCH = 2**61 - 1
"""Stands for the batch size. It is a prime that no real size has as a factor, so shapes are plain
integers, and a size depends on the batch exactly if this divides it.
"""

Shape = tuple[int, ...]
Value = Any
"""The name of a node's output or of the graph's input, or an array that is known already."""

ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_MAX_COMPARED = 1024


@dataclasses.dataclass(eq=False)
class Node:
    """One operator. Its constant inputs are arrays until the graph is serialised."""

    operator: str
    inputs: list[Value]
    outputs: list[str]
    attributes: dict[str, Any]

    @property
    def sources(self) -> list[str]:
        """The inputs that are neither constants nor left out, which an empty name means."""
        return [x for x in self.inputs if isinstance(x, str) and x]


class Graph:
    """Collects nodes in the order in which they can run. Equal nodes are added once."""

    def __init__(self, inputs: dict[str, Shape]) -> None:
        self.inputs = inputs
        self.outputs: dict[str, Value] = {}
        self.nodes: list[Node] = []
        self.shapes: dict[str, Shape] = dict(inputs)
        self._producers: dict[str, Node] = {}
        self._added: dict[Hashable, Node] = {}
        self._counts: collections.Counter[str] = collections.Counter()

    def __call__(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: Value, **attributes: Any) -> list[str]:
        """Adds a node with `count` outputs, and returns their names."""
        values = [x if isinstance(x, str) else np.asarray(x) for x in inputs]
        key = (operator, *map(_identity, values), repr(attributes))
        if key not in self._added:
            name = f"{operator}_{self._counts[operator]}"
            self._counts[operator] += 1
            outputs = [name, *(f"{name}.{n}" for n in range(1, count))]
            self.nodes.append(node := Node(operator, values, outputs, attributes))
            self._producers |= dict.fromkeys(outputs, node)
            self._added[key] = node
        return self._added[key].outputs

    def producer(self, x: Value, *operators: str) -> Node | None:
        """Returns the node that computes `x`, if it has one of these operators."""
        node = self._producers.get(x) if isinstance(x, str) else None
        return node if node and node.operator in operators else None

    def readers(self) -> collections.Counter[str]:
        """Counts how often each value is read, by a node or as an output of the graph."""
        outputs = [x for x in self.outputs.values() if isinstance(x, str)]
        return collections.Counter([*outputs, *(x for node in self.nodes for x in node.sources)])

    def ancestors(self, values: Sequence[Value]) -> list[Node]:
        """Returns the nodes that are needed to compute the values, in order."""
        needed, nodes = {x for x in values if isinstance(x, str)}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                nodes.append(node)
                needed.update(node.sources)
        return nodes[::-1]

    def prune(self) -> None:
        """Removes the nodes that no output needs. Call it also after changing nodes in place."""
        self.nodes = self.ancestors(list(self.outputs.values()))
        self._producers = {name: node for node in self.nodes for name in node.outputs}
        self._added = {}

    def sizes(self, sizes: Sequence[int]) -> Value:
        """Returns sizes, which may depend on the batch, as a value."""
        factors, fixed = [n // BATCH for n in sizes], [n % BATCH for n in sizes]
        if not any(factors):
            return integers(fixed)
        batch = self("Shape", next(iter(self.inputs)), end=1)
        return self("Add", self("Mul", batch, integers(factors)), integers(fixed))

    def cast(self, x: Value, dtype: Any) -> str:
        """Adds a conversion to `dtype`."""
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """Adds a reshape, unless it changes nothing or the value is a constant."""
        shape = tuple(shape)
        if not isinstance(x, str) and max(shape, default=0) < BATCH:
            return np.reshape(x, shape)
        if earlier := self.producer(x, "Reshape"):
            x = earlier.inputs[0]
        if isinstance(x, str) and self.shapes.get(x) == shape:
            return x
        if 0 in shape:
            y = self("Reshape", x, self.sizes(shape), allowzero=1)
        elif sum(n >= BATCH for n in shape) == 1:  # A constant shape lets runtimes fuse more.
            y = self("Reshape", x, integers([-1 if n >= BATCH else n for n in shape]))
        else:
            y = self("Reshape", x, self.sizes(shape))
        self.shapes[y] = shape
        return y

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        """Adds a transpose, unless it changes nothing or the value is a constant."""
        if not isinstance(x, str):
            return np.transpose(x, order)
        if list(order) == sorted(order):
            return x
        node = self._arithmetic_on_an_input(x)
        if node and self.shapes.get(x) == self.shapes.get(node.inputs[0]):
            # Runtimes broadcast slowly over a last axis of three colours, so this comes first.
            source, operand = node.inputs
            operand = with_rank(operand, len(order)).transpose(order)
            y = self(node.operator, self.transpose(source, order), without_leading_ones(operand))
        else:
            y = self("Transpose", x, perm=list(order))
        if x in self.shapes:
            self.shapes[y] = tuple(self.shapes[x][axis] for axis in order)
        return y

    def _arithmetic_on_an_input(self, x: Value) -> Node | None:
        node = self.producer(x, *ARITHMETIC)
        if node is None or not isinstance(node.inputs[0], str) or len(node.sources) > 1:
            return None
        source = node.inputs[0]
        return node if source in self.inputs or self._arithmetic_on_an_input(source) else None


def carried_as(dtype: Any) -> np.dtype[Any]:
    """Returns the dtype used inside the graph. Runtimes support few operators beyond int64."""
    return np.dtype(np.int64 if np.dtype(dtype).kind in "iu" else dtype)


def constant(x: Any) -> np.ndarray:
    """Returns a known value as an array of the dtype that carries it."""
    array = np.asarray(x)
    return array.astype(carried_as(array.dtype), copy=False)


def integers(values: Sequence[Any]) -> np.ndarray:
    """Returns the values as the int64 array that ONNX takes for axes and sizes."""
    return np.array(values, np.int64)


def is_all(x: Value, number: float) -> bool:
    """Returns whether the value is a constant that holds only this number."""
    return not isinstance(x, str) and bool((x == number).all())


def with_rank(array: np.ndarray, rank: int) -> np.ndarray:
    """Adds the leading axes that broadcasting implies."""
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def without_leading_ones(array: np.ndarray) -> np.ndarray:
    """Removes the leading axes that broadcasting implies."""
    while array.shape[:1] == (1,):
        array = array.reshape(array.shape[1:])
    return array


def _identity(x: Value) -> Hashable:
    if isinstance(x, str):
        return x
    return (x.dtype, x.shape, x.tobytes()) if x.size <= _MAX_COMPARED else id(x)
