"""Reads the backbone, `input_size` and `norm_activation`, which classifiers and detectors share."""

from typing import Any

from seedbed.importers.garden.backbone_section import BackboneSection
from seedbed.importers.garden.bases import DILATED_RESNET, MOBILE_BACKBONES, RESNET
from seedbed.importers.garden.mobile_backbones import read_mobile
from seedbed.importers.garden.parse import selected_type
from seedbed.importers.ledger import Section

_BACKBONE_TYPES = (
    "resnet darknet vit dilated_resnet revnet efficientnet spinenet spinenet_mobile mobilenet "
    "mobiledet"
)
DETECTOR_BACKBONES = ("resnet", "dilated_resnet", "spinenet", *MOBILE_BACKBONES)
ACTIVATIONS = {name: name for name in ("relu", "swish", "mish", "relu6", "hard_swish")}
DARKNET_ACTIVATIONS = ACTIVATIONS | {"leaky": "leaky_relu"}
_DARKNET53 = {"blocks": (1, 2, 8, 8, 4)}
_DARKNETS: dict[str, dict[str, Any]] = {
    "darknet53": _DARKNET53 | {"csp": False},
    "cspdarknet53": _DARKNET53 | {"csp": True},
    "altered_cspdarknet53": _DARKNET53 | {"csp": True, "first_stage": "plain"},
    "csp-large": {"blocks": (1, 3, 15, 15, 7, 7, 7), "csp": True, "first_stage": "split"},
    "cspdarknettiny": {},
}
TRUNCATED = {"distribution": "truncated_normal"}
LECUN = {"scale": 1, "fan": "in", **TRUNCATED}
INITIALIZERS: dict[str, dict[str, Any]] = {
    "random_uniform": {"scale": 0.05**2 / 3, "fan": "none", "distribution": "uniform"},
    "random_normal": {"scale": 0.05**2, "fan": "none"},
    "zeros": {"scale": 0},
    "glorot_uniform": {"scale": 1, "fan": "average", "distribution": "uniform"},
    "glorot_normal": {"scale": 1, "fan": "average", **TRUNCATED},
    "he_uniform": {"scale": 2, "fan": "in", "distribution": "uniform"},
    "he_normal": {"scale": 2, "fan": "in", **TRUNCATED},
    "lecun_normal": LECUN,
    "VarianceScaling": LECUN,
    "variance_scaling": LECUN,
}


def read_backbone_type(model: Section, *supported: str) -> str:
    """Returns the backbone's type, and marks it `unsupported` if it is not one of `supported`."""
    others = " ".join(kind for kind in _BACKBONE_TYPES.split() if kind not in supported)
    return selected_type(model["backbone"], "task.backbone.type", supported, others)


def read_input_size(model: Section) -> None:
    """Translates `input_size`, which must describe RGB images."""
    size = model.map("input_size", "task.image.size", list[int])
    model.put("task.image.size", size[:2], "input_size")
    if size[2:] not in ([], [3]):
        model.unsupported("input_size", "Seedbed's images have 3 channels.")


def is_on_one_host(runtime: Section) -> bool:
    """Returns whether upstream trains on one machine, so that `num_gpus` counts its replicas."""
    return str(runtime.get("distribution_strategy")).lower() in ("mirrored", "one_device", "off")


def read_norm(root: Section, target: str) -> dict[str, Any]:
    """Returns the batch-norm settings, which the caller writes to `target`.

    Without synchronised batch norm, upstream computes statistics per replica. That becomes a
    `group_size` if the file gives the number of GPUs.
    """
    section = root["task.model.norm_activation"]
    runtime = root["runtime"]
    norm = {
        "momentum": section.map("norm_momentum", f"{target}.momentum", float),
        "epsilon": section.map("norm_epsilon", f"{target}.epsilon", float),
    }
    if section.map("use_sync_bn", f"{target}.group_size", bool):
        runtime.inert(
            "Batch norm is synchronised, so the devices do not affect results.",
            "num_gpus",
            "distribution_strategy",
        )
        return norm
    runtime.inert("Seedbed uses the devices that it finds.", "num_gpus", "distribution_strategy")
    if is_on_one_host(runtime):
        replicas = runtime.map("num_gpus", f"{target}.group_size", int)
        if replicas > 1:
            batch_size = root.get("task.train_data.global_batch_size", int)
            norm["group_size"] = max(batch_size // replicas, 1)
    else:
        note = (
            "Upstream takes batch-norm statistics on each replica, and the file does not say how "
            f"many there were. Seedbed takes them over the batch; set {target}.group_size."
        )
        runtime.changed("distribution_strategy", note)
    return norm | {"unbiased_moving_variance": True}


def read_convolutional(
    model: Section, kind: str, norm: dict[str, Any], is_detector: bool = False
) -> None:
    """Translates a convolutional backbone of the type `kind`."""
    model.put("task.backbone", {"type": kind, "norm": norm})
    if kind in ("mobilenet", "mobiledet"):
        model.inert(
            "The backbone's model_id decides its activations.", "norm_activation.activation"
        )
    else:
        choices = DARKNET_ACTIVATIONS if kind == "darknet" else ACTIVATIONS
        model.copy_choice("norm_activation.activation", "task.backbone.activation", choices)
    section = model["backbone"][kind]
    if kind in MOBILE_BACKBONES:
        read_mobile(section, kind, is_detector)
        return
    readers = {
        "resnet": _read_resnet,
        "dilated_resnet": _read_dilated_resnet,
        "darknet": _read_darknet,
        "spinenet": _read_spinenet,
    }
    readers[kind](section)


def _read_resnet(section: Section) -> None:
    resnet = BackboneSection(section, RESNET)
    width = _scaled_width(section, "depth_multiplier", 64, 4)
    resnet.put("width", width, "depth_multiplier")
    if not resnet.map("scale_stem", "stem_width", bool) and width != 64:
        resnet.put("stem_width", 64)
    section.require("bn_trainable", True)
    _read_residual_network(resnet)


def _read_dilated_resnet(section: Section) -> None:
    resnet = BackboneSection(section, DILATED_RESNET)
    _read_residual_network(resnet)
    if section.get("stem_type") == "v1":
        resnet.put("stem_width", 128)
    repeats = resnet.copy("last_stage_repeats", "last_stage_repeats", int)
    if resnet.copy("output_stride", "output_stride", int) < 32 or repeats > 1:
        resnet.copy("multigrid", "multigrid", list[int] | None)
    else:
        section.inert("No stage is dilated.", "multigrid")


def _read_residual_network(resnet: BackboneSection) -> None:
    """Translates the keys that the plain and the dilated ResNet share."""
    depth = resnet.copy("model_id", "depth", int)
    resnet.copy_choice("stem_type", "stem", {"v0": "v0", "v1": "v1"})
    if resnet.map("replace_stem_max_pool", "stem_pool", bool):
        resnet.put("stem_pool", "conv")
    if depth >= 50:
        has_pooling = resnet.map("resnetd_shortcut", "shortcut", bool)
    else:
        has_pooling = resnet.section.ignored_upstream(
            "resnetd_shortcut", "task.backbone.shortcut", bool, False
        )
    resnet.put("shortcut", "average_pool" if has_pooling else "strided")
    resnet.copy_rate("se_ratio", "se_ratio")
    resnet.copy_rate("stochastic_depth_drop_rate", "stochastic_depth")
    resnet.put("uniform_stages", True)
    resnet.put("padding", "same")
    resnet.put("init", LECUN)


def _read_darknet(darknet: Section) -> None:
    darknet.inert("A classifier reads only the top level.", "min_level")
    darknet.require("dilate", False, feature="dilated Darknet")
    darknet.require("use_separable_conv", False, feature="separable Darknet")
    darknet.require("use_reorg_input", False, feature="space-to-depth (reorg) input")
    width = _scaled_width(darknet, "width_scale", 32, 6)
    darknet.put("task.backbone.width", width, "width_scale")
    if darknet.get("model_id") == "cspdarknettiny":
        darknet.map("model_id", "task.backbone.type")
        darknet.put("task.backbone.type", "darknet_tiny")
        darknet.require("depth_scale", 1.0)
        darknet.require("max_level", 5)
        return
    shape = darknet.choose("model_id", "task.backbone", _DARKNETS, "cspdarknet53")
    for name, value in shape.items():
        darknet.put(f"task.backbone.{name}", value, "model_id")
    depth = darknet.map("depth_scale", "task.backbone.blocks", float, 1.0)
    if not 1 <= depth < 2:
        darknet.unsupported(
            "depth_scale", "Outside the range 1 to 2, upstream drops or repeats the stem."
        )
        depth = 1
    max_level = darknet.map("max_level", "task.backbone.blocks", int, 5)
    blocks = [int(count * depth) for count in shape["blocks"][: max(max_level, 0)]]
    darknet.put("task.backbone.blocks", blocks, "max_level")
    if len(blocks) > 5:
        darknet.put("task.backbone.max_width", width * 2**5, "width_scale")


def _read_spinenet(spinenet: Section) -> None:
    depths = {form(depth): depth for depth in (49, 96, 143, 190) for form in (str, int)}
    spinenet.copy_choice("model_id", "task.backbone.depth", depths, "49")
    rate = spinenet.map(
        "stochastic_depth_drop_rate", "task.backbone.stochastic_depth", float | None
    )
    spinenet.put("task.backbone.stochastic_depth", rate or 0, "stochastic_depth_drop_rate")
    ends = {"min_level": 3, "max_level": 7}
    levels = [
        spinenet.map(name, "task.backbone.levels", int, default) for name, default in ends.items()
    ]
    spinenet.put("task.backbone.levels", levels, "min_level")


def _scaled_width(section: Section, name: str, base: int, levels: int) -> int:
    """Returns `base` times the multiplier `name`, checking that it doubles exactly per level."""
    scale = section.map(name, "task.backbone.width", float, 1.0)
    width = int(base * min(scale, 1000))
    if any(int(base * 2**level * min(scale, 1000)) != width * 2**level for level in range(levels)):
        section.unsupported(
            name,
            f"Seedbed's widths double exactly from stage to stage. Use a multiple of 1/{base}.",
        )
    return width
