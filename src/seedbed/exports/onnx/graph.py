"""An ONNX graph under construction."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 18, 8

Value = Any
"""The name of a node's output, or an array that is known already."""


def carried_as(dtype: Any) -> np.dtype[Any]:
    """Returns the dtype used inside the graph. Runtimes support few operators beyond int64."""
    return np.dtype(np.int64 if np.dtype(dtype).kind in "iu" else dtype)


class Graph:
    """Collects nodes and constants. `batch` is JAX's symbol for the first axis of the input
    `sized`.
    """

    def __init__(self, batch: Any, sized: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        self._batch, self._size = batch, self("Shape", sized, end=1)

    def __call__(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: Value, **attributes: Any) -> list[str]:
        """Adds a node with `count` outputs, and returns their names."""
        outputs = [f"{operator}_{len(self.nodes)}_{n}" for n in range(count)]
        self.nodes.append(
            helper.make_node(operator, [*map(self.name, inputs)], outputs, **attributes)
        )
        return outputs

    def name(self, value: Value) -> str:
        """Returns a value's name. Equal constants are stored once, however often a loop is
        unrolled.
        """
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = np.array(array, carried_as(array.dtype), order="C")
        content = repr((array.dtype, array.shape)).encode() + array.tobytes()
        name = f"constant_{hashlib.sha256(content).hexdigest()[:16]}"
        if name not in self.constants:
            self.constants[name] = numpy_helper.from_array(array, name)
        return name

    def sizes(self, sizes: Sequence[Any]) -> Value:
        """Returns sizes as a value. Each must be a number, or a multiple of the batch size."""
        fixed = [n if isinstance(n, int | np.integer) else 0 for n in sizes]
        factors = [int((n - rest) // self._batch) for n, rest in zip(sizes, fixed, strict=True)]
        if any(
            n != k * self._batch + rest for n, k, rest in zip(sizes, factors, fixed, strict=True)
        ):
            raise NotImplementedError("a size that is no multiple of the batch's")
        if not any(factors):
            return integers(fixed)
        return self("Add", self("Mul", self._size, integers(factors)), integers(fixed))

    def cast(self, x: Value, dtype: Any) -> str:
        """Adds a conversion to `dtype`."""
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: Value, shape: Sequence[Any]) -> str:
        """Adds a reshape. The shape may depend on the batch size."""
        is_free = [not isinstance(n, int | np.integer) for n in shape]
        if sum(is_free) == 1 and 0 not in shape:  # A constant shape lets runtimes fuse more.
            shape = [-1 if free else n for n, free in zip(shape, is_free, strict=True)]
        return self("Reshape", x, self.sizes(shape), allowzero=int(0 in shape))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        """Adds a transpose, unless it changes nothing or the value is a constant."""
        if list(order) == sorted(order):
            return x
        return (
            self("Transpose", x, perm=list(order)) if isinstance(x, str) else np.transpose(x, order)
        )


def integers(values: Sequence[Any]) -> np.ndarray:
    """Returns the values as the int64 array that ONNX takes for axes and sizes."""
    return np.array(values, np.int64)
