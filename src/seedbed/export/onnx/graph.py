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
    """Runtimes have most of their operators for only one kind of integer."""
    return np.dtype(np.int64 if np.dtype(dtype).kind in "iu" else dtype)


class Graph:
    """`batch` is JAX's symbol for the first axis of the input `sized`."""

    def __init__(self, batch: Any, sized: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        self._batch, self._size = batch, self("Shape", sized, end=1)

    def __call__(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: Value, **attributes: Any) -> list[str]:
        outputs = [f"{operator}_{len(self.nodes)}_{n}" for n in range(count)]
        self.nodes.append(
            helper.make_node(operator, [*map(self.name, inputs)], outputs, **attributes)
        )
        return outputs

    def name(self, value: Value) -> str:
        """Equal constants are stored once, however often a loop was unrolled."""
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
        """Each is a number, or a multiple of the batch size."""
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
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: Value, shape: Sequence[Any]) -> str:
        is_free = [not isinstance(n, int | np.integer) for n in shape]
        if sum(is_free) == 1 and 0 not in shape:  # A constant shape lets runtimes fuse more.
            shape = [-1 if free else n for n, free in zip(shape, is_free, strict=True)]
        return self("Reshape", x, self.sizes(shape), allowzero=int(0 in shape))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        return (
            self("Transpose", x, perm=list(order)) if isinstance(x, str) else np.transpose(x, order)
        )


def integers(values: Sequence[Any]) -> np.ndarray:
    return np.array(values, np.int64)
