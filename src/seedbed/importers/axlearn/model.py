"""Reads `model.*`, which must be an image classifier with a ResNet backbone."""

import math
from typing import Any

from seedbed.errors import UnsupportedError
from seedbed.importers.axlearn.parse import class_of, expect, items
from seedbed.importers.ledger import Ledger, Section
from seedbed.importers.reasons import SHARDING

_FLOAT32 = "jax.numpy.float32"
_ACTIVATIONS = {"nn.relu": "relu", "nn.silu": "swish", "nn.swish": "swish", "nn.gelu": "gelu"}
_FAMILIES = {"causal_lm": "a GPT language model", "ASRModel": "a Conformer speech model"}


def reject_other_models(ledger: Ledger) -> None:
    """Raises `UnsupportedError` unless the model is a ResNet image classifier."""
    for prefix, wanted in (("model", "ImageClassificationModel"), ("model.backbone", "ResNet")):
        section = ledger[prefix]
        if class_of(section) != wanted:
            key = next(iter(section.stated("klass") + section.stated("cls")), section.key("klass"))
            name = str(ledger.value_of(key, "not named"))
            family = "".join(f", {kind}" for mark, kind in _FAMILIES.items() if mark in name)
            raise UnsupportedError(
                f"{ledger.place_of(key)}: {prefix} is {name}{family}, which Seedbed does not have. "
                "From AXLearn, it imports only ResNet image classifiers."
            )


def read_model(root: Section) -> None:
    """Translates the classifier's head, loss and backbone."""
    model = root["model"]
    expect(model, "ImageClassificationModel", target="task.type")
    model.put("task.type", "classification")
    model.require("dtype", _FLOAT32, None)
    model.copy("num_classes", "task.num_classes", int)
    expect(model["classifier"], "Linear")
    model["classifier"].require("bias", True)
    expect(model["dropout"], "Dropout")
    model.put("task.dropout", model["dropout"].map("rate", "task.dropout", float | None) or 0)
    expect(model["metric"], "ClassificationMetric")
    model.put("task.loss.type", "softmax_cross_entropy")
    model["metric"].copy("label_smoothing", "task.loss.label_smoothing", float, 0.0)
    _read_init(model["param_init"], "task.head_init")
    _read_backbone(model["backbone"])
    for key in model.stated():
        if "partition_spec" in key:
            root.inert(SHARDING, key)


def _read_backbone(backbone: Section) -> None:
    expect(backbone, "ResNet", target="task.backbone.type")
    backbone.put("task.backbone.type", "resnet")
    backbone.require("dtype", _FLOAT32, None)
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
    _read_init(backbone["param_init"], "task.backbone.init")

    stem, block = backbone["stem"], backbone["stage.block"]
    _read_stem(stem)
    expect(backbone["stage"], "ResNetStage")
    backbone.inert("The ResNet sets it for each stage.", "stage.stride", "stage.block.stride")
    _read_block(block)
    norms = [stem["norm"], block["norm"], block["downsample.norm"]]
    for norm in norms:
        expect(norm, "BatchNorm")
        norm.require("forward_dtype", _FLOAT32)
    _read_shared_setting(norms, "decay", "task.backbone.norm.momentum", 0.9)
    _read_shared_setting(norms, "eps", "task.backbone.norm.epsilon", 1e-5)
    _read_shared_setting(
        [stem, block], "activation", "task.backbone.activation", "nn.relu", _ACTIVATIONS
    )
    if not stages:
        backbone.inert("The ResNet has no stages.", "stage")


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
    shortcut.put(target, shortcut.choose("downsample_op", target, kinds, "conv"))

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


def _read_init(init: Section, target: str) -> None:
    expect(init, "DefaultInitializer")
    weights = init["init_by_param_name['.*weight$']"]
    expect(weights, "WeightInitializer")
    fans = {"fan_out": "out", "fan_in": "in", "fan_avg": "average"}
    # A key whose value is None is not printed.
    fan = weights.choose(
        "fan", f"{target}.fan", fans | {None: "none"}, None if weights.stated() else "fan_out"
    )
    kinds = {name: name for name in ("normal", "truncated_normal", "uniform")}
    kind = weights.choose("distribution", f"{target}.distribution", kinds, "normal")
    scale = weights.map("scale", f"{target}.scale", float, math.sqrt(2))
    if fan == "none":  # The scale is then a standard deviation, or a uniform distribution's bound.
        scale *= scale / (3 if kind == "uniform" else 1)
    weights.put(target, {"scale": scale, "fan": fan, "distribution": kind}, "scale")


def _read_shared_setting(
    sections: list[Section],
    name: str,
    target: str,
    default: Any,
    table: dict[str, str] | None = None,
) -> None:
    """Reads a setting that upstream has per layer and Seedbed has once. All layers must agree."""
    if table:
        first, *others = (section.choose(name, target, table, default) for section in sections)
    else:
        first, *others = (section.map(name, target, float, default) for section in sections)
    sections[0].put(target, first, name)
    for section, value in zip(sections[1:], others, strict=True):
        if value != first:
            section.unsupported(
                name,
                f"It differs from {sections[0].key(name)}, but Seedbed has one value "
                "for all layers.",
            )
