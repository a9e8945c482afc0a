"""Converts a graph's layers to float16, as automatic mixed precision does.

Inputs, outputs, norms, softmax and boxes stay in float32, whose range or digits they need.
"""

from collections.abc import Sequence

import numpy as np

from seedbed.exports.onnx.graph import Graph, Node, Value
from seedbed.exports.onnx.layers import before_a_layer, has_weights, reads_a_table

_ON_FIRST_INPUT = {
    *("Relu", "LeakyRelu", "HardSigmoid", "HardSwish", "Mish", "Sigmoid"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "Resize"),
    *("Reshape", "Transpose", "Slice", "Split"),
}
_ON_ALL_INPUTS = {"Add", "Mul", "Clip", "Concat"}
_LARGEST = float(np.finfo(np.float16).max)


def to_float16(graph: Graph, weights: Sequence[np.ndarray]) -> None:
    """Changes the graph in place. `weights` are the model's, by which its tables are known."""
    inner, nodes = before_a_layer(graph), graph.nodes
    halves: set[str] = set()

    def narrowed(x: Value) -> Value:
        if not isinstance(x, str):
            return x.astype(np.float16)
        return x if x in halves else graph.cast(x, np.float16)

    def widened(x: Value) -> Value:
        if not (isinstance(x, str) and x in halves):
            return x
        wide = graph.cast(x, np.float32)
        graph.shapes[wide] = graph.shapes.get(x, ())
        return wide

    graph.nodes = []
    for node in nodes:
        if reads_a_table(node, weights):
            count = 1
        elif has_weights(node) or (node.operator == "MatMul" and halves & {*node.sources}):
            count = len(node.inputs)
        else:
            count = _inputs_that_follow(node, halves) if node in inner else 0
        if not all(_fits(x) for x in node.inputs[:count]):
            count = 0
        node.inputs = [*map(narrowed, node.inputs[:count]), *map(widened, node.inputs[count:])]
        graph.nodes.append(node)
        if count:
            halves.update(node.outputs)
    graph.outputs = {name: widened(x) for name, x in graph.outputs.items()}
    graph.prune()


def _inputs_that_follow(node: Node, halves: set[str]) -> int:
    """Returns how many inputs of a node between layers are float16, or 0 if it needs float32."""
    if node.operator in _ON_FIRST_INPUT:
        return int(isinstance(node.inputs[0], str) and node.inputs[0] in halves)
    # A constant that varies along several axes is a position or an anchor, and no layer's bias.
    are_biases = all(isinstance(x, str) or np.squeeze(x).ndim < 2 for x in node.inputs)
    follows = node.operator in _ON_ALL_INPUTS and node.sources and halves >= {*node.sources}
    return len(node.inputs) if follows and are_biases else 0


def _fits(x: Value) -> bool:
    return isinstance(x, str) or -_LARGEST <= x.min(initial=0) <= x.max(initial=0) <= _LARGEST
