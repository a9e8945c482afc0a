"""Finds the nodes of a graph that hold a model's weights."""

from collections.abc import Sequence

import numpy as np

from seedbed.exports.onnx.graph import Graph, Node

LAYERS = ("Conv", "Gemm", "MatMul")


def has_weights(node: Node) -> bool:
    """Returns whether the node is a convolution or a dense layer whose weights are constants."""
    if node.operator not in LAYERS:
        return False
    x, weights = node.inputs[:2]
    if not isinstance(x, str) or isinstance(weights, str):
        return False
    return weights.dtype.kind == "f" and (node.operator == "Conv" or weights.ndim == 2)


def reads_a_table(node: Node, weights: Sequence[np.ndarray]) -> bool:
    """Returns whether the node looks rows up in one of the weights, and not in another constant."""
    if node.operator != "Gather" or isinstance(table := node.inputs[0], str):
        return False
    is_matrix = table.ndim == 2 and table.dtype == np.float32
    return is_matrix and any(np.may_share_memory(table, x) for x in weights)


def before_a_layer(graph: Graph) -> set[Node]:
    """Returns the nodes that a layer depends on, which leaves out the last layers and all after."""
    return set(graph.ancestors([node.inputs[0] for node in graph.nodes if has_weights(node)]))
