"""Layers that more than one model uses."""

from seedbed.nn.activations import Activation, activate
from seedbed.nn.blueprint import Arrays, Blueprint
from seedbed.nn.conv import Conv, DepthwiseConv, PatchConv
from seedbed.nn.dense import Dense
from seedbed.nn.initializers import Constant, VarianceScaling, parameter, table
from seedbed.nn.layer_scale import LayerScale
from seedbed.nn.mode import Mode, drop_path, dropout
from seedbed.nn.norm import BatchNorm, BatchNormConfig, LayerNorm, RmsNorm
from seedbed.nn.ops.windows import Padding
from seedbed.nn.segment import Segment

__all__ = [
    "Activation",
    "Arrays",
    "BatchNorm",
    "BatchNormConfig",
    "Blueprint",
    "Constant",
    "Conv",
    "Dense",
    "DepthwiseConv",
    "LayerNorm",
    "LayerScale",
    "Mode",
    "Padding",
    "PatchConv",
    "RmsNorm",
    "Segment",
    "VarianceScaling",
    "activate",
    "drop_path",
    "dropout",
    "parameter",
    "table",
]
