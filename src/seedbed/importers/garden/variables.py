"""Translates patterns over Keras's variable names into patterns over Seedbed's parameter paths."""

import re
from typing import Any

from seedbed.config.pattern import Pattern
from seedbed.importers.garden.bases import MOBILE_BACKBONES
from seedbed.importers.garden.detector_variables import detector_names, layer_names, norm_names
from seedbed.importers.ledger import Section

# Keras numbers its layers in order of creation. In the templates here, `#` stands for the number.
_NORM = "batch_normalization#"
_MODELS_WITH_DENSE_TOP = ("v3_small", "v3_large", "v3_small_reduced")
_GATED_MODELS = (*_MODELS_WITH_DENSE_TOP, "cpu")


def patterns_for(section: Section, name: str, target: str) -> list[str]:
    """Reads the list of Keras patterns at `name`, and returns the equivalent Seedbed patterns."""
    return selected_by(section.map(name, target, list[Pattern] | None) or [], section, name)


def selected_by(patterns: list[str], section: Section, name: str) -> list[str]:
    """Returns Seedbed's patterns for the kinds of parameter that the Keras patterns match.

    As upstream, a pattern may match anywhere in a name. If the result depends on Keras's layer
    numbers, the key `name` is marked `unsupported`.
    """
    selected = []
    for ours, templates in _keras_names(section.ledger.draft.tree.get("task", {})).items():
        names = [
            template.replace("#", number) + ":0" for template in templates for number in ("", "_7")
        ]
        matches = {any(re.search(pattern, each) for pattern in patterns) for each in names}
        if len(matches) > 1 or any(re.search(r"_[0-9]", pattern) for pattern in patterns):
            section.unsupported(
                name,
                "It selects layers by Keras's numbering. Match kinds of variable instead, "
                "such as bias.",
            )
        elif True in matches:
            selected.append(ours)
    return selected


def _keras_names(task: dict[str, Any]) -> dict[str, list[str]]:
    """Returns Keras's name templates for each kind of parameter, keyed by Seedbed's pattern."""
    backbone = task.get("backbone", {})
    if task.get("type") == "yolo":
        return _convnet_names(backbone) | _yolo_names()
    if "anchors" in task:
        return _convnet_names(backbone) | detector_names(task)
    kinds = {"head/kernel": ["dense/kernel"], "head/bias": ["dense/bias"]}
    kinds |= _vit_names(backbone) if backbone.get("type") == "vit" else _convnet_names(backbone)
    if task.get("head_norm"):
        kinds |= {"head_norm/scale": [f"{_NORM}/gamma"], "head_norm/bias": [f"{_NORM}/beta"]}
    return kinds


def _yolo_names() -> dict[str, list[str]]:
    blocks = ("dark_route_process#", "path_aggregation_block#")
    owners = [f"yolo_{neck}/{block}/conv_bn#/" for neck in ("fpn", "pan") for block in blocks]
    inside = {"conv/kernel": "conv2d#/kernel"} | norm_names("norm", _NORM)
    head = layer_names("per_class/.*", "yolo/yolo_head/conv_bn#/conv2d#")
    kinds = {
        f"neck/.*/{ours}": [owner + theirs for owner in owners] for ours, theirs in inside.items()
    }
    return kinds | {ours: [theirs] for ours, theirs in head.items()}


def _vit_names(backbone: dict[str, object]) -> dict[str, list[str]]:
    block = "encoder/transformer_encoder_block#/"
    layers = {
        "embedding": "conv2d",
        **{f".*/{name}": f"{block}self_attention/{name}" for name in ("query", "key", "value")},
        ".*/out": f"{block}self_attention/attention_output",
        ".*/expand": f"{block}intermediate",
        ".*/reduce": f"{block}output",
    }
    if backbone.get("representation"):
        layers["representation"] = "pre_logits"
    norms = {
        ".*/norm1": f"{block}self_attention_layer_norm",
        ".*/norm2": f"{block}output_layer_norm",
        "norm": "encoder/layer_normalization",
    }
    names = {"positions": "encoder/posembed_input/pos_embedding"}
    if backbone.get("pooling") == "token":
        names["token"] = "cls/cls"
    for ours, theirs in layers.items():
        names |= layer_names(ours, theirs)
    for ours, theirs in norms.items():
        names |= norm_names(ours, theirs)
    return {f"backbone/{ours}": [theirs] for ours, theirs in names.items()}


def _mobile_names(backbone: dict[str, Any]) -> dict[str, list[str]]:
    """Names each kind of parameter once for every sort of Keras layer that may own it."""
    blocks = "inverted_bottleneck universal_inverted_bottleneck tucker_conv conv2dbn"
    owners = ["", *(f"{block}_block#/" for block in blocks.split())]
    filters = "start|depthwise|halve[0-9]|shrink_key|shrink_value"
    kinds = {
        f"(?!.*/({filters})/).*/(conv|dense)/kernel": ["conv2d#/kernel"],
        f".*/({filters})/conv/kernel": ["depthwise_conv2d#/depthwise_kernel"],
        ".*/norm/scale": [f"{_NORM}/gamma"],
        ".*/norm/bias": [f"{_NORM}/beta"],
    }
    model = backbone.get("model")
    if model in _GATED_MODELS or backbone.get("se_ratio"):
        for leaf in ("kernel", "bias"):
            kinds[f".*/gate/.*/{leaf}"] = [f"squeeze_excitation#/conv2d#/{leaf}"]
    if model in _MODELS_WITH_DENSE_TOP:
        kinds["top/dense/bias"] = ["conv2d#/bias"]
    if "hybrid" in str(model):
        kinds[".*/layer_scale/scale"] = ["mnv4_layer_scale#/Variable"]
        for ours in ("query", "key", "value", "out"):
            theirs = ours.replace("out", "output")
            kinds[f".*/attention/{ours}/kernel"] = [
                "optimized_multi_query_attention_layer_with_down_sampling#/conv2d#/kernel",
                f"multi_query_attention_layer_v2#/{theirs}",
            ]
    return {
        f"backbone/{ours}": [owner + name for owner in owners for name in names]
        for ours, names in kinds.items()
    }


def _convnet_names(backbone: dict[str, object]) -> dict[str, list[str]]:
    if backbone.get("type") in MOBILE_BACKBONES:
        return _mobile_names(backbone)
    if backbone.get("type") == "darknet":
        owners = {
            "stem/": ["ConvBN_0_0/"],
            "stage.*/": ["DarkRes_1_0/conv_bn#/", "DarkRes_2_0/conv_bn#/"],
        }
    elif backbone.get("type") == "darknet_tiny":
        owners = {"(stem.|top)/": ["ConvBN#_0/"], "stage.*/": ["CSPTiny#_csp_tiny/conv_bn#/"]}
    elif backbone.get("type") == "spinenet":
        blocks = ["residual_block#/", "bottleneck_block#/"]
        owners = {"(stem|link.*|output.*)/": [""], "node.*/": blocks}
    elif backbone.get("type") == "resnet3d":
        owners = {"stem/": [""], "stage.*/": ["bottleneck_block3d#/"]}
    else:
        is_basic = backbone.get("depth") in (10, 18, 26, 34)
        block = "residual_block#/" if is_basic else "bottleneck_block#/"
        owners = {"stem/": [""], "stage.*/": [block]}
    conv = "conv3d#" if backbone.get("type") == "resnet3d" else "conv2d#"
    kinds = {}
    if backbone.get("self_gating"):
        for leaf in ("kernel", "bias"):
            kinds[f".*/self_gate/{leaf}"] = [f"bottleneck_block3d#/self_gating#/{conv}/{leaf}"]
    for ours, prefixes in owners.items():
        kinds[f"backbone/{ours}conv.?/kernel"] = [f"{prefix}{conv}/kernel" for prefix in prefixes]
        kinds[f"backbone/{ours}norm.?/scale"] = [f"{prefix}{_NORM}/gamma" for prefix in prefixes]
        kinds[f"backbone/{ours}norm.?/bias"] = [f"{prefix}{_NORM}/beta" for prefix in prefixes]
    if backbone.get("se_ratio"):
        block = owners["stage.*/"][0]
        for leaf in ("kernel", "bias"):
            kinds[f".*/gate/.*/{leaf}"] = [f"{block}squeeze_excitation#/conv2d#/{leaf}"]
    return kinds
