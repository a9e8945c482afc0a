"""JAX's primitives in ONNX's operators. A form that has none raises NotImplementedError."""

from seedbed.exports.onnx.rules import arithmetic, indexing, layers, shapes
from seedbed.exports.onnx.rules.operation import Rule
from seedbed.exports.onnx.rules.standard import STANDARD_RULES

__all__ = ["RULES", "STANDARD_RULES"]

RULES: dict[str, Rule] = arithmetic.RULES | indexing.RULES | layers.RULES | shapes.RULES
