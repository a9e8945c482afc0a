"""Reads `task.train_data` and `task.validation_data` of RetinaNet and Mask R-CNN."""

from typing import Any

from seedbed.data.augment_policies import POLICIES
from seedbed.importers.garden.backbones import is_on_one_host
from seedbed.importers.garden.detection import copy_all, is_mask_rcnn
from seedbed.importers.garden.inputs import AUGMENTERS
from seedbed.importers.garden.parse import selected_type
from seedbed.importers.garden.sources import read_batches, read_simple_decoder, read_source
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import NOT_AUGMENTED

_AUGMENTING = "aug_rand_hflip aug_rand_vflip aug_rand_jpeg aug_scale_min aug_scale_max aug_type"
_WARPS = {"rotate", "shear_x", "shear_y", "translate_x", "translate_y"}
_MATCHING = {"match_threshold": "matching.positive", "unmatched_threshold": "matching.negative"}
_RPN = {f"rpn_{theirs}": ours for theirs, ours in _MATCHING.items()}
_RPN |= {"rpn_batch_size_per_im": "sample.count", "rpn_fg_fraction": "sample.positive_share"}


def read_detection_inputs(root: Section) -> None:
    """Translates a detector's data sources, augmentation and anchor matching."""
    train, validation = root["task.train_data"], root["task.validation_data"]
    for data, target in ((train, "data.train"), (validation, "data.validation")):
        _read_records(data, target)
        data.require("parser.num_channels", 3)
        data.require("parser.pad", True)
        data.require("parser.keep_aspect_ratio", True)
    read_batches(root)
    _read_augmentation(train["parser"])
    if is_mask_rcnn(root):
        _read_for_mask_rcnn(train, validation)
    else:
        _read_for_retinanet(train, validation)

    validation.require("is_training", False)
    parser = validation["parser"]
    parser.inert(NOT_AUGMENTED, *_known(parser, f"{_AUGMENTING} aug_policy"))
    parser.inert("Only training reads it.", "skip_crowd_during_training")
    parser.inert("Every object of an image is scored.", "max_num_instances")


def _read_records(data: Section, target: str) -> None:
    source = read_source(data, target, "tfds_objects", "object_records")
    if source and source["type"] == "tfds_objects":
        data.put(target, source, "tfds_name")
        data.inert("The data comes from TFDS.", "decoder")
        note = (
            "Upstream takes TFDS's label 0 for the background, and so never finds that class. "
            "Seedbed numbers the classes from 1, with --as-upstream too."
        )
        data.changed("tfds_name", note)
        return
    if source and source["files"]:
        data.put(target, source, "input_path")
    decoder = read_simple_decoder(data, target)
    decoder.require("attribute_names", [], feature="attribute heads")
    decoder.require("mask_binarize_threshold", None, 0, feature="mask threshold other than 0")


def _read_augmentation(parser: Section) -> None:
    parser.copy("aug_rand_hflip", "task.augment.flip", bool)
    scale = [parser.map(f"aug_scale_{end}", "task.augment.scale", float) for end in ("min", "max")]
    parser.put("task.augment.scale", scale, "aug_scale_min")
    _read_policy(parser["aug_type"])
    parser.require("skip_crowd_during_training", True)
    parser.copy("max_num_instances", "task.max_objects", int)


def _read_policy(aug_type: Section) -> None:
    target = "task.augment.policy"
    if not aug_type.is_set:
        aug_type.map("", target)
        return
    kind = selected_type(aug_type, target, (None, *AUGMENTERS), "ssd_random_crop")
    if kind is None:
        return
    policy = AUGMENTERS[kind](aug_type[kind], target)
    aug_type.put(target, policy, "type")
    is_made_for_boxes = kind == "randaug" or policy["policy"] == "detection_v0"
    if _moves_pixels(policy) and (is_mask_rcnn(aug_type) or not is_made_for_boxes):
        note = (
            "Upstream moves the pixels, and leaves the boxes and masks behind. Seedbed keeps them "
            "on their objects, with --as-upstream too."
        )
        aug_type.changed("type", note)


def _moves_pixels(policy: dict[str, Any]) -> bool:
    if "exclude" in policy:
        return bool(_WARPS - set(policy["exclude"]))
    return any(step[0] in _WARPS for steps in POLICIES[policy["policy"]] for step in steps)


def _read_for_retinanet(train: Section, validation: Section) -> None:
    parser = train["parser"]
    copy_all(parser, "task", _MATCHING)
    parser.require("aug_rand_jpeg", None, feature="random JPEG quality")
    parser.require("aug_policy", None, feature="aug_policy for detectors. Use aug_type")
    for name in _MATCHING:
        validation.inert("It has the same value as in training.", f"parser.{name}")
        if validation.get(f"parser.{name}") != parser.get(name):
            validation.changed(
                f"parser.{name}",
                "Seedbed's validation loss matches anchors with the training thresholds.",
            )
    note = (
        "Upstream's loss sees all objects. Seedbed's sees at most task.max_objects, and "
        "rejects an image with more."
    )
    parser.changed("max_num_instances", note)
    note_counts_by_replica(train)


def note_counts_by_replica(train: Section) -> None:
    """Reports the batch size as `changed` if upstream would split the batch over replicas."""
    runtime = train.ledger["runtime"]
    if not is_on_one_host(runtime) or runtime.get("num_gpus", int) > 1:
        note = (
            "It sets train.batch_size. Upstream divides each replica's loss by its own count of "
            "positive anchors. Seedbed counts over the batch, so the devices do not affect results."
        )
        train.changed("global_batch_size", note)


def _read_for_mask_rcnn(train: Section, validation: Section) -> None:
    parser = train["parser"]
    copy_all(parser, "task.rpn", _RPN)
    parser.copy("aug_rand_vflip", "task.augment.vertical_flip", bool)
    if train.ledger["task.model"].get("include_mask", bool):
        parser.copy("mask_crop_size", "task.masks.stored_size", int)
    else:
        parser.inert("The model predicts no masks.", "mask_crop_size")
    validation["parser"].inert("Only training reads it.", *_RPN, "mask_crop_size")
    for data in (train, validation):
        data["parser"].inert("Upstream's Mask R-CNN does not read it.", *_MATCHING)
        data.inert("Seedbed counts the records itself.", "num_examples")


def _known(section: Section, names: str) -> list[str]:
    """Returns those of the space-separated names that this model's parser has."""
    return [name for name in names.split() if section.key(name) in section.ledger.defaults]
