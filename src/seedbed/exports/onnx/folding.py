"""Folds batch norm, and any other scale or shift of the channels, into the layer before it."""

import numpy as np

from seedbed.exports.onnx.graph import ARITHMETIC, Graph, Node, with_rank
from seedbed.exports.onnx.layers import LAYERS, has_weights


def fold_into_layers(graph: Graph) -> None:
    """Replaces each layer and the arithmetic on its channels by one layer with other weights."""
    graph.prune()
    readers = graph.readers()
    for node in graph.nodes:
        if node.operator not in ARITHMETIC or isinstance(node.inputs[1], str):
            continue
        layer = graph.producer(node.inputs[0], *LAYERS)
        if layer and has_weights(layer) and readers[node.inputs[0]] == 1:
            _fold(node, layer)
    graph.prune()


def _fold(node: Node, layer: Node) -> None:
    """Turns the arithmetic `node` into the layer, if its constant varies only by channel."""
    x, weights, *biases = layer.inputs
    operand, is_conv = node.inputs[1], layer.operator == "Conv"
    channels = weights.shape[0 if is_conv else 1]
    sizes = with_rank(operand, weights.ndim).shape
    if operand.ndim > weights.ndim or operand.size != sizes[1] or sizes[1] not in (1, channels):
        return
    vector = np.broadcast_to(operand.ravel(), channels)
    if node.operator in ("Add", "Sub"):
        if layer.operator == "MatMul":  # It takes no bias.
            return
        biases = [sum(biases) + (vector if node.operator == "Add" else -vector)]
    else:
        apply = np.multiply if node.operator == "Mul" else np.divide
        weights = apply(weights.T, vector).T if is_conv else apply(weights, vector)
        biases = [apply(bias, vector) for bias in biases]
    node.operator, node.attributes = layer.operator, layer.attributes
    node.inputs = [x, weights, *biases]
