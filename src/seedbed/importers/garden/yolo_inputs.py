"""`task.train_data` and `task.validation_data` of upstream's YOLO."""

from seedbed.importers.garden.sources import read_batches, read_simple_decoder, read_source
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import NOT_AUGMENTED

_ASSIGNING = ("use_tie_breaker", "best_match_only", "anchor_thresh")
_AUGMENTING = (
    "random_flip random_pad jitter aug_scale_min aug_scale_max aug_rand_saturation area_thresh "
    "aug_rand_brightness aug_rand_hue aug_rand_angle aug_rand_translate aug_rand_perspective"
)


def read_yolo_inputs(root: Section) -> None:
    read_records(root)
    parser, other = root["task.train_data.parser"], root["task.validation_data.parser"]
    parser.copy("letter_box", "task.letterbox", bool)
    _read_assignment(parser)
    _read_augmentation(parser)
    _read_mosaic(parser["mosaic"])
    other.inert(NOT_AUGMENTED, *_AUGMENTING.split(), "mosaic")
    read_as_in_training(other, parser, "letter_box", *_ASSIGNING)


def read_records(root: Section) -> None:
    """What the fork's schema has too."""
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
    validation.only("is_training", False)
    validation.inert("Every object of an image is scored.", "parser.max_num_instances")
    train.copy("parser.max_num_instances", "task.max_objects", int)
    note = (
        "It is task.max_objects. Seedbed's loss sees all anchors of that many objects, and no "
        "crowds. Upstream takes crowds for objects, and that many anchors a level."
    )
    train.changed("parser.max_num_instances", note)


def read_as_in_training(validation: Section, training: Section, *names: str) -> None:
    for name in names:
        validation.inert("It is as for training.", name)
        if validation.get(name) != training.get(name):
            validation.changed(name, "Seedbed evaluates with training's value.")


def _read_numbering(simple: Section) -> None:
    reason = "Seedbed numbers the training split's classes in the order of their ids"
    if simple.get("coco91_to_80", bool, True):
        simple.inert(f"{reason}, which for COCO gives the same.", "coco91_to_80")
    else:
        simple.changed("coco91_to_80", f"{reason}, without gaps.")


def _read_assignment(parser: Section) -> None:
    parser.only("best_match_only", False)
    threshold = parser.map("anchor_thresh", "task.assignment", float)
    by, fit = ("ratio", 1 / threshold) if threshold >= 1 else ("iou", max(threshold, 1e-9))
    takes_more = parser.map("use_tie_breaker", "task.assignment.also_from", bool)
    parser.put("task.assignment", {"by": by, "also_from": fit if takes_more else None})


def _read_augmentation(parser: Section) -> None:
    target = "task.augment"
    parser.copy("random_flip", f"{target}.flip", bool)
    parser.copy("random_pad", f"{target}.random_pad", bool)
    parser.copy("area_thresh", f"{target}.least_visible", float)
    parser.copy("aug_rand_translate", f"{target}.translate", float)
    parser.copy("aug_rand_hue", f"{target}.hue", float)
    for name in ("saturation", "brightness"):
        factor = parser.map(f"aug_rand_{name}", f"{target}.{name}", float) or 1
        parser.put(f"{target}.{name}", max(factor, 1 / factor), f"aug_rand_{name}")
    parser.only("aug_rand_angle", 0, lacking="rotation for detectors")
    parser.only("aug_rand_perspective", 0, lacking="perspective for detectors")
    if _read_window(parser, target) != [1, 1] and parser.get("letter_box"):
        note = "With a scale, upstream does not first fit the image to the frame. Seedbed does."
        parser.changed("letter_box", note)


def _read_window(section: Section, target: str) -> list[float]:
    section.put(
        f"{target}.jitter", section.map("jitter", f"{target}.jitter", float | None) or 0, "jitter"
    )
    scale = [section.map(f"aug_scale_{end}", f"{target}.scale", float) for end in ("min", "max")]
    section.put(f"{target}.scale", scale, "aug_scale_min")
    return scale


def _read_mosaic(mosaic: Section) -> None:
    target = "task.augment.mosaic"
    mosaic.only("mixup_frequency", 0, lacking="mixup for detectors")
    mosaic.only("mosaic9_frequency", 0, lacking="mosaic of nine")
    mosaic.inert("There is no mosaic of nine.", "mosaic9_center")
    if not mosaic.map("mosaic_frequency", f"{target}.probability", float):
        names = ("mosaic_center", "mosaic_crop_mode", "jitter", "aug_scale_min", "aug_scale_max")
        mosaic.inert("mosaic_frequency is 0.", *names)
        return
    mosaic.copy("mosaic_frequency", f"{target}.probability", float)
    mosaic.copy("mosaic_center", f"{target}.margin", float)
    _read_window(mosaic, target)
    if mosaic.get("mosaic_crop_mode") != "crop":
        mosaic.unsupported("mosaic_crop_mode", "Seedbed has only 'crop' here.")
        return
    note = (
        "Upstream moves the boxes as if every cut were in the middle, and so off their objects. "
        "Seedbed keeps them on their objects, with --as-upstream too."
    )
    mosaic.changed("mosaic_crop_mode", note)
