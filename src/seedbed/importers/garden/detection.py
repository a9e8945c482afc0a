"""`task.model`, `task.losses` and the other keys of RetinaNet and Mask R-CNN."""

from collections.abc import Mapping

from seedbed.importers.garden.backbones import (
    read_convolutional,
    read_input_size,
    read_kind,
    read_norm,
)
from seedbed.importers.garden.parse import selected
from seedbed.importers.garden.task_keys import (
    read_annotation_file,
    read_basics,
    read_freezing,
    read_scored_detections,
    read_start,
)
from seedbed.importers.ledger import Section

_EXPORT = "It only concerns an exported model."
_TOWER = {"num_convs": "depth", "num_filters": "width"}
_ALIGN = {"crop_size": "size", "sample_offset": "offset"}
_SELECTION = {
    "pre_nms_top_k": "candidates",
    "pre_nms_score_threshold": "min_score",
    "nms_iou_threshold": "iou",
}
_PROPOSALS = _SELECTION | {"pre_nms_min_size_threshold": "min_size", "num_proposals": "count"}


def is_mask_rcnn(section: Section) -> bool:
    return "task.model.include_mask" in section.ledger.defaults


def copy_all(section: Section, parent: str, names: Mapping[str, str]) -> None:
    """Numbers that differ only in name. The settings that they go into check them."""
    for theirs, ours in names.items():
        section.copy(theirs, f"{parent}.{ours}", int | float)


def read_detection(root: Section) -> None:
    task, model = root["task"], root["task.model"]
    task.put("task.type", "mask_rcnn" if is_mask_rcnn(root) else "retinanet")
    read_basics(task)
    read_freezing(task)
    _read_scoring(task)
    _read_pyramid(root)
    read_start(
        task, "resnet", "Of a Model Garden checkpoint, Seedbed reads only a ResNet backbone."
    )
    _read_selection(model["detection_generator"])
    weight = task.map("losses.loss_weight", "each loss's weight", float)
    l2 = task.map("losses.l2_weight_decay", "optimizer.kernel_l2_loss", float | None) or 0
    task.put("optimizer.kernel_l2_loss", weight * l2, "losses.l2_weight_decay")
    (_read_mask_rcnn if is_mask_rcnn(root) else _read_retinanet)(task, weight)


def _read_scoring(task: Section) -> None:
    task.only("use_coco_metrics", True)
    task.only("use_wod_metrics", False, lacking="Waymo metrics")
    read_annotation_file(task)


def _read_pyramid(root: Section) -> None:
    model = root["task.model"]
    model.put(
        "task.num_classes", model.map("num_classes", "task.num_classes", int) or None, "num_classes"
    )
    read_input_size(model)
    levels = [model.map(name, "task.levels", int) for name in ("min_level", "max_level")]
    model.put("task.levels", levels, "min_level")
    copy_all(model["anchor"], "task.anchors", {"num_scales": "scales", "anchor_size": "size"})
    model.copy("anchor.aspect_ratios", "task.anchors.aspects", list[float])

    norm = read_norm(root, "task.norm")
    read_convolutional(model, read_kind(model, "resnet", "spinenet"), norm)
    model.put("task.norm", dict(norm))
    model.put("task.activation", root.ledger.draft.tree["task"]["backbone"]["activation"])
    if selected(model["decoder"], "task.neck", ("fpn", "identity"), "nasfpn aspp") == "identity":
        model.put("task.neck", None)
        return
    fpn = model["decoder.fpn"]
    fpn.copy("num_filters", "task.neck.width", int, 256)
    fpn.only("fusion_type", "sum")
    fpn.only("use_separable_conv", False, lacking="separable convolutions")
    fpn.inert("It computes the same.", "use_keras_layer")


def _read_selection(generator: Section) -> None:
    copy_all(generator, "task.detections", _SELECTION | {"max_num_detections": "count"})
    generator.only("apply_nms", True)
    generator.only("soft_nms_sigma", None, 0, lacking="soft NMS")
    generator.inert(
        "It picks one of several ways to do the same NMS.", "nms_version", "use_cpu_nms"
    )
    if generator.get("nms_version") not in ("v1", "v2", "batched"):
        generator.unsupported("nms_version", "Seedbed has the exact NMS of v1, v2 and batched.")


def _read_tower(head: Section, target: str) -> None:
    copy_all(head, target, _TOWER)
    head.only("use_separable_conv", False, lacking="separable convolutions")


def _read_weights(losses: Section, factor: float, targets: Mapping[str, str]) -> None:
    for name, target in targets.items():
        losses.put(target, factor * losses.map(name, target, float), name)


def _read_retinanet(task: Section, weight: float) -> None:
    head, generator, losses = task["model.head"], task["model.detection_generator"], task["losses"]
    _read_tower(head, "task.head")
    head.only("attribute_heads", [], None, lacking="attribute heads")
    head.inert("It concerns only attribute heads.", "share_classification_heads")
    head.only("share_level_convs", True)
    generator.inert(_EXPORT, "tflite_post_processing", "decode_boxes", "return_decoded")
    generator.only("use_class_agnostic_nms", False, None, lacking="NMS across classes")
    generator.only("box_coder_weights", None, lacking="weights on RetinaNet's box codes")
    task.inert(_EXPORT, "export_config")
    read_scored_detections(task, max(generator.get("max_num_detections", int), 100))

    names = {
        "focal_loss_alpha": "alpha",
        "focal_loss_gamma": "gamma",
        "huber_loss_delta": "huber_delta",
    }
    copy_all(losses, "task.loss", names)
    losses.put("task.loss.class_weight", weight, "loss_weight")
    _read_weights(losses, weight, {"box_loss_weight": "task.loss.box_weight"})


def _read_mask_rcnn(task: Section, weight: float) -> None:
    model, losses = task["model"], task["losses"]
    _read_tower(model["rpn_head"], "task.rpn")
    generator = model["roi_generator"]
    copy_all(generator, "task.rpn.proposals", _PROPOSALS)
    copy_all(generator, "task.rpn.eval_proposals", {f"test_{k}": x for k, x in _PROPOSALS.items()})
    generator.inert("It picks one of several ways to do the same NMS.", "use_batched_nms")
    _read_box_head(model)
    _read_masks(task, weight)
    model.only("detection_generator.use_sigmoid_probability", False, lacking="sigmoid class scores")
    task.only("use_approx_instance_metrics", False, lacking="approximate scores")

    deltas = {
        "rpn_huber_loss_delta": "rpn.huber_delta",
        "frcnn_huber_loss_delta": "box_head.huber_delta",
    }
    copy_all(losses, "task", deltas)
    targets = {f"rpn_{x}_weight": f"task.rpn.{x}_weight" for x in ("score", "box")}
    targets |= {f"frcnn_{x}_weight": f"task.box_head.{x}_weight" for x in ("class", "box")}
    _read_weights(losses, weight, targets)
    losses.only("frcnn_class_use_binary_cross_entropy", False, lacking="sigmoid class loss")
    losses.only("frcnn_class_loss_top_k_percent", 1.0)
    losses.only("class_weights", None, lacking="class weights for Mask R-CNN")


def _read_box_head(model: Section) -> None:
    head, sampler, target = model["detection_head"], model["roi_sampler"], "task.box_head"
    _read_tower(head, target)
    copy_all(head, target, {"num_fcs": "dense_depth", "fc_dims": "dense_width"})
    head.copy("class_agnostic_bbox_pred", f"{target}.class_agnostic", bool)
    head.only("cascade_class_ensemble", False, lacking="cascade")
    sampler.only("cascade_iou_thresholds", None, [], lacking="cascade")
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
        own = ("mask_head", "mask_sampler", "mask_roi_aligner", "outer_boxes_scale")
        names = [*(f"model.{x}" for x in own), "losses.mask_weight", "allowed_mask_class_ids"]
        task.inert("There are no masks.", *names)
        return
    _read_tower(model["mask_head"], "task.masks")
    model.copy("mask_head.upsample_factor", "task.masks.upsampling", int)
    model.copy("mask_head.class_agnostic", "task.masks.class_agnostic", bool)
    model.copy("mask_sampler.num_sampled_masks", "task.masks.count", int)
    copy_all(model["mask_roi_aligner"], "task.masks.align", _ALIGN)
    model.only("outer_boxes_scale", 1.0)
    task.only("allowed_mask_class_ids", None, lacking="masks for only some classes")
    _read_weights(task["losses"], weight, {"mask_weight": "task.masks.weight"})
    if model.get("norm_activation.use_sync_bn"):
        note = "Upstream leaves the mask head's batch norm on each replica. Seedbed syncs it too."
        model.changed("norm_activation.use_sync_bn", note)
