"""Reads `task.model`, `task.losses` and the other keys of RetinaNet and Mask R-CNN."""

import re
from collections.abc import Mapping

from seedbed.importers.garden.backbones import (
    ACTIVATIONS,
    DETECTOR_BACKBONES,
    read_backbone_type,
    read_convolutional,
    read_input_size,
    read_norm,
)
from seedbed.importers.garden.parse import selected_type
from seedbed.importers.garden.task_keys import (
    read_annotation_file,
    read_common_keys,
    read_detector_checkpoint,
    read_freezing,
    read_scored_detections,
)
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import EQUIVALENT, ONLY_EXPORT

_TFLITE_KEYS = "max_detections max_classes_per_detection use_regular_nms nms_score_threshold"
"""Release 2.9 has these directly under `detection_generator`."""
_UNDECAYED = {
    "neck": r"neck/(lateral|conv)[0-9]+/.*",
    "head": r"(class|box)_tower/.*",
    "rpn": r"rpn/.*",
}
"""The parts whose separable convolutions upstream builds without an L2 term."""
_TOWER = {"num_convs": "depth", "num_filters": "width"}
_ALIGN = {"crop_size": "size", "sample_offset": "offset"}
_SELECTION = {
    "pre_nms_score_threshold": "min_score",
    "nms_iou_threshold": "iou",
}
_PROPOSALS = _SELECTION | {"pre_nms_min_size_threshold": "min_size", "num_proposals": "count"}


def is_mask_rcnn(section: Section) -> bool:
    """Returns whether the base experiment is a Mask R-CNN."""
    return "task.model.include_mask" in section.ledger.defaults


def copy_all(section: Section, parent: str, names: Mapping[str, str]) -> None:
    """Copies numeric keys to settings under `parent`, given Seedbed's name for each key."""
    for theirs, ours in names.items():
        section.copy(theirs, f"{parent}.{ours}", int | float)


def read_detection(root: Section) -> None:
    """Translates the model, losses and metrics of a RetinaNet or a Mask R-CNN."""
    task, model = root["task"], root["task.model"]
    task.put("task.type", "mask_rcnn" if is_mask_rcnn(root) else "retinanet")
    read_common_keys(task)
    read_freezing(task)
    _read_scoring(task)
    _read_pyramid(root)
    read_detector_checkpoint(task)
    _read_selection(model["detection_generator"])
    weight = task.map("losses.loss_weight", "each loss's weight", float)
    l2 = task.map("losses.l2_weight_decay", "optimizer.kernel_l2_loss", float | None) or 0
    task.put("optimizer.kernel_l2_loss", weight * l2, "losses.l2_weight_decay")
    if is_mask_rcnn(root):
        _read_mask_rcnn(task, weight)
    else:
        _read_retinanet(task, weight)
    if weight * l2:
        _exempt_from_l2(task)


def limit_survivors(section: Section, limit: str, total: str, group: str) -> None:
    """Reads the key `limit` under TensorFlow's batched NMS, which takes all boxes as candidates.

    There it caps the boxes that a class or level keeps, so it matters only if it is below `total`.
    """
    if section.get(limit, int) >= section.get(total, int):
        section.inert(f"With batched NMS it caps the boxes per {group}, above {total}.", limit)
    else:
        note = f"With batched NMS it caps the boxes per {group}. Seedbed caps only their total."
        section.changed(limit, note)


def _exempt_from_l2(task: Section) -> None:
    tree = task.ledger.draft.tree
    parts = {name: tree["task"].get(name) or {} for name in _UNDECAYED}
    patterns = [
        _UNDECAYED[name]
        for name, part in parts.items()
        if part.get("separable") and part.get("kind") != "nas"
    ]
    before = tree["optimizer"].get("kernel_l2_exempt", [])
    task.put("optimizer.kernel_l2_exempt", [*before, *patterns])


def _read_scoring(task: Section) -> None:
    task.require("use_coco_metrics", True)
    task.require("use_wod_metrics", False, feature="Waymo metrics")
    read_annotation_file(task)


def _read_pyramid(root: Section) -> None:
    model = root["task.model"]
    model.put(
        "task.num_classes", model.map("num_classes", "task.num_classes", int) or None, "num_classes"
    )
    _mend_input_size(model)
    levels = [model.map(name, "task.levels", int) for name in ("min_level", "max_level")]
    model.put("task.levels", levels, "min_level")
    copy_all(model["anchor"], "task.anchors", {"num_scales": "scales", "anchor_size": "size"})
    model.copy("anchor.aspect_ratios", "task.anchors.aspects", list[float])

    norm = read_norm(root, "task.norm")
    kind = read_backbone_type(model, *DETECTOR_BACKBONES)
    read_convolutional(model, kind, norm, is_detector=True)
    model.put("task.norm", norm)
    model.copy_choice("norm_activation.activation", "task.activation", ACTIVATIONS)
    _read_neck(model["decoder"])


def _mend_input_size(model: Section) -> None:
    """Reads `input_size`, even as `[320 320, 3]`, which upstream's own MobileDet config has."""
    key = model.key("input_size")
    entry = model.ledger.entries.get(key)
    if entry is None or not re.fullmatch(r"\['[0-9]{1,6} [0-9]{1,6}', 3\]", repr(entry.value)):
        read_input_size(model)
        return
    size = [int(side) for side in entry.value[0].split()]
    model.put("task.image.size", size, "input_size")
    model.changed("input_size", f"It lacks a comma, which stops upstream. Seedbed reads {size}.")


def _read_neck(decoder: Section) -> None:
    kind = selected_type(decoder, "task.neck", ("fpn", "nasfpn", "identity"), "aspp")
    if kind == "identity":
        decoder.put("task.neck", None)
        return
    neck = decoder[kind]
    width = neck.copy("num_filters", "task.neck.width", int, 256)
    neck.copy("use_separable_conv", "task.neck.separable", bool, False)
    if kind == "fpn":
        neck.require("fusion_type", "sum")
        neck.inert(EQUIVALENT, "use_keras_layer")
        return
    decoder.put("task.neck.kind", "nas", "type")
    neck.copy("num_repeats", "task.neck.repeats", int, 5)
    if width != 256:
        neck.put("task.neck.merge_width", 256, "num_filters")


def _read_selection(generator: Section) -> None:
    copy_all(generator, "task.detections", _SELECTION | {"max_num_detections": "count"})
    generator.require("apply_nms", True)
    generator.require("soft_nms_sigma", None, 0, feature="soft NMS")
    generator.inert(EQUIVALENT, "use_cpu_nms")
    target = "task.detections.candidates"
    is_batched = generator.choose(
        "nms_version", target, {"v2": False, "v1": False, "batched": True}
    )
    if generator.stated("use_batched_nms"):  # Up to release 2.6, there is no nms_version.
        is_batched |= generator.map("use_batched_nms", target, bool)
    if is_batched:
        generator.put(target, "all")
        generator.inert("Batched NMS takes all boxes as candidates.", "pre_nms_top_k")
    else:
        generator.copy("pre_nms_top_k", target, int)


def _read_tower(head: Section, target: str) -> None:
    copy_all(head, target, _TOWER)
    head.copy("use_separable_conv", f"{target}.separable", bool)


def _read_loss_weights(losses: Section, factor: float, targets: Mapping[str, str]) -> None:
    for name, target in targets.items():
        losses.put(target, factor * losses.map(name, target, float), name)


def _read_retinanet(task: Section, weight: float) -> None:
    head = task["model.head"]
    generator = task["model.detection_generator"]
    losses = task["losses"]
    _read_tower(head, "task.head")
    head.require("attribute_heads", [], None, feature="attribute heads")
    head.inert("It only affects attribute heads.", "share_classification_heads")
    head.require("share_level_convs", True)
    generator.inert(ONLY_EXPORT, "tflite_post_processing", "decode_boxes", "return_decoded")
    generator.inert(ONLY_EXPORT, *_TFLITE_KEYS.split())
    generator.require("use_class_agnostic_nms", False, None, feature="NMS across classes")
    generator.require("box_coder_weights", None, feature="weights on RetinaNet's box codes")
    task.inert(ONLY_EXPORT, "export_config")
    read_scored_detections(task, max(generator.get("max_num_detections", int), 100))

    names = {
        "focal_loss_alpha": "alpha",
        "focal_loss_gamma": "gamma",
        "huber_loss_delta": "huber_delta",
    }
    copy_all(losses, "task.loss", names)
    losses.put("task.loss.class_weight", weight, "loss_weight")
    _read_loss_weights(losses, weight, {"box_loss_weight": "task.loss.box_weight"})


def _read_mask_rcnn(task: Section, weight: float) -> None:
    model, losses = task["model"], task["losses"]
    _read_tower(model["rpn_head"], "task.rpn")
    _read_proposals(model["roi_generator"])
    _read_box_head(model)
    _read_masks(task, weight)
    model.require(
        "detection_generator.use_sigmoid_probability", False, feature="sigmoid class scores"
    )
    task.require("use_approx_instance_metrics", False, feature="approximate scores")

    deltas = {
        "rpn_huber_loss_delta": "rpn.huber_delta",
        "frcnn_huber_loss_delta": "box_head.huber_delta",
    }
    copy_all(losses, "task", deltas)
    targets = {
        "rpn_score_weight": "task.rpn.score_weight",
        "rpn_box_weight": "task.rpn.box_weight",
        "frcnn_class_weight": "task.box_head.class_weight",
        "frcnn_box_weight": "task.box_head.box_weight",
    }
    _read_loss_weights(losses, weight, targets)
    losses.require("frcnn_class_use_binary_cross_entropy", False, feature="sigmoid class loss")
    losses.require("frcnn_class_loss_top_k_percent", 1.0)
    losses.require("class_weights", None, feature="class weights for Mask R-CNN")


def _read_proposals(generator: Section) -> None:
    is_batched = generator.map("use_batched_nms", "task.rpn.proposals.candidates", bool)
    for prefix, target in (("", "task.rpn.proposals"), ("test_", "task.rpn.eval_proposals")):
        copy_all(generator, target, {prefix + theirs: ours for theirs, ours in _PROPOSALS.items()})
        if is_batched:
            generator.put(f"{target}.candidates", "all", "use_batched_nms")
            limit_survivors(generator, f"{prefix}pre_nms_top_k", f"{prefix}num_proposals", "level")
        else:
            generator.copy(f"{prefix}pre_nms_top_k", f"{target}.candidates", int)


def _read_box_head(model: Section) -> None:
    head = model["detection_head"]
    sampler = model["roi_sampler"]
    target = "task.box_head"
    _read_tower(head, target)
    copy_all(head, target, {"num_fcs": "dense_depth", "fc_dims": "dense_width"})
    head.copy("class_agnostic_bbox_pred", f"{target}.class_agnostic", bool)
    cascade = sampler.map("cascade_iou_thresholds", f"{target}.cascade", list[float] | None)
    sampler.put(f"{target}.cascade", cascade or [], "cascade_iou_thresholds")
    if cascade:
        head.copy("cascade_class_ensemble", f"{target}.ensemble", bool)
    else:
        head.put(f"{target}.ensemble", False)
        head.inert("There is no cascade.", "cascade_class_ensemble")
    sampler.copy("mix_gt_boxes", f"{target}.propose_objects", bool)
    names = {
        "num_sampled_rois": "sample.count",
        "foreground_fraction": "sample.positive_share",
        "foreground_iou_threshold": "matching.positive",
        "background_iou_high_threshold": "matching.negative",
        "background_iou_low_threshold": "least_background_iou",
    }
    copy_all(sampler, target, names)
    copy_all(model["roi_aligner"], f"{target}.align", _ALIGN)


def _read_masks(task: Section, weight: float) -> None:
    model = task["model"]
    if not model.map("include_mask", "task.masks", bool):
        model.put("task.masks", None)
        reason = "The model predicts no masks."
        model.inert(reason, "mask_head", "mask_sampler", "mask_roi_aligner", "outer_boxes_scale")
        task.inert(reason, "losses.mask_weight", "allowed_mask_class_ids")
        return
    _read_tower(model["mask_head"], "task.masks")
    model.copy("mask_head.upsample_factor", "task.masks.upsampling", int)
    model.copy("mask_head.class_agnostic", "task.masks.class_agnostic", bool)
    model.copy("mask_sampler.num_sampled_masks", "task.masks.count", int)
    copy_all(model["mask_roi_aligner"], "task.masks.align", _ALIGN)
    model.require("outer_boxes_scale", 1.0)
    task.require("allowed_mask_class_ids", None, feature="masks for only some classes")
    _read_loss_weights(task["losses"], weight, {"mask_weight": "task.masks.weight"})
    if model.get("norm_activation.use_sync_bn"):
        note = "Upstream does not synchronise the mask head's batch norm. Seedbed does."
        model.changed("norm_activation.use_sync_bn", note)
