"""From patterns over Keras's variable names to patterns over Seedbed's paths."""

import re
from typing import Any

from seedbed.config.pattern import Pattern
from seedbed.importers.ledger import Section

# Keras numbers its layers in the order of their making, which `#` stands for here.
_NORM = "batch_normalization#"


def patterns_for(section: Section, name: str, target: str) -> list[str]:
    return selected_by(section.map(name, target, list[Pattern] | None) or [], section, name)


def selected_by(patterns: list[str], section: Section, name: str) -> list[str]:
    """Upstream searches each name for each pattern. One that tells layers apart is refused."""
    selected = []
    for ours, templates in _kinds(section.ledger.draft.tree.get("task", {})).items():
        names = [x.replace("#", number) + ":0" for x in templates for number in ("", "_7")]
        verdicts = {any(re.search(pattern, each) for pattern in patterns) for each in names}
        if len(verdicts) > 1 or any(re.search(r"_[0-9]", pattern) for pattern in patterns):
            section.unsupported(
                name, "It picks layers by Keras's numbering. Name kinds of variable."
            )
        elif True in verdicts:
            selected.append(ours)
    return selected


def _kinds(task: dict[str, Any]) -> dict[str, list[str]]:
    """Upstream's names for each kind of parameter that the model has, by our pattern for it."""
    backbone = task.get("backbone", {})
    if task.get("type") == "yolo":
        return _of_a_convnet(backbone) | _of_yolo()
    if "anchors" in task:
        return _of_a_convnet(backbone) | _of_a_detector(task)
    kinds = {"head/kernel": ["dense/kernel"], "head/bias": ["dense/bias"]}
    kinds |= _of_a_vit(backbone) if backbone.get("type") == "vit" else _of_a_convnet(backbone)
    if task.get("head_norm"):
        kinds |= {"head_norm/scale": [f"{_NORM}/gamma"], "head_norm/bias": [f"{_NORM}/beta"]}
    return kinds


def _of_yolo() -> dict[str, list[str]]:
    blocks = ("dark_route_process#", "path_aggregation_block#")
    owners = [f"yolo_{way}/{block}/conv_bn#/" for way in ("fpn", "pan") for block in blocks]
    inside = _leaves({"conv": "conv2d#"}, {"norm": _NORM})
    del inside["conv/bias"]
    head = _leaves({"per_class/.*": "yolo/yolo_head/conv_bn#/conv2d#"}, {})
    kinds = {f"neck/.*/{ours}": [x + theirs for x in owners] for ours, theirs in inside.items()}
    return kinds | {ours: [theirs] for ours, theirs in head.items()}


def _of_a_detector(task: dict[str, Any]) -> dict[str, list[str]]:
    layers: dict[str, str] = {}
    norms: dict[str, str] = {}
    if task.get("neck"):
        layers |= {"neck/lateral.*": "lateral#", "neck/conv[0-5]": "post_hoc#"}
        layers |= {"neck/conv([6-9]|10)": "coarser#"} if task["levels"][1] > 5 else {}
        norms["neck/norm.*"] = "norm#"
    if "head" in task:
        layers |= {"per_class/scores": "retina_net_head/scores", "boxes": "retina_net_head/boxes"}
        for kind in ("class", "box") if task["head"]["depth"] else ():
            layers[f"{kind}_tower/conv.*"] = f"retina_net_head/{kind}net-conv#"
            norms[f"{kind}_tower/norm.*"] = f"retina_net_head/{kind}net-conv-norm#"
    if "box_head" in task:
        rpn, box, mask = "rpn_head/rpn-", "detection_head/detection-", "mask_head/mask-"
        for part in ("scores", "boxes"):
            layers |= {f"rpn/{part}": rpn + part, f"per_class/{part}": box + part}
        masks = task.get("masks") or {}
        stacks = (
            (task["rpn"]["depth"], "rpn/tower/conv", "rpn/tower/norm", f"{rpn}conv", "norm"),
            (task["box_head"]["depth"], "box_head/conv", "box_head/norm", f"{box}conv", "bn"),
            (
                task["box_head"]["dense_depth"],
                "box_head/dense",
                "box_head/dense_norm",
                f"{box}fc",
                "bn",
            ),
            (masks.get("depth"), "mask_head/conv", "mask_head/norm", f"{mask}conv", "bn"),
        )
        for _, layer, norm, theirs, suffix in (stack for stack in stacks if stack[0]):
            layers[f"{layer}[0-9]+"], norms[f"{norm}.*"] = f"{theirs}#", f"{theirs}-{suffix}#"
        if masks:
            layers |= {
                "mask_head/upsampling": f"{mask}upsampling",
                "per_class/masks": f"{mask}logits",
            }
            norms["mask_head/upsampling_norm"] = f"{mask}deconv-bn"
    return {ours: [theirs] for ours, theirs in _leaves(layers, norms).items()}


def _leaves(layers: dict[str, str], norms: dict[str, str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for ours, theirs in layers.items():
        names |= {f"{ours}/kernel": f"{theirs}/kernel", f"{ours}/bias": f"{theirs}/bias"}
    for ours, theirs in norms.items():
        names |= {f"{ours}/scale": f"{theirs}/gamma", f"{ours}/bias": f"{theirs}/beta"}
    return names


def _of_a_vit(backbone: dict[str, object]) -> dict[str, list[str]]:
    block = "encoder/transformer_encoder_block#/"
    layers = {
        "embedding": "conv2d",
        **{f".*/{name}": f"{block}self_attention/{name}" for name in ("query", "key", "value")},
        ".*/out": f"{block}self_attention/attention_output",
        ".*/expand": f"{block}intermediate",
        ".*/reduce": f"{block}output",
        **({"representation": "pre_logits"} if backbone.get("representation") else {}),
    }
    norms = {
        ".*/norm1": f"{block}self_attention_layer_norm",
        ".*/norm2": f"{block}output_layer_norm",
        "norm": "encoder/layer_normalization",
    }
    names = {"positions": "encoder/posembed_input/pos_embedding"}
    names |= {"token": "cls/cls"} if backbone.get("pooling") == "token" else {}
    names |= _leaves(layers, norms)
    return {f"backbone/{ours}": [theirs] for ours, theirs in names.items()}


def _of_a_convnet(backbone: dict[str, object]) -> dict[str, list[str]]:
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
        block = (
            "residual_block#/"
            if backbone.get("depth") in (10, 18, 26, 34)
            else "bottleneck_block#/"
        )
        owners = {"stem/": [""], "stage.*/": [block]}
    kinds, conv = {}, "conv3d#" if backbone.get("type") == "resnet3d" else "conv2d#"
    for leaf in ("kernel", "bias") if backbone.get("self_gating") else ():
        kinds[f".*/self_gate/{leaf}"] = [f"bottleneck_block3d#/self_gating#/{conv}/{leaf}"]
    for ours, prefixes in owners.items():
        kinds[f"backbone/{ours}conv.?/kernel"] = [f"{x}{conv}/kernel" for x in prefixes]
        kinds[f"backbone/{ours}norm.?/scale"] = [f"{x}{_NORM}/gamma" for x in prefixes]
        kinds[f"backbone/{ours}norm.?/bias"] = [f"{x}{_NORM}/beta" for x in prefixes]
    for leaf in ("kernel", "bias") if backbone.get("se_ratio") else ():
        kinds[f".*/gate/.*/{leaf}"] = [f"{owners['stage.*/'][0]}squeeze_excitation#/conv2d#/{leaf}"]
    return kinds
