"""Keras's names for the parameters of the necks and heads of RetinaNet and the R-CNNs.

Each table maps a pattern over Seedbed's paths to a name, in which `#` stands for Keras's number.
"""

from typing import Any

Names = dict[str, str]
Part = dict[str, Any]
"""The settings of a neck or a head."""


def detector_names(task: dict[str, Any]) -> dict[str, list[str]]:
    """Returns the name template of each kind of parameter outside the backbone."""
    names: Names = {}
    if task.get("neck"):
        names |= _neck(task["neck"], task["levels"][1])
    if "head" in task:
        names |= _retinanet_head(task["head"])
    if "box_head" in task:
        names |= _rpn(task["rpn"]) | _box_head(task["box_head"])
    if task.get("masks"):
        names |= _mask_head(task["masks"])
    return {ours: [theirs] for ours, theirs in names.items()}


def _neck(neck: Part, top_level: int) -> Names:
    if neck.get("kind") == "nas":
        conv = "separable_conv2d#" if neck["separable"] else "conv2d#"
        norms = norm_names("neck/.*/norm", "batch_normalization#")
        return _conv(neck, "neck/.*/conv", conv) | norms
    names = _conv(neck, "neck/lateral[0-9]+", "lateral#")
    names |= _conv(neck, "neck/conv[0-5]", "post_hoc#") | norm_names("neck/norm.*", "norm#")
    if top_level > 5:
        names |= _conv(neck, "neck/conv([6-9]|10)", "coarser#")
    return names


def _retinanet_head(head: Part) -> Names:
    names = _conv(head, "per_class/scores", "retina_net_head/scores")
    names |= _conv(head, "boxes", "retina_net_head/boxes")
    for kind in ("class", "box"):
        names |= _tower(head, f"{kind}_tower", f"retina_net_head/{kind}net-conv", "norm")
    return names


def _rpn(rpn: Part) -> Names:
    names = _tower(rpn, "rpn/tower", "rpn_head/rpn-conv", "norm")
    for output in ("scores", "boxes"):
        names |= _conv(rpn, f"rpn/{output}", f"rpn_head/rpn-{output}")
    return names


def _box_head(head: Part) -> Names:
    ours, theirs = "box_head[0-9]*", "detection_head#/detection-"
    names = _tower(head, ours, f"{theirs}conv", "bn")
    if head["dense_depth"]:
        names |= layer_names(f"{ours}/dense[0-9]+", f"{theirs}fc#")
        names |= norm_names(f"{ours}/dense_norm.*", f"{theirs}fc-bn#")
    for output in ("scores", "boxes"):
        names |= layer_names(f"per_class/{output}[0-9]*", theirs + output)
    return names


def _mask_head(head: Part) -> Names:
    theirs = "mask_head/mask-"
    names = _tower(head, "mask_head", f"{theirs}conv", "bn")
    names |= layer_names("mask_head/upsampling", f"{theirs}upsampling")
    names |= norm_names("mask_head/upsampling_norm", f"{theirs}deconv-bn")
    names |= _conv(head, "per_class/masks", f"{theirs}logits")
    if head["separable"]:
        names["mask_head/depthwise/kernel"] = names.pop("per_class/masks/depthwise/kernel")
    return names


def _tower(part: Part, ours: str, theirs: str, norm: str) -> Names:
    if not part["depth"]:
        return {}
    convolutions = _conv(part, f"{ours}/conv[0-9]+", f"{theirs}#")
    return convolutions | norm_names(f"{ours}/norm.*", f"{theirs}-{norm}#")


def _conv(part: Part, ours: str, theirs: str) -> Names:
    names = layer_names(ours, theirs)
    if part["separable"]:
        names[f"{ours}/kernel"] = f"{theirs}/pointwise_kernel"
        names[f"{ours}/depthwise/kernel"] = f"{theirs}/depthwise_kernel"
    return names


def layer_names(ours: str, theirs: str) -> Names:
    """Names the parameters of a convolution or a dense layer."""
    return {f"{ours}/kernel": f"{theirs}/kernel", f"{ours}/bias": f"{theirs}/bias"}


def norm_names(ours: str, theirs: str) -> Names:
    """Names the parameters of a normalisation layer."""
    return {f"{ours}/scale": f"{theirs}/gamma", f"{ours}/bias": f"{theirs}/beta"}
