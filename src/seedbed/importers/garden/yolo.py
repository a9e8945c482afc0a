"""Reads `task.model` and the other keys of Model Garden's YOLO."""

from typing import Any

from seedbed.importers.garden.backbones import (
    DARKNET_ACTIVATIONS,
    read_backbone_type,
    read_convolutional,
    read_input_size,
    read_norm,
)
from seedbed.importers.garden.detection import copy_all
from seedbed.importers.garden.parse import selected_type
from seedbed.importers.garden.task_keys import (
    read_annotation_file,
    read_backbone_checkpoint,
    read_common_keys,
    read_scored_detections,
)
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import STANDARD_VALUE

OVERLAPS = {"ciou": "ciou", "giou": "giou", "iou": "iou"}
_ALL_LEVELS = range(1, 8)
_NECK_OPTIONS = (
    "use_fpn csp_stack fpn_depth max_fpn_depth max_csp_stack fpn_filter_scale path_process_len "
    "max_level_process_len embed_spp"
)
_CLUSTERING = ("scaling_mode", "box_generation_mode", "num_samples")


def read_yolo(root: Section) -> None:
    """Translates YOLO's network, anchors, box decoding and loss."""
    task, model = root["task"], root["task.model"]
    read_shared(task)
    read_backbone_checkpoint(task, "darknet", "Seedbed reads only its backbone.")
    read_input_size(model)
    model.require("darknet_based_model", True)
    model.copy("head.smart_bias", "task.prior_bias", bool)
    levels = _read_network(root)
    _read_anchors(model["anchor_boxes"])
    _read_generator(model["detection_generator"], levels)
    _read_loss(model["loss"], levels, task.get("train_data.global_batch_size", int))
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
    kind = neck.choose("type", "task.neck.kind", {"regular": "pan", None: "pan", "tiny": "tiny"})
    activations = {"same": backbone["activation"], **DARKNET_ACTIVATIONS}
    activation = neck.choose("activation", "task.neck.activation", activations)
    neck.put("task.neck", {"kind": kind, "activation": activation, "norm": dict(norm)})
    for name in _NECK_OPTIONS.split():
        neck.require(name, None)
    neck.require("use_spatial_attention", False, feature="spatial attention")
    neck.require("use_separable_conv", False, feature="separable convolutions")
    if high > 5:
        darknet.unsupported("max_level", "Seedbed supports upstream's neck only up to level 5.")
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
    copy_all(generator, "task.detections", names | {"pre_nms_points": "candidates"})
    generator.require("apply_nms", True)
    generator.require("use_class_agnostic_nms", False, None, feature="NMS across classes")
    for name in ("nms_version", "nms_type"):  # The second is its older name.
        generator.inert("It only selects one of several equivalent NMS implementations.", name)
        if generator.get(name) not in (None, "greedy", "iou", "v1", "v2"):
            generator.unsupported(
                name, "Seedbed supports only the exact NMS of greedy, iou, v1 and v2."
            )
    scale_xy = _by_level(generator["scale_xy"], levels, "task.scale_xy", float)
    generator.put("task.scale_xy", scale_xy, "scale_xy")
    _require_by_level(generator["box_type"], levels, ["original"] * len(levels))
    _require_by_level(generator["path_scales"], levels, [2**level for level in levels])


def _read_loss(loss: Section, levels: range, batch_size: int) -> None:
    def shared(name: str, ours: str, kind: Any = float) -> Any:
        first, *others = _by_level(loss[name], levels, f"task.loss.{ours}", kind)
        if any(other != first for other in others):
            loss.unsupported(name, "Seedbed has one value for all levels.")
        loss.put(f"task.loss.{ours}", first, name)
        return first

    loss.require("use_scaled_loss", False, feature="Scaled-YOLOv4 loss")
    loss.require("update_on_repeat", True)
    loss.copy("label_smoothing", "task.loss.label_smoothing", float)
    _require_by_level(loss["objectness_smooth"], levels, [0] * len(levels))
    _require_by_level(loss["truth_thresh"], levels, [1] * len(levels))
    shared("iou_normalizer", "box_weight")
    shared("object_normalizer", "object_weight")
    if shared("cls_normalizer", "class_weight") > 1:
        if loss.ledger.as_upstream:
            loss.put("task.loss.class_weight", 1)
            loss.inert("Upstream ignores it above 1.", "cls_normalizer")
        else:
            loss.changed("cls_normalizer", "Upstream ignores it above 1. Seedbed applies it.")
    ignore_from = shared("ignore_thresh", "ignore_from")
    loss.put("task.loss.ignore_from", ignore_from or None, "ignore_thresh")
    if shared("box_loss_type", "overlap", str) not in OVERLAPS:
        loss.unsupported("box_loss_type", f"Seedbed supports {', '.join(OVERLAPS)}.")
        loss.put("task.loss.overlap", "ciou")

    # Upstream clips the gradient of the batch's mean, but Seedbed's limit applies per image.
    is_infinite = str(shared("max_delta", "max_delta", Any)).lower() in ("inf", ".inf")
    limit = None if is_infinite else shared("max_delta", "max_delta") * batch_size
    loss.put("task.loss.max_delta", limit, "max_delta")
    if limit and loss.ledger["runtime"].get("mixed_precision_dtype") == "float16":
        loss.changed("max_delta", "Upstream clips after scaling the loss. Seedbed clips before.")


def _by_level(values: Section, levels: range, target: str, kind: Any) -> list[Any]:
    """Returns one value per level. The key `all` overrides the keys of single levels."""
    values.inert("The model has no such level.", *(str(n) for n in _ALL_LEVELS if n not in levels))
    if values.get("all") is None:
        values.inert("It is not set.", "all")
        return [values.map(str(level), target, kind) for level in levels]
    values.inert("The key `all` overrides it.", *map(str, levels))
    return [values.map("all", target, kind)] * len(levels)


def _require_by_level(values: Section, levels: range, expected: list[Any]) -> None:
    is_expected = _by_level(values, levels, "", Any) == expected
    names = ["all"] if values.get("all") is not None else [str(level) for level in levels]
    for name in names:
        values.ledger.assumed.pop(values.key(name), None)
        if is_expected:
            values.inert(STANDARD_VALUE, name)
        else:
            values.unsupported(name, f"Seedbed supports only {expected} here, by level.")
