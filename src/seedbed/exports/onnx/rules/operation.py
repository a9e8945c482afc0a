"""What a rule is given about the equation that it translates."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from seedbed.exports.onnx.graph import Graph, Shape, Value, carried_as
from seedbed.exports.onnx.layout import Tensor


@dataclasses.dataclass(frozen=True)
class Operation:
    """An equation of the traced function. `shape` and `dtype` are those of its first result."""

    graph: Graph
    params: Mapping[str, Any]
    shape: Shape
    dtype: np.dtype[Any]
    input_dtypes: tuple[np.dtype[Any], ...]

    def number(self, value: float) -> np.ndarray:
        """Returns a constant of the result's dtype."""
        return np.asarray(value, carried_as(self.dtype))

    def tensor(self, value: Value, shape: Any) -> Tensor:
        """Returns a node's output, which has this shape."""
        return Tensor.of(self.graph, value, shape)


Rule = Callable[..., Any]
"""Takes an `Operation` and its input tensors, adds the nodes, and returns the resulting tensors."""


def other_axes(rank: int, *axes: int) -> list[int]:
    """Returns the axes that are not among those given."""
    return [axis for axis in range(rank) if axis not in axes]


def require(holds: bool, otherwise: str) -> None:
    """Raises NotImplementedError, which names what the model has, unless the condition holds."""
    if not holds:
        raise NotImplementedError(otherwise)
