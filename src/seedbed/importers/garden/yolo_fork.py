"""The YOLO schema of the Purdue fork in 2020, with `model.base` and `model.filter`."""

import re
from typing import Any

from seedbed.importers.garden.backbones import DARKNET_ACTIVATIONS, read_norm
from seedbed.importers.garden.detection import copy_all
from seedbed.importers.garden.yolo import OVERLAPS, read_shared
from seedbed.importers.garden.yolo_inputs import read_as_in_training, read_records
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import ANY_ORDER, FULL_SHUFFLE, NOT_AUGMENTED

_NETWORKS: dict[str, tuple[dict[str, Any], str]] = {
    "v4": ({"type": "darknet", "csp": True}, "pan"),
    "v4tiny": ({"type": "darknet_tiny"}, "tiny"),
}
_SCALES = ("min_process_size", "max_process_size", "pct_rand", "aug_rand_zoom")
_COLOURS = {"hue": 0.3, "saturation": 1.25, "brightness": 1.1}
_FORKS_BOX_NOISE, _FORKS_ZOOM = 0.025, (320, 640)


def read_fork(root: Section) -> None:
    task, model = root["task"], root["task.model"]
    read_shared(task)
    task.only("init_checkpoint", "", None, lacking="reader for the fork's checkpoints")
    task.inert("It concerns only load_darknet_weights.", "darknet_load_decoder")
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
    model.put("task.neck", {"kind": neck, "norm": dict(norm)})
    for name, part in (("norm_activation.activation", "backbone"), ("decoder_activation", "neck")):
        target = f"task.{part}.activation"
        model.put(target, model.choose(name, target, DARKNET_ACTIVATIONS))
    levels = [model.map(f"{end}_level", "task.levels", int) for end in ("min", "max")]
    model.put("task.levels", levels, "min_level")
    model.only("dilate", False, lacking="dilated Darknet")
    model.inert("The parser sets the size.", "_input_size")
    model.copy("boxes_per_scale", "task.anchors_per_level", int)
    boxes = model.map("_boxes", "task.anchors", list[str | list[float]] | None)
    model.put("task.anchors", boxes and list(map(_pair, boxes)), "_boxes")
    _read_filter(model["filter"])


def read_fork_inputs(root: Section) -> None:
    read_records(root)
    parser, other = root["task.train_data.parser"], root["task.validation_data.parser"]
    size = [parser.map(name, "task.image.size", int) for name in ("image_h", "image_w")]
    parser.put("task.image.size", size, "image_h")
    parser.put("seed", parser.map("seed", "seed", int | None) or 0, "seed")
    root.inert("The parser's seed is the one that counts.", "task.train_data.seed")
    parser.changed("shuffle_buffer_size", FULL_SHUFFLE)
    _read_tie_breaker(parser, root["task.model.filter"])
    _read_scales(parser, size[1])
    _read_augmentation(parser)

    for each in (parser, other):
        each.only(
            "net_down_scale", None, 2 ** min(max(root.get("task.model.max_level", int), 0), 10)
        )
        each.inert("The model casts its input to its own precision.", "dtype")
    read_as_in_training(other, parser, "image_h", "image_w", "use_tie_breaker")
    other.inert(ANY_ORDER, "seed", "shuffle_buffer_size")
    other.inert(NOT_AUGMENTED, "fixed_size", "random_flip", "jitter_im", "jitter_boxes", *_SCALES)
    other.inert(NOT_AUGMENTED, *(f"aug_rand_{name}" for name in _COLOURS))


def _pair(box: str | list[float]) -> list[Any]:
    """Dumps have them as text, such as '[12.0, 16.0]'."""
    return re.findall(r"[^\s,()\[\]]+", box) if isinstance(box, str) else box


def _read_filter(stated: Section) -> None:
    names = {"class_thresh": "min_score", "iou_thresh": "iou", "max_boxes": "count"}
    copy_all(stated, "task.detections", names)
    weights = {"iou": "box", "obj": "object", "cls": "class"}
    copy_all(stated, "task.loss", {f"{k}_normalizer": f"{x}_weight" for k, x in weights.items()})
    threshold = stated.map("ignore_thresh", "task.loss.ignore_from", float)
    stated.put("task.loss.ignore_from", threshold or None, "ignore_thresh")
    stated.put("task.loss.overlap", stated.choose("loss_type", "task.loss.overlap", OVERLAPS))
    stated.changed("loss_type", "The fork's loss kept changing. Seedbed has Model Garden 2.20's.")
    stated.inert("Anchors are in the pixels of the parser's size.", "anchor_generation_scale")
    stated.inert("Seedbed always suppresses overlapping boxes.", "use_nms")
    if not stated.get("use_nms", bool):
        stated.changed("use_nms", "Seedbed always suppresses overlapping boxes.")


def _read_tie_breaker(parser: Section, filter_: Section) -> None:
    """It moved from the filter to the parser."""
    name = "use_tie_breaker"
    owner, other = (filter_, parser) if not parser.stated(name) else (parser, filter_)
    other.inert(f"{owner.key(name)} is the one that counts.", name)
    is_on = owner.map(name, "task.assignment.also_from", bool)
    owner.put("task.assignment.also_from", 0.213 if is_on else None)
    if is_on:
        owner.changed(name, "As in Darknet, an object also takes each anchor with an IoU of 0.213.")


def _read_scales(parser: Section, side: int) -> None:
    share = parser.get("pct_rand", float)
    if share and not parser.get("fixed_size", bool):
        note = "Seedbed trains at one size, and has no multi-scale batches. See task.augment.scale."
        parser.unsupported("fixed_size", note)
        parser.inert("It belongs to the multi-scale batches of fixed_size.", *_SCALES)
        return
    parser.inert("Every batch has the parser's size.", "fixed_size", *_SCALES)
    if share and parser.get("aug_rand_zoom", bool):
        parser.put("task.augment.scale", [round(side / x, 4) for x in reversed(_FORKS_ZOOM)])
        note = "The fork zooms a share of the images. Seedbed zooms all, as task.augment.scale."
        for name in ("pct_rand", "aug_rand_zoom"):
            parser.changed(name, note)


def _read_augmentation(parser: Section) -> None:
    parser.copy("random_flip", "task.augment.flip", bool)
    parser.copy("jitter_im", "task.augment.translate", float)
    if parser.copy("jitter_boxes", "task.augment.box_noise", float) not in (0, _FORKS_BOX_NOISE):
        if parser.ledger.as_upstream:
            parser.put("task.augment.box_noise", _FORKS_BOX_NOISE)
        else:
            note = f"The fork takes {_FORKS_BOX_NOISE} for any value but 0. Seedbed applies it."
            parser.changed("jitter_boxes", note)
    for name, limit in _COLOURS.items():
        key, target = f"aug_rand_{name}", f"task.augment.{name}"
        if parser.map(key, target, bool):
            parser.put(target, limit)
            if name != "hue":
                parser.changed(key, f"Seedbed multiplies or divides by up to {limit}, as {target}.")
