"""Reads MobileNet, MobileDet, EfficientNet and the mobile SpineNet."""

from collections.abc import Callable

from seedbed.importers.garden.backbone_section import BackboneSection
from seedbed.importers.garden.bases import MOBILE_BACKBONES
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import EQUIVALENT
from seedbed.nn.initializers import GLOROT, LECUN

MOBILENETS = {
    "MobileNetV1": "v1",
    "MobileNetV2": "v2",
    "MobileNetV3Large": "v3_large",
    "MobileNetV3Small": "v3_small",
    "MobileNetV3EdgeTPU": "v3_edgetpu",
    "MobileNetV3SmallReducedFilters": "v3_small_reduced",
    "MobileNetMultiMAX": "multi_max",
    "MobileNetMultiAVG": "multi_avg",
    "MobileNetMultiMAXSeg": "multi_max_seg",
    "MobileNetMultiAVGSeg": "multi_avg_seg",
    "MobileNetV4ConvSmall": "v4_small",
    "MobileNetV4ConvMedium": "v4_medium",
    "MobileNetV4ConvLarge": "v4_large",
    "MobileNetV4ConvMediumSeg": "v4_medium_seg",
    "MobileNetV4HybridMedium": "v4_hybrid_medium",
    "MobileNetV4HybridLarge": "v4_hybrid_large",
}
MOBILEDETS = {f"MobileDet{chip}": chip.lower() for chip in ("CPU", "DSP", "EdgeTPU", "GPU")}
_SPINENETS = {"49": "49", 49: "49", "49S": "49s", "49XS": "49xs"}
_EFFICIENTNET_WIDTHS_AND_DEPTHS = {
    "b0": (1.0, 1.0),
    "b1": (1.0, 1.1),
    "b2": (1.1, 1.2),
    "b3": (1.2, 1.4),
    "b4": (1.4, 1.8),
    "b5": (1.6, 2.2),
    "b6": (1.8, 2.6),
    "b7": (2.0, 3.1),
}
_DROP_RATE = "stochastic_depth_drop_rate"
_UNREGULARISED_KERNELS = "backbone/.*/(start|depthwise|attention|halve[0-9])/.*kernel"


def read_mobile(section: Section, kind: str, is_detector: bool) -> None:
    """Translates the section of a backbone whose type is in `MOBILE_BACKBONES`."""
    _READERS[kind](BackboneSection(section, MOBILE_BACKBONES[kind]), is_detector)


def exempt_unregularised_kernels(root: Section) -> None:
    """Leaves depthwise and attention kernels out of the L2 loss, as upstream does."""
    tree = root.ledger.draft.tree
    is_mobile = tree.get("task", {}).get("backbone", {}).get("type") in MOBILE_BACKBONES
    if is_mobile and tree.get("optimizer", {}).get("kernel_l2_loss"):
        others = tree["optimizer"].get("kernel_l2_exempt", [])
        root.put("optimizer.kernel_l2_exempt", [*others, _UNREGULARISED_KERNELS])


def _put_keras_conventions(backbone: BackboneSection) -> None:
    backbone.put("padding", "same")
    backbone.put("init", LECUN.to_tree())
    backbone.put("depthwise_init", LECUN.replace(fan="out").to_tree())


def _read_mobilenet(backbone: BackboneSection, is_detector: bool) -> None:
    section = backbone.section
    model = backbone.copy_choice("model_id", "model", MOBILENETS)
    scale = backbone.copy("filter_size_scale", "width_scale", float)
    _put_keras_conventions(backbone)
    section.require("output_stride", None, 32, feature="dilated MobileNet")
    section.inert("Only segmentation reads those maps.", "output_intermediate_endpoints")
    is_flat = f"flat_{_DROP_RATE}"
    if model == "v1":
        backbone.put("depthwise_init", GLOROT.to_tree())
        section.inert("MobileNetV1 has no residual blocks.", _DROP_RATE, is_flat)
        return
    if scale > 1:
        backbone.put("scale_top", True)
    if is_detector:
        backbone.put("idle_top", True)
    if not backbone.copy_rate(_DROP_RATE, "stochastic_depth"):
        section.inert(f"{_DROP_RATE} is 0.", is_flat)
    elif backbone.map(is_flat, "stochastic_depth_ramp", bool):
        backbone.put("stochastic_depth_ramp", "none")
    else:
        backbone.put("stochastic_depth_ramp", "layers")


def _read_mobiledet(backbone: BackboneSection, is_detector: bool) -> None:
    backbone.copy_choice("model_id", "model", MOBILEDETS)
    backbone.copy("filter_size_scale", "width_scale", float)
    _put_keras_conventions(backbone)


def _read_efficientnet(backbone: BackboneSection, is_detector: bool) -> None:
    width, depth = backbone.choose("model_id", "width_scale", _EFFICIENTNET_WIDTHS_AND_DEPTHS)
    backbone.put("width_scale", width)
    backbone.put("depth_scale", depth)
    _put_keras_conventions(backbone)
    if backbone.copy_rate("se_ratio", "se_ratio"):
        backbone.put("se_activation", "relu")
    if backbone.copy_rate(_DROP_RATE, "stochastic_depth"):
        backbone.put("stochastic_depth_ramp", "none")
    if is_detector:
        backbone.put("idle_top", True)


def _read_spinenet(backbone: BackboneSection, is_detector: bool) -> None:
    backbone.copy_choice("model_id", "model", _SPINENETS)
    backbone.copy_rate(_DROP_RATE, "stochastic_depth")
    backbone.copy_rate("se_ratio", "se_ratio")
    backbone.copy("expand_ratio", "expansion", int)
    levels = [backbone.map(name, "levels", int) for name in ("min_level", "max_level")]
    backbone.put("levels", levels, "min_level")
    backbone.section.inert(EQUIVALENT, "use_keras_upsampling_2d")


_READERS: dict[str, Callable[[BackboneSection, bool], None]] = {
    "mobilenet": _read_mobilenet,
    "mobiledet": _read_mobiledet,
    "efficientnet": _read_efficientnet,
    "spinenet_mobile": _read_spinenet,
}
