"""Reads `model.*` for an image classifier with a ResNet backbone."""

import math

from seedbed.importers.axlearn.layers import ACTIVATIONS, FLOAT32, read_init, read_shared_setting
from seedbed.importers.axlearn.sections import expect, items
from seedbed.importers.ledger import Section

_INIT = {"scale": math.sqrt(2), "fan": "fan_out", "distribution": "normal"}


def read_classifier(root: Section) -> None:
    """Translates the classifier's head, loss and backbone."""
    model = root["model"]
    expect(model, "ImageClassificationModel", target="task.type")
    model.put("task.type", "classification")
    model.require("dtype", FLOAT32, None)
    model.copy("num_classes", "task.num_classes", int)
    expect(model["classifier"], "Linear")
    model["classifier"].require("bias", True)
    expect(model["dropout"], "Dropout")
    model.put("task.dropout", model["dropout"].map("rate", "task.dropout", float | None) or 0)
    expect(model["metric"], "ClassificationMetric")
    model.put("task.loss.type", "softmax_cross_entropy")
    model["metric"].copy("label_smoothing", "task.loss.label_smoothing", float, 0.0)
    read_init(model["param_init"], "task.head_init", _INIT)
    _read_backbone(model["backbone"])


def _read_backbone(backbone: Section) -> None:
    expect(backbone, "ResNet", target="task.backbone.type")
    backbone.put("task.backbone.type", "resnet")
    backbone.require("dtype", FLOAT32, None)
    backbone.copy("hidden_dim", "task.backbone.width", int, 64)
    stages = items(backbone, "num_blocks_per_stage")
    blocks = [backbone.map(stage, "task.backbone.blocks", int) for stage in stages]
    backbone.put("task.backbone.blocks", blocks)
    peak = backbone.map(
        "peak_stochastic_depth_rate", "task.backbone.stochastic_depth", float | None
    )
    if peak:
        # Upstream divides by five stages, however many there are.
        backbone.put("task.backbone.stochastic_depth", peak * (len(stages) + 1) / 5)
    read_init(backbone["param_init"], "task.backbone.init", _INIT)

    stem, block = backbone["stem"], backbone["stage.block"]
    _read_stem(stem)
    parts, norms = [stem], [stem["norm"]]
    if stages:
        expect(backbone["stage"], "ResNetStage")
        backbone.inert("The ResNet sets it for each stage.", "stage.stride", "stage.block.stride")
        _read_block(block)
        parts.append(block)
        norms += [block["norm"], block["downsample.norm"]]
    else:
        backbone.inert("The ResNet has no stages.", "stage")
    for norm in norms:
        expect(norm, "BatchNorm")
        norm.require("forward_dtype", FLOAT32)
    read_shared_setting(norms, "decay", "task.backbone.norm.momentum", 0.9)
    read_shared_setting(norms, "eps", "task.backbone.norm.epsilon", 1e-5)
    read_shared_setting(parts, "activation", "task.backbone.activation", "nn.relu", ACTIVATIONS)


def _read_stem(stem: Section) -> None:
    is_v1 = expect(stem, "StemV0", "StemV1", target="task.backbone.stem") == "StemV1"
    if is_v1:
        stem.put("task.backbone.stem", "v1")
        stem.put("task.backbone.stem_pool", "conv")
    stem.require("input_dim", 3)
    if is_v1:
        _expect_conv(stem["conv"], window=3, stride=1)
    else:
        _expect_conv(stem["conv"], window=7, stride=2)


def _read_block(block: Section) -> None:
    kind = expect(block, "BasicBlock", "Bottleneck", target="task.backbone.block")
    block.put("task.backbone.block", "basic" if kind == "BasicBlock" else "bottleneck")
    _expect_conv(block["conv"], window=3, stride=1)

    shortcut = block["downsample"]
    target = "task.backbone.shortcut"
    expect(shortcut, "Downsample")
    shortcut.inert("The ResNet sets it for each stage.", "stride")
    kinds = {"conv": "strided", "maxpool": "max_pool"}
    shortcut.copy_choice("downsample_op", target, kinds, "conv")

    gate = block["squeeze_excitation"]
    expect(gate, "SqueezeExcitation")
    if gate.copy("se_ratio", "task.backbone.se_ratio", float, 0.0):
        gate.require("activation", "nn.relu")
        gate.require("gating", "nn.sigmoid")
        gate.require("num_reduced_filters", None, feature="fixed width for squeeze-excitation")
    else:
        gate.inert("se_ratio is 0.", "activation", "gating", "num_reduced_filters")
    expect(block["stochastic_depth"], "StochasticDepth")
    block["stochastic_depth"].require("mode", "row")
    block["stochastic_depth"].require("rate", None, 0, feature="single rate for all stages")


def _expect_conv(conv: Section, window: int, stride: int) -> None:
    expect(conv, "Conv2D")
    conv.require("bias", False)
    conv.require("num_input_dim_groups", 1)
    for axis in (0, 1):
        conv.require(f"window[{axis}]", window)
        conv.require(f"strides[{axis}]", stride)
        conv.require(f"dilation[{axis}]", 1)
        for side in (0, 1):
            conv.require(f"padding[{axis}][{side}]", window // 2)
