"""Matrix products, convolutions and pooling."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from seedbed.exports.onnx.layout import Tensor
from seedbed.exports.onnx.rules.operation import Operation, Rule, other_axes, require


def _dot(op: Operation, a: Tensor, b: Tensor) -> Tensor:
    """Writes a product of (*shared, rows, summed) and (*shared, summed, columns) matrices."""
    summed, shared = op.params["dimension_numbers"]
    a, b = (
        x.transposed([*shared[n], *other_axes(len(x.shape), *shared[n], *summed[n]), *summed[n]])
        for n, x in enumerate((a, b))
    )
    outer = a.shape[: len(shared[0])]
    depth = math.prod(a.shape[len(a.shape) - len(summed[0]) :])
    sizes = [math.prod(x.shape[len(outer) : len(x.shape) - len(summed[0])]) for x in (a, b)]
    batch = [size for size in outer if size != 1]
    is_swapped = a.is_known and not b.is_known  # Runtimes expect the weights on the right.
    if is_swapped:
        a, b, sizes = b, a, sizes[::-1]
    a = a.reshaped([*batch, sizes[0], depth])
    weights = b.reshaped([*batch, sizes[1], depth])
    weights = weights.transposed([*range(len(batch)), len(batch) + 1, len(batch)]).value()
    # With one matrix on the right, the rows may stay on as many axes as they are stored with.
    rows = [factor.size for factor in a.axes[0]] if not batch and a.axes[0] else sizes[:1]
    is_dense = not batch and len(rows) == 1 and b.is_known and op.dtype == np.float32
    x = a.reshaped([*batch, *rows, depth]).value()
    y = op.graph("Gemm" if is_dense else "MatMul", x, weights)
    product = op.tensor(y, [*batch, *rows, sizes[1]]).reshaped([math.prod(batch), *sizes])
    return (product.transposed([0, 2, 1]) if is_swapped else product).reshaped(op.shape)


def _convolve(op: Operation, x: Tensor, kernel: Tensor) -> Tensor:
    params = op.params
    is_plain = set(params["lhs_dilation"]) == {1} and params["batch_group_count"] == 1
    require(is_plain, "a transposed convolution")
    x_axes, kernel_axes, y_axes = params["dimension_numbers"]
    kernel = kernel.transposed(kernel_axes)
    y = op.graph(
        "Conv",
        x.transposed(x_axes).value(),
        kernel.value(),
        kernel_shape=kernel.shape[2:],
        strides=params["window_strides"],
        pads=_ends(params["padding"]),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return op.tensor(y, [op.shape[axis] for axis in y_axes]).transposed(np.argsort(y_axes).tolist())


def _pool(kind: str, op: Operation, x: Tensor) -> Tensor:
    """Pools over the axes just before the channels, with all earlier axes as the batch."""
    graph, params, shape = op.graph, op.params, x.shape
    window, strides, pads = (params[k] for k in ("window_dimensions", "window_strides", "padding"))
    is_idle = [each == (1, 1, (0, 0)) for each in zip(window, strides, pads, strict=True)]
    if all(is_idle):
        return x
    space = slice(min(is_idle.index(False), max(len(shape) - 3, 1)), -1)
    dilations = {*params["base_dilation"], *params["window_dilation"]}
    is_plain = is_idle[0] and is_idle[-1] and dilations == {1} and len(window[space]) <= 3
    require(is_plain, "pooling that is dilated, or not over space")
    batch, axes = math.prod(shape[: space.start]), range(1, len(window[space]) + 1)
    maps = x.reshaped((batch, *shape[space.start :])).transposed([0, len(axes) + 1, *axes]).value()
    sizes = {"kernel_shape": window[space], "strides": strides[space], "pads": _ends(pads[space])}
    if kind == "max":
        y = graph("MaxPool", maps, **sizes)
    else:
        mean = graph("AveragePool", maps, count_include_pad=1, **sizes)
        y = graph("Mul", mean, op.number(math.prod(window)))
    pooled = op.tensor(y, (batch, shape[-1], *op.shape[space]))
    return pooled.transposed([0, *(axis + 1 for axis in axes), 1]).reshaped(op.shape)


def _ends(pads: Sequence[tuple[int, int]]) -> list[int]:
    return [each[side] for side in (0, 1) for each in pads]


RULES: dict[str, Rule] = {
    "conv_general_dilated": _convolve,
    "dot_general": _dot,
    **{f"reduce_window_{kind}": functools.partial(_pool, kind) for kind in ("max", "sum")},
}
