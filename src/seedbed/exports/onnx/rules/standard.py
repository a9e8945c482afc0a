"""The functions that `nn.ops.standard` marks, each as the operator that runtimes know.

A rule returns None for a form that the operator lacks, and the function's body is then translated.
"""

import math

import numpy as np

from seedbed.exports.onnx.graph import Graph, Value
from seedbed.exports.onnx.layout import Tensor
from seedbed.exports.onnx.rules.arithmetic import on_elements
from seedbed.exports.onnx.rules.operation import Operation, Rule


def _exact_gelu(graph: Graph, op: Operation, x: Value) -> Value:
    """Opset 18 has no Gelu, but runtimes recognise these five nodes."""
    gate = graph("Add", graph("Erf", graph("Div", x, op.number(math.sqrt(2)))), op.number(1))
    return graph("Mul", graph("Mul", x, gate), op.number(0.5))


def _layer_norm(
    op: Operation, x: Tensor, scale: Tensor, bias: Tensor, epsilon: Tensor
) -> Tensor | None:
    are_known = scale.is_known and bias.is_known and epsilon.is_known
    if not (are_known and scale.shape == bias.shape == x.shape[-1:] and x.shape == op.shape):
        return None
    shape = [*(factor.size for axis in x.axes[:-1] for factor in axis), x.shape[-1]]
    inputs = x.reshaped(shape).value(), scale.value(), bias.value()
    y = op.graph("LayerNormalization", *inputs, axis=-1, epsilon=float(epsilon.source))
    return op.tensor(y, shape).reshaped(op.shape)


def _non_max_suppression(op: Operation, boxes: Tensor, scores: Tensor, iou: Tensor) -> Tensor:
    """Gives the flat indices of each image's best kept boxes, or one past the last for none."""
    graph, count = op.graph, op.shape[-1]
    *leading, groups, candidates = scores.shape
    images, size = math.prod(leading), groups * candidates
    # The operator's classes share their boxes, so a group that has its own counts as an image.
    shape = (images * boxes.shape[-3], groups // boxes.shape[-3], candidates)
    ranked = scores.reshaped(shape).value()
    selected = graph(
        "NonMaxSuppression",
        boxes.reshaped((shape[0], candidates, 4)).value(),
        ranked,
        [count],
        np.nextafter(iou.source.reshape(1), np.float32(0)),  # It keeps a box at the threshold.
        np.finfo(np.float32).min.reshape(1),
    )
    none = np.float32(-np.inf)
    kept = graph("Expand", none, graph.sizes(shape))
    kept = graph("ScatterND", kept, selected, graph("GatherND", ranked, selected))
    best, indices = graph.several(
        2, "TopK", graph.reshape(kept, (images, size)), [min(count, size)], axis=1
    )
    indices = graph("Where", graph("Greater", best, none), indices, size)
    if count > size:
        indices = graph("Pad", indices, [0, 0, 0, count - size], size)
    return op.tensor(indices, (images, count)).reshaped(op.shape)


STANDARD_RULES: dict[str, Rule] = {
    "exact_gelu": on_elements(_exact_gelu),
    "hard_sigmoid": on_elements(lambda g, op, x: g("HardSigmoid", x, alpha=1 / 6, beta=0.5)),
    "hard_swish": on_elements(lambda g, op, x: g("HardSwish", x)),
    "layer_norm": _layer_norm,
    "leaky_relu": on_elements(lambda g, op, x, slope: g("LeakyRelu", x, alpha=float(slope))),
    "mish": on_elements(lambda g, op, x: g("Mish", x)),
    "non_max_suppression": _non_max_suppression,
}
