"""How detectors start from pretrained weights."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from seedbed.config.base import Tree
from seedbed.data import SourceConfig
from seedbed.task.warm_start import Axes, Axis, Block, Reset, WarmStart, class_outputs

_TOWER = ("depth", "width", "separable")
_SPINENETS = ("spinenet", "spinenet_mobile")


class DetectorWarmStart(WarmStart):
    """The rules that all detectors share."""

    architecture: tuple[str, ...] = ("levels", "neck", "anchors")
    inputs: tuple[str, ...] = ("image.size", "image.interpolation")

    def adoptable(self, own: Tree, source: Tree, train: SourceConfig | None) -> Tree:
        """Takes nothing from a video model, whose backbone is of no use here.

        A classifier's ViT has one feature level, so it is given those of a convolutional backbone.
        """
        if source["type"] == "classification" and source["backbone"]["type"] == "vit":
            return source | {"backbone": source["backbone"] | {"levels": [2, 5]}}
        return {} if source["type"] == "video" else source

    def conventions(self, task: Tree) -> dict[str, Any]:
        found = {}
        with contextlib.suppress(KeyError, TypeError):
            found["neck.norm.epsilon"] = task["neck"]["norm"]["epsilon"]
            if task["neck"]["kind"] != "tiny":  # That neck has no strides, where padding matters.
                found["neck.padding"] = task["neck"]["padding"]
        return found | super().conventions(task)

    def find_reset(
        self, arrays: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]
    ) -> Reset | None:
        """Resets all the per-class layers if the scores have another number of outputs."""
        scores = [path for path in shapes if path.startswith("per_class/scores") and path in arrays]
        if any(arrays[path].shape[-1:] != shapes[path][-1:] for path in scores):
            return Reset(("per_class/",), "it was made for another number of classes or anchors")
        return None


class PyramidWarmStart(DetectorWarmStart):
    """RetinaNet and Mask R-CNN have the same kind of neck, so each can start from the other's."""

    architecture = (*DetectorWarmStart.architecture, "norm", "activation")

    def adoptable(self, own: Tree, source: Tree, train: SourceConfig | None) -> Tree:
        """Adds a neck where a classifier's backbone replaces a SpineNet, which needs none."""
        adopted = super().adoptable(own, source, train)
        if source["type"] != "classification" or source["backbone"]["type"] in _SPINENETS:
            return adopted
        if "neck" in own and own["neck"] is None:
            return adopted | {"neck": {}}
        return adopted

    def shared_parts(self, source_type: str) -> tuple[str, ...]:
        """Shares the backbone, and also the neck if the source has a feature pyramid."""
        has_pyramid = source_type in ("retinanet", "mask_rcnn")
        return ("backbone/", "neck/") if has_pyramid else ("backbone/",)


class RetinaNetWarmStart(PyramidWarmStart):
    """Matches the scores of each anchor by class name."""

    architecture = (*PyramidWarmStart.architecture, "head")

    def axes(self, task: Tree) -> Axes:
        """Names the outputs of the per-class layers, if the classes have names."""
        if not task.get("classes") or "head" not in task:
            return {}
        anchors = task["anchors"]["scales"] * len(task["anchors"]["aspects"])
        return per_class_axes("scores", _for_each_anchor(_outputs_after_background(task), anchors))


class MaskRcnnWarmStart(PyramidWarmStart):
    """Matches scores, boxes and masks by class name.

    The config decides whether there is a mask head, since that depends on the data.
    """

    architecture = (
        *PyramidWarmStart.architecture,
        *(f"{head}.{size}" for head in ("rpn", "box_head", "masks") for size in _TOWER),
        *(f"{head}.{key}" for head in ("box_head", "masks") for key in ("class_agnostic", "align")),
        *("box_head.dense_depth", "box_head.dense_width", "masks.upsampling"),
        *("box_head.cascade", "box_head.ensemble"),
    )

    def axes(self, task: Tree) -> Axes:
        """Names the outputs of the per-class layers, if the classes have names."""
        if not task.get("classes") or "box_head" not in task:
            return {}
        outputs = _outputs_after_background(task)
        axes = dict(per_class_axes("scores", outputs))
        for stage, _ in enumerate(task["box_head"].get("cascade", ()), 1):
            axes |= per_class_axes(f"scores{stage}", outputs)
        for name, head, size in (("boxes", task["box_head"], 4), ("masks", task["masks"], 1)):
            if head:
                blocks = [Block(("all classes",))] if head["class_agnostic"] else outputs
                axes |= per_class_axes(name, [each._replace(size=size) for each in blocks])
        return axes


class YoloWarmStart(DetectorWarmStart):
    """Keeps each anchor's box and objectness, and matches its classes by name."""

    architecture = (*DetectorWarmStart.architecture, "anchors_per_level", "scale_xy", "sizing")
    inputs = (*DetectorWarmStart.inputs, "letterbox")

    def axes(self, task: Tree) -> Axes:
        """Names the outputs of the per-class layers, if the classes have names."""
        if not task.get("classes") or "anchors_per_level" not in task:
            return {}
        classes = task["classes"]
        outputs = class_outputs(classes, range(len(classes)), task["num_classes"] or len(classes))
        blocks = _for_each_anchor(
            [Block(("box",), 5, "box outputs"), *outputs], task["anchors_per_level"]
        )
        low, high = task["levels"]
        axes: dict[str, dict[int, Axis]] = {}
        for level in range(low, high + 1):
            axes |= per_class_axes(f"scores{level}", blocks)
        return axes


def _outputs_after_background(task: Tree) -> list[Block]:
    """Places the classes as `DetectionConfig.outputs` does. Output 0 is the background."""
    classes, ids = task["classes"], task["category_ids"]
    size = task["num_classes"] or len(classes) + 1
    if ids and all(0 < n < size for n in ids):
        return class_outputs(classes, ids, size)
    return class_outputs(classes, range(1, len(classes) + 1), size)


def _for_each_anchor(blocks: Sequence[Block], anchors: int) -> list[Block]:
    repeated = []
    for anchor in range(anchors):
        repeated += [block._replace(key=(anchor, anchors, block.key)) for block in blocks]
    return repeated


def per_class_axes(name: str, outputs: Sequence[Block]) -> dict[str, dict[int, Axis]]:
    """Names the outputs of the layer `per_class/NAME`."""
    return {f"per_class/{name}/{leaf}": {-1: Axis(outputs)} for leaf in ("kernel", "bias")}
