"""Quantises a graph's layers to 8 bits, as pairs of QuantizeLinear and DequantizeLinear nodes.

onnxruntime's own quantiser takes each value's whole range, which a few outliers stretch. Its
calibrators that clip keep the activations of all examples in memory.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from seedbed.exports.onnx.graph import Graph, Node, Value
from seedbed.exports.onnx.layers import before_a_layer, has_weights, reads_a_table

_WEIGHT_LEVELS = 63
"""Weights have 7 bits. Without VNNI, x86 adds pairs of products in 16 bits, which 8 overflow."""
_MAX_BIAS = 2**30
_SHARES = np.geomspace(1 / 64, 1, 49)
"""The shares of a value's extremes that are tried as its range."""


class Grid(NamedTuple):
    """The 256 numbers that a quantised value can be."""

    scale: np.ndarray
    zero_point: np.ndarray


class Histogram:
    """Counts float32 numbers by their first 16 bits, so it needs no range beforehand."""

    def __init__(self) -> None:
        self._counts = np.zeros(2**16, np.int64)

    def add(self, values: np.ndarray) -> None:
        self._counts += np.bincount(values.ravel().view(np.uint32) >> 16, minlength=2**16)

    def grid(self) -> Grid:
        """Returns the grid with the least squared error, from rounding and clipping together."""
        bins = np.flatnonzero(self._counts).astype(np.uint32)
        values = (bins << 16 | 0x8000).view(np.float32)
        is_rounded = np.isfinite(values) & (bins & 0x7F80 > 0)  # Zero is always on the grid.
        values, counts = values[is_rounded].astype(np.float64), self._counts[bins][is_rounded]
        lows, highs = values.min(initial=0) * _SHARES, values.max(initial=0) * _SHARES
        below = np.maximum(lows[:, None] - values, 0) ** 2 @ counts
        above = np.maximum(values - highs[:, None], 0) ** 2 @ counts
        steps = (highs - lows[:, None]) / 255
        errors = below[:, None] + above + counts.sum() * steps**2 / 12
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        step = steps[low, high] or 1
        return Grid(np.array(step, np.float32), np.array(round(-lows[low] / step), np.uint8))


class Quantiser:
    """Decides which values are quantised, and rewrites the graph once their ranges are known."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._results: set[str] = set()
        """The values that are computed in 8 bits, so that all their readers see them so."""
        self._sums: set[Node] = set()
        inputs = {node.inputs[0] for node in graph.nodes if has_weights(node)}
        inner, readers = before_a_layer(graph), graph.readers()
        rectified = {
            node.inputs[0]: node.outputs[0]
            for node in graph.nodes
            if node.operator in ("Relu", "Clip") and node.sources and readers[node.inputs[0]] == 1
        }
        for node in graph.nodes:
            is_residual = (
                node.operator == "Add"
                and len(node.sources) == 2
                and any(x in self._results for x in node.sources)
                and all(x in self._results or x in inputs for x in node.sources)
            )
            # The last layers give floats, since 256 levels are too few for logits or coordinates.
            if node in inner and (is_residual or (node.operator == "Conv" and has_weights(node))):
                self._results.add(rectified.get(node.outputs[0], node.outputs[0]))
                if is_residual:
                    self._sums.add(node)
        self.histograms = {name: Histogram() for name in sorted(inputs | self._results)}
        self._means: dict[str, list[np.ndarray]] = {
            node.inputs[0]: [] for node in graph.nodes if has_weights(node) and node.inputs[2:]
        }
        """The mean of each channel in each batch, for the inputs of layers that have a bias."""

    def observe(self, values: Mapping[str, np.ndarray]) -> None:
        """Counts the values that `histograms` names, for one batch."""
        for name, histogram in self.histograms.items():
            histogram.add(values[name])
        for name, means in self._means.items():
            means.append(values[name].mean((0, *range(2, values[name].ndim))))

    def rewrite(self, weights: Sequence[np.ndarray]) -> None:
        """Changes the graph in place. `weights` are the model's, by which its tables are known."""
        graph = self._graph
        grids = {name: histogram.grid() for name, histogram in self.histograms.items()}

        def quantised(x: str) -> str:
            return graph("DequantizeLinear", graph("QuantizeLinear", x, *grids[x]), *grids[x])

        nodes, graph.nodes = graph.nodes, []
        for node in nodes:
            if node.operator == "MaxPool" and node.inputs[0] in self._results:
                grids[node.outputs[0]] = grids[node.inputs[0]]  # It can then pool the bytes.
            if reads_a_table(node, weights):
                _read_bytes(graph, node)
            elif has_weights(node):
                x = node.inputs[0]
                parameters = _parameters(graph, node, grids[x].scale, self._means.get(x, []))
                node.inputs = [quantised(x), *parameters]
            else:
                wanted = node.sources if node in self._sums else self._results
                node.inputs = [
                    quantised(x) if isinstance(x, str) and x in wanted else x for x in node.inputs
                ]
            graph.nodes.append(node)
        graph.prune()


def _parameters(
    graph: Graph, layer: Node, input_scale: np.ndarray, input_means: list[np.ndarray]
) -> list[Value]:
    """Returns a layer's weights, with a scale for each output channel, and any bias."""
    _, weights, *biases = layer.inputs
    axis = 0 if layer.operator == "Conv" else 1
    # The bias shares the products' scale, which must leave it within 32 bits.
    smallest = np.abs(sum(biases)) / (input_scale * _MAX_BIAS)
    levels, scales = _rounded(weights, axis, _WEIGHT_LEVELS, smallest)
    values = [graph("DequantizeLinear", levels, scales, np.zeros(len(scales), np.int8), axis=axis)]
    for bias in biases:
        # Rounding the weights shifts each output's mean, which the bias undoes (Nagel, 2019).
        errors = np.moveaxis(levels, axis, -1) * scales - np.moveaxis(weights, axis, -1)
        groups = layer.attributes.get("group", 1)
        errors = errors.sum(tuple(range(1, weights.ndim - 1))).reshape(len(errors), groups, -1)
        means = np.mean(input_means, 0).reshape(groups, -1)
        bias = bias - np.einsum("gi,igo->go", means, errors).ravel()
        steps = scales * input_scale
        values.append(
            graph("DequantizeLinear", np.rint(bias / steps).astype(np.int32), steps, axis=0)
        )
    return values


def _read_bytes(graph: Graph, lookup: Node) -> None:
    """Stores a table as bytes with a scale for each row, and converts only the rows in use."""
    (table, indices), axis = lookup.inputs, lookup.attributes["axis"]
    levels, scales = _rounded(table, axis, 127)
    rows = graph.cast(graph("Gather", levels, indices, axis=axis), np.float32)
    row_scales = graph("Gather", np.expand_dims(scales, 1 - axis), indices, axis=axis)
    lookup.operator, lookup.inputs, lookup.attributes = "Mul", [rows, row_scales], {}


def _rounded(
    array: np.ndarray, axis: int, most: int, smallest: np.ndarray | float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Returns integers from -`most` to `most`, and the scale of each slice along the axis."""
    others = tuple(other for other in range(array.ndim) if other != axis)
    scales = np.maximum(np.abs(array).max(others) / most, np.maximum(smallest, 1e-12))
    scales = scales.astype(np.float32)
    return np.rint(array / np.expand_dims(scales, others)).astype(np.int8), scales
