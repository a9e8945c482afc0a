"""Reads `task.model` and the other keys of Model Garden's YOLO."""

from typing import Any

from seedbed.importers.garden.backbones import (
    DARKNET_ACTIVATIONS,
    read_backbone_type,
    read_convolutional,
    read_input_size,
    read_norm,
)
from seedbed.importers.garden.detection import copy_all, limit_survivors
from seedbed.importers.garden.parse import selected_type
from seedbed.importers.garden.task_keys import (
    read_annotation_file,
    read_common_keys,
    read_detector_checkpoint,
    read_scored_detections,
)
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import STANDARD_VALUE

OVERLAPS = {"ciou": "ciou", "giou": "giou", "iou": "iou"}
_ALL_LEVELS = range(1, 8)
_NECKS: dict[str | None, dict[str, Any]] = {
    "regular": {"kind": "pan"},
    None: {"kind": "pan"},
    "tiny": {"kind": "tiny"},
    "csp": {"kind": "csp"},
    "csp_large": {"kind": "csp", "depth": 3},
    "csp_xlarge": {"kind": "csp", "depth": 3, "pooled_depth": 2},
}
_NECK_OPTIONS = (
    "use_fpn csp_stack fpn_depth max_fpn_depth max_csp_stack fpn_filter_scale path_process_len "
    "max_level_process_len embed_spp"
)
_SIZINGS = {"original": "exponential", "scaled": "squared"}
_CLUSTERING = ("scaling_mode", "box_generation_mode", "num_samples")


def read_yolo(root: Section) -> None:
    """Translates YOLO's network, anchors, box decoding and loss."""
    task, model = root["task"], root["task.model"]
    read_shared(task)
    read_detector_checkpoint(task)
    read_input_size(model)
    model.copy("head.smart_bias", "task.prior_bias", bool)
    levels = _read_network(root)
    _read_anchors(model["anchor_boxes"])
    _read_generator(model["detection_generator"], levels)
    _read_loss(task, levels)
    read_scored_detections(task, model.get("detection_generator.max_boxes", int))


def read_shared(task: Section) -> None:
    """Translates the keys that Model Garden's YOLO and the Purdue fork have in common."""
    task.put("task", {"type": "yolo"})
    task.put("task.image", {"interpolation": "area", "mean": [0, 0, 0], "std": [1, 1, 1]})
    read_common_keys(task)
    task.copy("model.num_classes", "task.num_classes", int)
    read_annotation_file(task)
    # Upstream builds L2 terms from it, but its train step never adds them to the loss.
    decay = task.ignored_upstream("weight_decay", "optimizer.kernel_l2_loss", float, 0.0)
    task.put("optimizer.kernel_l2_loss", decay, "weight_decay")


def _read_network(root: Section) -> range:
    """Translates the backbone and the neck, and returns the pyramid levels."""
    model, darknet = root["task.model"], root["task.model.backbone.darknet"]
    norm = read_norm(root, "task.backbone.norm")
    read_convolutional(model, read_backbone_type(model, "darknet"), norm)
    low, high = (darknet.map(f"{end}_level", "task.levels", int) for end in ("min", "max"))
    darknet.put("task.levels", [low, high], "min_level")

    selected_type(model["decoder"], "task.neck", ("yolo_decoder",), "")
    neck = model["decoder.yolo_decoder"]
    backbone = root.ledger.draft.tree["task"]["backbone"]
    neck.require("version", "v4")
    shape = neck.choose("type", "task.neck", _NECKS)
    activations = {"same": backbone["activation"], **DARKNET_ACTIVATIONS}
    activation = neck.choose("activation", "task.neck.activation", activations)
    neck.put("task.neck", shape | {"activation": activation, "norm": norm})
    for name in _NECK_OPTIONS.split():
        neck.require(name, None)
    neck.require("use_spatial_attention", False, feature="spatial attention")
    neck.require("use_separable_conv", False, feature="separable convolutions")
    if high > 5 and (shape["kind"] != "csp" or high - low < 3):
        note = "Above level 5, Seedbed supports only upstream's CSP necks of four or more levels."
        darknet.unsupported("max_level", note)
    return range(min(max(low, 1), 7), min(max(high, low, 1), 7) + 1)


def _read_anchors(anchors: Section) -> None:
    anchors.copy("anchors_per_scale", "task.anchors_per_level", int)
    anchors.require("level_limits", None, feature="anchor-free YOLO")
    if anchors.map("generate_anchors", "task.anchors", bool):
        anchors.inert("The anchors are fitted to the data.", "boxes")
        for name in _CLUSTERING:
            anchors.changed(name, "Seedbed runs one k-means on the boxes of 1,024 images.")
        return
    anchors.inert("generate_anchors is off.", *_CLUSTERING)
    boxes = anchors.map("boxes", "task.anchors", list[dict[str, tuple[float, float]]])
    anchors.put("task.anchors", [each.get("box") for each in boxes], "boxes")


def _read_generator(generator: Section, levels: range) -> None:
    names = {"iou_thresh": "min_score", "nms_thresh": "iou", "max_boxes": "count"}
    copy_all(generator, "task.detections", names)
    generator.require("apply_nms", True)
    generator.require("use_class_agnostic_nms", False, None, feature="NMS across classes")
    _read_nms_version(generator)
    scale_xy = _by_level(generator["scale_xy"], levels, "task.scale_xy", float)
    generator.put("task.scale_xy", scale_xy, "scale_xy")
    box_type = _shared(generator["box_type"], levels, "task.sizing", str)
    if box_type not in _SIZINGS:
        generator.unsupported("box_type", f"Seedbed supports {', '.join(_SIZINGS)}.")
    generator.put("task.sizing", _SIZINGS.get(box_type, "exponential"), "box_type")
    _require_by_level(generator["path_scales"], levels, [2**level for level in levels])


def _read_nms_version(generator: Section) -> None:
    # Up to release 2.12, the key had another name.
    name = "nms_type" if generator.stated("nms_type") else "nms_version"
    if name == "nms_type":
        generator.inert("nms_type takes precedence over it.", "nms_version")
    sees_all = {"iou": False, "v1": False, "v2": False, "greedy": True}
    target = "task.detections.candidates"
    if generator.choose(name, target, sees_all):
        generator.put(target, "all", name)
        limit_survivors(generator, "pre_nms_points", "max_boxes", "class")
    else:
        generator.copy("pre_nms_points", target, int)


def _read_loss(task: Section, levels: range) -> None:
    loss = task["model.loss"]
    loss.require("update_on_repeat", True)
    loss.copy("label_smoothing", "task.loss.label_smoothing", float)
    _require_by_level(loss["truth_thresh"], levels, [1] * len(levels))
    _copy_shared(loss["iou_normalizer"], levels, "task.loss.box_weight")
    weights = _by_level(loss["object_normalizer"], levels, "task.loss.object_weight", float)
    is_uniform = len(set(weights)) == 1
    loss.put("task.loss.object_weight", weights[0] if is_uniform else weights, "object_normalizer")
    if _copy_shared(loss["box_loss_type"], levels, "task.loss.overlap", str) not in OVERLAPS:
        loss.unsupported("box_loss_type", f"Seedbed supports {', '.join(OVERLAPS)}.")
        loss.put("task.loss.overlap", "ciou")
    if loss.map("use_scaled_loss", "task.loss.kind", bool):
        _read_scaled_loss(task, levels)
    else:
        _read_darknet_loss(task, levels)


def _read_scaled_loss(task: Section, levels: range) -> None:
    loss = task["model.loss"]
    loss.put("task.loss.kind", "scaled", "use_scaled_loss")
    _copy_shared(loss["cls_normalizer"], levels, "task.loss.class_weight")
    _copy_shared(loss["objectness_smooth"], levels, "task.loss.overlap_share")
    _require_by_level(loss["ignore_thresh"], levels, [0] * len(levels))
    loss.inert("Only Darknet's loss reads it.", "max_delta")
    # Upstream differentiates the loss multiplied by the batch size.
    task.put("task.loss.weight", task.get("train_data.global_batch_size", int))


def _read_darknet_loss(task: Section, levels: range) -> None:
    loss = task["model.loss"]
    _require_by_level(loss["objectness_smooth"], levels, [0] * len(levels))
    if task.ledger.draft.tree["task"]["sizing"] == "squared":
        task.unsupported("model.detection_generator.box_type", "It needs use_scaled_loss.")
        task.put("task.sizing", "exponential")
    if _copy_shared(loss["cls_normalizer"], levels, "task.loss.class_weight") > 1:
        if loss.ledger.as_upstream:
            loss.put("task.loss.class_weight", 1)
            loss.inert("Upstream ignores it above 1.", "cls_normalizer")
        else:
            loss.changed("cls_normalizer", "Upstream ignores it above 1. Seedbed applies it.")
    ignore_from = _shared(loss["ignore_thresh"], levels, "task.loss.ignore_from", float)
    loss.put("task.loss.ignore_from", ignore_from or None, "ignore_thresh")

    # Upstream clips the gradient of the batch's mean, but Seedbed's limit applies per image.
    target = "task.loss.max_delta"
    limit = None
    if str(_shared(loss["max_delta"], levels, target, Any)).lower() not in ("inf", ".inf"):
        batch_size = task.get("train_data.global_batch_size", int)
        limit = _shared(loss["max_delta"], levels, target, float) * batch_size
    loss.put(target, limit, "max_delta")
    if limit and loss.ledger["runtime"].get("mixed_precision_dtype") == "float16":
        loss.changed("max_delta", "Upstream clips after scaling the loss. Seedbed clips before.")


def _shared(values: Section, levels: range, target: str, kind: Any) -> Any:
    """Returns the value of all levels, and marks the section `unsupported` if they differ."""
    first, *others = _by_level(values, levels, target, kind)
    if any(other != first for other in others):
        values.unsupported("", "Seedbed has one value for all levels.")
    return first


def _copy_shared(values: Section, levels: range, target: str, kind: Any = float) -> Any:
    value = _shared(values, levels, target, kind)
    values.put(target, value)
    return value


def _by_level(values: Section, levels: range, target: str, kind: Any) -> list[Any]:
    """Returns one value per level. The key `all` overrides the keys of single levels."""
    values.inert("The model has no such level.", *(str(n) for n in _ALL_LEVELS if n not in levels))
    if values.get("all") is None:
        values.map("all", target)
        return [values.map(str(level), target, kind) for level in levels]
    values.inert("The key `all` overrides it.", *map(str, levels))
    return [values.map("all", target, kind)] * len(levels)


def _require_by_level(values: Section, levels: range, expected: list[Any]) -> None:
    is_expected = _by_level(values, levels, "", Any) == expected
    names = ["all"] if values.get("all") is not None else ["all", *map(str, levels)]
    for name in names:
        values.ledger.assumed.pop(values.key(name), None)
        if is_expected:
            values.inert(STANDARD_VALUE, name)
        else:
            values.unsupported(name, f"Seedbed supports only {expected} here, by level.")
