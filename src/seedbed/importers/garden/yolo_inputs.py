"""Reads `task.train_data` and `task.validation_data` of Model Garden's YOLO."""

from typing import Any

from seedbed.importers.garden.detection_inputs import note_counts_by_replica
from seedbed.importers.garden.sources import read_batches, read_simple_decoder, read_source
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import NOT_AUGMENTED

_ASSIGNING = ("use_tie_breaker", "best_match_only", "anchor_thresh")
_AUGMENTING = (
    "random_flip random_pad jitter aug_scale_min aug_scale_max aug_rand_saturation area_thresh "
    "aug_rand_brightness aug_rand_hue aug_rand_angle aug_rand_translate aug_rand_perspective"
)


def read_yolo_inputs(root: Section) -> None:
    """Translates YOLO's data sources, anchor assignment and augmentation."""
    read_records(root)
    parser = root["task.train_data.parser"]
    eval_parser = root["task.validation_data.parser"]
    parser.copy("letter_box", "task.letterbox", bool)
    _read_assignment(parser)
    _read_augmentation(parser)
    _read_style(root["task.model"], parser)
    _read_mosaic(parser["mosaic"])
    eval_parser.inert(NOT_AUGMENTED, *_AUGMENTING.split(), "mosaic")
    expect_same_as_training(eval_parser, parser, "letter_box", *_ASSIGNING)
    if root.get("task.model.loss.use_scaled_loss", bool):
        note_counts_by_replica(root["task.train_data"])


def read_records(root: Section) -> None:
    """Translates the data sources and batches, for both Model Garden's YOLO and the Purdue fork."""
    train, validation = root["task.train_data"], root["task.validation_data"]
    for data, target in ((train, "data.train"), (validation, "data.validation")):
        source = read_source(data, target, "tfds_objects", "object_records")
        if source and source["type"] == "tfds_objects":
            data.put(target, source, "tfds_name")
            data.inert("The data comes from TFDS.", "decoder")
        elif source:
            data.put(target, source if source["files"] else None, "input_path")
            _read_numbering(read_simple_decoder(data, target))
    read_batches(root)
    validation.require("is_training", False)
    validation.inert("Every object of an image is scored.", "parser.max_num_instances")
    train.copy("parser.max_num_instances", "task.max_objects", int)
    note = (
        "It sets task.max_objects. Seedbed's loss sees all anchors of that many objects, and no "
        "crowds. Upstream treats crowds as objects, and keeps that many anchors per level."
    )
    train.changed("parser.max_num_instances", note)


def expect_same_as_training(validation: Section, training: Section, *names: str) -> None:
    """Marks each validation key as `inert` if it equals training's, and `changed` otherwise."""
    for name in names:
        validation.inert("It has the same value as in training.", name)
        if validation.get(name) != training.get(name):
            validation.changed(name, "Seedbed evaluates with training's value.")


def _read_numbering(decoder: Section) -> None:
    reason = "Seedbed numbers the training split's classes in the order of their ids"
    if decoder.get("coco91_to_80", bool, True):
        decoder.inert(f"{reason}, which for COCO gives the same result.", "coco91_to_80")
    else:
        decoder.changed("coco91_to_80", f"{reason}, without gaps.")


def _read_assignment(parser: Section) -> None:
    threshold = parser.map("anchor_thresh", "task.assignment", float)
    if threshold >= 1:
        measure, min_fit = "ratio", 1 / threshold
    else:
        measure, min_fit = "iou", max(threshold, 1e-9)
    assignment: dict[str, Any] = {"by": measure, "also_from": min_fit}
    # Despite its name, this key selects all the shapes that fit, and no others.
    if parser.map("best_match_only", "task.assignment.always_best", bool):
        assignment["always_best"] = False
        parser.inert("best_match_only takes precedence over it.", "use_tie_breaker")
    elif not parser.map("use_tie_breaker", "task.assignment.also_from", bool):
        assignment["also_from"] = None
    parser.put("task.assignment", assignment)


def _read_style(model: Section, parser: Section) -> None:
    """Reads `darknet_based_model`, which decides on the cells of an object and on the colours."""
    target = "task.augment"
    if model.map("darknet_based_model", "task.assignment.neighbours", bool):
        parser.copy("aug_rand_hue", f"{target}.hue", float)
        for name in ("saturation", "brightness"):
            factor = parser.map(f"aug_rand_{name}", f"{target}.{name}", float) or 1
            parser.put(f"{target}.{name}", max(factor, 1 / factor), f"aug_rand_{name}")
        return
    names = ("hue", "saturation", "brightness")
    gains = [parser.map(f"aug_rand_{name}", f"{target}.hsv_gains", float) for name in names]
    if model.get("loss.use_scaled_loss", bool):
        parser.put(f"{target}.hsv_gains", gains, "aug_rand_saturation")
        model.put("task.assignment.neighbours", True, "darknet_based_model")
    else:
        model.unsupported("darknet_based_model", "False needs use_scaled_loss.")


def _read_augmentation(parser: Section) -> None:
    target = "task.augment"
    parser.copy("random_flip", f"{target}.flip", bool)
    parser.copy("random_pad", f"{target}.random_pad", bool)
    parser.copy("area_thresh", f"{target}.least_visible", float)
    parser.copy("aug_rand_translate", f"{target}.translate", float)
    parser.require("aug_rand_angle", 0, feature="rotation for detectors")
    parser.require("aug_rand_perspective", 0, feature="perspective for detectors")
    if _read_window(parser, target) != [1, 1] and parser.get("letter_box"):
        note = "With a scale, upstream does not first fit the image to the frame. Seedbed does."
        parser.changed("letter_box", note)


def _read_window(section: Section, target: str) -> list[float]:
    """Translates the jitter and the scale range of a random crop, and returns the scale range."""
    jitter = section.map("jitter", f"{target}.jitter", float | None)
    section.put(f"{target}.jitter", jitter or 0, "jitter")
    scale = [section.map(f"aug_scale_{end}", f"{target}.scale", float) for end in ("min", "max")]
    section.put(f"{target}.scale", scale, "aug_scale_min")
    return scale


def _read_mosaic(mosaic: Section) -> None:
    target = "task.augment.mosaic"
    mosaic.require("mosaic9_frequency", 0, feature="nine-image mosaic")
    mosaic.inert("There is no nine-image mosaic.", "mosaic9_center")
    if not mosaic.map("mosaic_frequency", f"{target}.probability", float):
        names = ("mosaic_center", "mosaic_crop_mode", "jitter", "aug_scale_min", "aug_scale_max")
        mosaic.inert("mosaic_frequency is 0.", *names)
        mixup = mosaic.ignored_upstream("mixup_frequency", "task.augment.mixup", float, 0.0)
        mosaic.put("task.augment.mixup", mixup, "mixup_frequency")
        return
    mosaic.copy("mixup_frequency", "task.augment.mixup", float)
    mosaic.copy("mosaic_frequency", f"{target}.probability", float)
    centre = mosaic.copy("mosaic_center", f"{target}.margin", float)
    _read_window(mosaic, target)
    if mosaic.choose("mosaic_crop_mode", f"{target}.size", {"crop": 1, "scale": 2}) == 2:
        mosaic.put(f"{target}.size", 2, "mosaic_crop_mode")
        # In this mode, the key is the meeting point's distance from the middle.
        mosaic.put(f"{target}.margin", 0.5 - centre, "mosaic_center")
        return
    note = (
        "Upstream moves the boxes as if every cut were in the middle, and so off their objects. "
        "Seedbed keeps them on their objects, with --as-upstream too."
    )
    mosaic.changed("mosaic_crop_mode", note)
