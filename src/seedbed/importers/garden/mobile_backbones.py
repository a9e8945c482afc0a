"""Reads the backbones of inverted bottlenecks: MobileNet, MobileDet, EfficientNet and SpineNet's
mobile form."""

from collections.abc import Callable, Mapping
from typing import Any

from seedbed.importers.garden.bases import MOBILE_BACKBONES
from seedbed.importers.ledger import Section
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


class Branch:
    """The section of one type of backbone, whose keys go into `task.backbone`."""

    def __init__(self, section: Section, defaults: Mapping[str, Any]) -> None:
        self.section = section
        self.defaults = defaults

    def put(self, target: str, value: Any, name: str = "") -> None:
        """Writes a setting of the backbone."""
        self.section.put(f"task.backbone.{target}", value, name)

    def map(self, name: str, target: str, kind: Any) -> Any:
        """Marks a key as `mapped`, and returns its value or upstream's default."""
        return self.section.map(name, f"task.backbone.{target}", kind, self.defaults[name])

    def copy(self, name: str, target: str, kind: Any) -> Any:
        """Copies a key to a setting of the backbone, and returns its value."""
        return self.section.copy(name, f"task.backbone.{target}", kind, self.defaults[name])

    def copy_rate(self, name: str, target: str) -> float:
        """Copies a rate for which null means 0, and returns it."""
        rate = self.map(name, target, float | None) or 0
        self.put(target, rate, name)
        return rate

    def choose(self, name: str, target: str, table: Mapping[Any, Any]) -> Any:
        """Marks a key as `mapped`, and returns the table's entry for it."""
        return self.section.choose(name, f"task.backbone.{target}", table, self.defaults[name])


def read_mobile(section: Section, kind: str, is_detector: bool) -> None:
    """Translates the section of a backbone whose type is in `MOBILE_BACKBONES`."""
    _READERS[kind](Branch(section, MOBILE_BACKBONES[kind]), is_detector)


def exempt_unregularised_kernels(root: Section) -> None:
    """Leaves depthwise and attention kernels out of the L2 loss, as upstream does."""
    tree = root.ledger.draft.tree
    is_mobile = tree.get("task", {}).get("backbone", {}).get("type") in MOBILE_BACKBONES
    if is_mobile and tree.get("optimizer", {}).get("kernel_l2_loss"):
        others = tree["optimizer"].get("kernel_l2_exempt", [])
        root.put("optimizer.kernel_l2_exempt", [*others, _UNREGULARISED_KERNELS])


def _put_keras_conventions(branch: Branch) -> None:
    branch.put("padding", "same")
    branch.put("init", LECUN.to_tree())
    branch.put("depthwise_init", LECUN.replace(fan="out").to_tree())


def _read_mobilenet(branch: Branch, is_detector: bool) -> None:
    section = branch.section
    model = branch.choose("model_id", "model", MOBILENETS)
    branch.put("model", model)
    scale = branch.copy("filter_size_scale", "width_scale", float)
    _put_keras_conventions(branch)
    section.require("output_stride", None, 32, feature="dilated MobileNet")
    section.inert("Only segmentation reads those maps.", "output_intermediate_endpoints")
    is_flat = f"flat_{_DROP_RATE}"
    if model == "v1":
        branch.put("depthwise_init", GLOROT.to_tree())
        section.inert("MobileNetV1 has no residual blocks.", _DROP_RATE, is_flat)
        return
    if scale > 1:
        branch.put("scale_top", True)
    if is_detector:
        branch.put("idle_top", True)
    if not branch.copy_rate(_DROP_RATE, "stochastic_depth"):
        section.inert(f"{_DROP_RATE} is 0.", is_flat)
    elif branch.map(is_flat, "stochastic_depth_ramp", bool):
        branch.put("stochastic_depth_ramp", "none")
    else:
        branch.put("stochastic_depth_ramp", "layers")


def _read_mobiledet(branch: Branch, is_detector: bool) -> None:
    branch.put("model", branch.choose("model_id", "model", MOBILEDETS))
    branch.copy("filter_size_scale", "width_scale", float)
    _put_keras_conventions(branch)


def _read_efficientnet(branch: Branch, is_detector: bool) -> None:
    width, depth = branch.choose("model_id", "width_scale", _EFFICIENTNET_WIDTHS_AND_DEPTHS)
    branch.put("width_scale", width)
    branch.put("depth_scale", depth)
    _put_keras_conventions(branch)
    if branch.copy_rate("se_ratio", "se_ratio"):
        branch.put("se_activation", "relu")
    if branch.copy_rate(_DROP_RATE, "stochastic_depth"):
        branch.put("stochastic_depth_ramp", "none")
    if is_detector:
        branch.put("idle_top", True)


def _read_spinenet(branch: Branch, is_detector: bool) -> None:
    branch.put("model", branch.choose("model_id", "model", _SPINENETS))
    branch.copy_rate(_DROP_RATE, "stochastic_depth")
    branch.copy_rate("se_ratio", "se_ratio")
    branch.copy("expand_ratio", "expansion", int)
    levels = [branch.map(name, "levels", int) for name in ("min_level", "max_level")]
    branch.put("levels", levels, "min_level")
    branch.section.inert("It only selects an equivalent implementation.", "use_keras_upsampling_2d")


_READERS: dict[str, Callable[[Branch, bool], None]] = {
    "mobilenet": _read_mobilenet,
    "mobiledet": _read_mobiledet,
    "efficientnet": _read_efficientnet,
    "spinenet_mobile": _read_spinenet,
}
