"""Reads the Purdue fork's YOLO schema of 2020, which has `model.base` and `model.filter`."""

import re
from typing import Any

from seedbed.importers.garden.backbones import DARKNET_ACTIVATIONS, read_norm
from seedbed.importers.garden.detection import copy_all
from seedbed.importers.garden.yolo import OVERLAPS, read_shared
from seedbed.importers.garden.yolo_inputs import expect_same_as_training, read_records
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import ANY_ORDER, FULL_SHUFFLE, NOT_AUGMENTED

_NETWORKS: dict[str, tuple[dict[str, Any], str]] = {
    "v4": ({"type": "darknet", "csp": True}, "pan"),
    "v4tiny": ({"type": "darknet_tiny"}, "tiny"),
}
_SCALES = ("min_process_size", "max_process_size", "pct_rand", "aug_rand_zoom")
_COLOURS = {"hue": 0.3, "saturation": 1.25, "brightness": 1.1}
_FORK_BOX_NOISE = 0.025
_FORK_ZOOM = (320, 640)


def read_fork(root: Section) -> None:
    """Translates the fork's network, anchors, box decoding and loss."""
    task, model = root["task"], root["task.model"]
    read_shared(task)
    task.require("init_checkpoint", "", None, feature="reader for the fork's checkpoints")
    task.inert("It only affects load_darknet_weights.", "darknet_load_decoder")
    task.inert("It is off.", "load_darknet_weights")
    if task.get("load_darknet_weights", bool):
        note = (
            "Seedbed does not download them. Give init.weights=yolov4.weights, and for the fork's "
            "frozen backbone also init.part=backbone and optimizer.frozen=[backbone]."
        )
        task.unsupported("load_darknet_weights", note)

    backbone, neck = model.choose("base", "task.backbone and task.neck", _NETWORKS)
    norm = read_norm(root, "task.backbone.norm")
    model.put("task.backbone", backbone | {"norm": norm})
    model.put("task.neck", {"kind": neck, "norm": norm})
    for name, part in (("norm_activation.activation", "backbone"), ("decoder_activation", "neck")):
        target = f"task.{part}.activation"
        model.copy_choice(name, target, DARKNET_ACTIVATIONS)
    levels = [model.map(f"{end}_level", "task.levels", int) for end in ("min", "max")]
    model.put("task.levels", levels, "min_level")
    model.require("dilate", False, feature="dilated Darknet")
    model.inert("The parser sets the size.", "_input_size")
    model.copy("boxes_per_scale", "task.anchors_per_level", int)
    boxes = model.map("_boxes", "task.anchors", list[str | list[float]] | None)
    anchors = None if boxes is None else [_pair(box) for box in boxes]
    model.put("task.anchors", anchors, "_boxes")
    _read_filter(model["filter"])


def read_fork_inputs(root: Section) -> None:
    """Translates the fork's data sources, image size and augmentation."""
    read_records(root)
    parser = root["task.train_data.parser"]
    eval_parser = root["task.validation_data.parser"]
    size = [parser.map(name, "task.image.size", int) for name in ("image_h", "image_w")]
    parser.put("task.image.size", size, "image_h")
    parser.put("seed", parser.map("seed", "seed", int | None) or 0, "seed")
    root.inert("The parser's seed takes precedence.", "task.train_data.seed")
    parser.changed("shuffle_buffer_size", FULL_SHUFFLE)
    _read_tie_breaker(parser, root["task.model.filter"])
    _read_scales(parser, size[1])
    _read_augmentation(parser)

    stride = 2 ** min(max(root.get("task.model.max_level", int), 0), 10)
    for each in (parser, eval_parser):
        each.require("net_down_scale", None, stride)
        each.inert("The model casts its input to its own precision.", "dtype")
    expect_same_as_training(eval_parser, parser, "image_h", "image_w", "use_tie_breaker")
    eval_parser.inert(ANY_ORDER, "seed", "shuffle_buffer_size")
    eval_parser.inert(
        NOT_AUGMENTED, "fixed_size", "random_flip", "jitter_im", "jitter_boxes", *_SCALES
    )
    eval_parser.inert(NOT_AUGMENTED, *(f"aug_rand_{name}" for name in _COLOURS))


def _pair(box: str | list[float]) -> list[Any]:
    """Returns an anchor's width and height, which dumps write as text such as '[12.0, 16.0]'."""
    return re.findall(r"[^\s,()\[\]]+", box) if isinstance(box, str) else box


def _read_filter(section: Section) -> None:
    names = {"class_thresh": "min_score", "iou_thresh": "iou", "max_boxes": "count"}
    copy_all(section, "task.detections", names)
    weights = {
        "iou_normalizer": "box_weight",
        "obj_normalizer": "object_weight",
        "cls_normalizer": "class_weight",
    }
    copy_all(section, "task.loss", weights)
    threshold = section.map("ignore_thresh", "task.loss.ignore_from", float)
    section.put("task.loss.ignore_from", threshold or None, "ignore_thresh")
    section.copy_choice("loss_type", "task.loss.overlap", OVERLAPS)
    section.changed("loss_type", "The fork's loss kept changing. Seedbed uses Model Garden 2.20's.")
    section.inert(
        "Anchors are measured in pixels at the parser's image size.", "anchor_generation_scale"
    )
    section.inert("Seedbed always suppresses overlapping boxes.", "use_nms")
    if not section.get("use_nms", bool):
        section.changed("use_nms", "Seedbed always suppresses overlapping boxes.")


def _read_tie_breaker(parser: Section, filter_: Section) -> None:
    """Reads `use_tie_breaker`, which the fork moved from the filter to the parser."""
    name = "use_tie_breaker"
    if parser.stated(name):
        owner, other = parser, filter_
    else:
        owner, other = filter_, parser
    other.inert(f"{owner.key(name)} takes precedence.", name)
    is_on = owner.map(name, "task.assignment.also_from", bool)
    owner.put("task.assignment.also_from", 0.213 if is_on else None)
    if is_on:
        owner.changed(
            name,
            "As in Darknet, an object is also assigned to every anchor whose IoU with it "
            "is at least 0.213.",
        )


def _read_scales(parser: Section, side: int) -> None:
    share = parser.get("pct_rand", float)
    if share and not parser.get("fixed_size", bool):
        note = "Seedbed trains at one size, and has no multi-scale batches. See task.augment.scale."
        parser.unsupported("fixed_size", note)
        parser.inert("It belongs to the multi-scale batches of fixed_size.", *_SCALES)
        return
    parser.inert("Every batch has the parser's size.", "fixed_size", *_SCALES)
    if share and parser.get("aug_rand_zoom", bool):
        parser.put("task.augment.scale", [round(side / size, 4) for size in reversed(_FORK_ZOOM)])
        note = "The fork zooms a fraction of the images. Seedbed zooms all, as task.augment.scale."
        for name in ("pct_rand", "aug_rand_zoom"):
            parser.changed(name, note)


def _read_augmentation(parser: Section) -> None:
    parser.copy("random_flip", "task.augment.flip", bool)
    parser.copy("jitter_im", "task.augment.translate", float)
    if parser.copy("jitter_boxes", "task.augment.box_noise", float) not in (0, _FORK_BOX_NOISE):
        if parser.ledger.as_upstream:
            parser.put("task.augment.box_noise", _FORK_BOX_NOISE)
        else:
            note = f"The fork replaces any nonzero value by {_FORK_BOX_NOISE}. Seedbed applies it."
            parser.changed("jitter_boxes", note)
    for name, limit in _COLOURS.items():
        key, target = f"aug_rand_{name}", f"task.augment.{name}"
        if parser.map(key, target, bool):
            parser.put(target, limit)
            if name != "hue":
                parser.changed(key, f"Seedbed multiplies or divides by up to {limit}, as {target}.")
