"""Reads `task.train_data` and `task.validation_data` of an image classifier."""

from typing import Any

from seedbed.data.augment_policies import POLICIES
from seedbed.data.distortions import AutoAugment
from seedbed.importers.augmentation import operations_named
from seedbed.importers.garden.bases import RAND_AUGMENT
from seedbed.importers.garden.parse import selected_type
from seedbed.importers.garden.sources import SAME_PIXELS, read_batches, read_source
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import NOT_AUGMENTED

_AUGMENTING = (
    *("aug_rand_hflip", "aug_type", "aug_policy", "randaug_magnitude", "crop_area_range"),
    *("color_jitter", "random_erasing", "three_augment", "repeated_augment"),
)
_KEYS = {"image_field_key": "image_key", "label_field_key": "label_key"}
_OPERATION_SIZES = {"cutout_const": "cutout", "translate_const": "translate"}
_AUGMENT = "task.augment"


def is_darknet_task(section: Section) -> bool:
    """Returns whether the base experiment is the Darknet classifier.

    That task has its own parser, which reads fewer settings and only divides pixels by 255.
    """
    return "task.logging_dir" in section.ledger.defaults


def read_inputs(root: Section) -> None:
    """Translates a classifier's data sources, augmentation and evaluation crops."""
    train, validation = root["task.train_data"], root["task.validation_data"]
    if is_darknet_task(root):
        root.put("task.image.mean", [0, 0, 0])
        root.put("task.image.std", [1, 1, 1])
    for data, target in ((train, "data.train"), (validation, "data.validation")):
        data.inert(SAME_PIXELS, "decode_jpeg_only")
        data.inert("Only detectors read it.", "decoder")
        data.require("tf_resize_method", "bilinear")
        if source := read_source(data, target, "tfds", "image_records"):
            _put_source(data, target, source, train)
    read_batches(root)
    _read_training(train)
    _read_validation(validation)


def _put_source(data: Section, target: str, source: dict[str, Any], train: Section) -> None:
    if source["type"] == "tfds":
        data.inert("The data comes from TFDS.", *_KEYS)
        data.put(target, source, "tfds_name")
        return
    for name, ours in _KEYS.items():
        source[ours] = train.map(name, "data", str)
        if data is not train and data.stated(name):
            source[ours] = data.ignored_upstream(name, f"{target}.{ours}", str, source[ours])
    if source["files"]:
        data.put(target, source, "input_path")


def _read_training(data: Section) -> None:
    data.inert("Only evaluation reads it.", "center_crop_fraction")
    data.put(_AUGMENT, _augmentation(data, _AUGMENT))
    mix = data["mixup_and_cutmix"]
    target = "task.mix"
    if _is_applied(data, "mixup_and_cutmix", target):
        mix.copy("mixup_alpha", f"{target}.mixup_alpha", float, 0.8)
        if mix.copy("cutmix_alpha", f"{target}.cutmix_alpha", float, 1.0):
            mix.put(f"{target}.cutmix_area", "drawn")
        mix.copy("prob", f"{target}.probability", float, 1.0)
        share = mix.ignored_upstream("switch_prob", f"{target}.cutmix_share", float, 0.5)
        mix.put(f"{target}.cutmix_share", share, "switch_prob")


def _read_validation(data: Section) -> None:
    data.inert("Upstream reads it from train_data.", "is_multilabel")
    data.require("mixup_and_cutmix", None, feature="mixing in evaluation")
    target = "task.eval_transforms"
    if data.map("is_training", target, bool) and data.ledger.as_upstream:
        data.inert("Upstream evaluates on training crops here.", "center_crop_fraction")
        data.put(target, _augmentation(data, target))
        return
    if data.get("is_training", bool):
        note = (
            "Upstream then scores random crops of a repeating stream. Seedbed scores centre crops."
        )
        data.changed("is_training", note)
    data.inert(NOT_AUGMENTED, *_AUGMENTING)
    if _parser_setting(data, "aug_crop", target, bool, True):
        fraction = _parser_setting(data, "center_crop_fraction", target, float, 0.875)
        data.put(target, [{"type": "center_crop", "fraction": fraction}], "center_crop_fraction")
    else:
        data.inert("Nothing is cropped.", "center_crop_fraction")
        data.put(target, [])


def _augmentation(data: Section, target: str) -> list[Any]:
    data.require("three_augment", False, feature="3-Augment")
    data.require("repeated_augment", None, feature="repeated augmentation")
    steps: list[Any] = []
    jitter = _parser_setting(data, "color_jitter", target, float, 0.0)
    if _parser_setting(data, "aug_crop", target, bool, True):
        area = data.ignored_upstream("crop_area_range", target, list[float], [0.08, 1.0])
        crop = {"type": "random_resized_crop", "area": area, "uniform_in": "height"}
        steps.append(crop | {"resize": not jitter})
    else:
        data.inert("Nothing is cropped.", "crop_area_range")
    if data.map("aug_rand_hflip", target, bool):
        steps.append("flip")
    if jitter:
        amounts = dict.fromkeys(("brightness", "contrast", "saturation"), jitter)
        steps.append({"type": "color_jitter", **amounts})
    steps += _drawn_operations(data, target)
    if _is_applied(data, "random_erasing", target):
        steps.append(_erasing(data["random_erasing"], target))
    return steps


def _drawn_operations(data: Section, target: str) -> list[Any]:
    """Returns the step for RandAugment or AutoAugment, if the file asks for one."""
    if not data["aug_type"].is_set:
        data.map("aug_type", target)
    elif kind := selected_type(data["aug_type"], target, (None, *AUGMENTERS), "ssd_random_crop"):
        data.inert("aug_type takes precedence over it.", "aug_policy", "randaug_magnitude")
        return [AUGMENTERS[kind](data["aug_type"][kind], target)]

    # These are the keys from 2021, which upstream still accepts.
    policy = data.ignored_upstream("aug_policy", target, str | None, None)
    if policy == "randaug":
        magnitude = data.map("randaug_magnitude", target, float)
        return [{"type": "rand_augment", "fill": "reflect", "magnitude": magnitude}]
    data.inert("aug_policy is not randaug.", "randaug_magnitude")
    if policy == "autoaug":
        return [{"type": "auto_augment", "fill": "reflect"}]
    if policy:
        data.unsupported("aug_policy", f"Seedbed has no {policy}. It supports: randaug, autoaug.")
    return []


def _rand_augment(randaug: Section, target: str) -> dict[str, Any]:
    step: dict[str, Any] = {"type": "rand_augment", "fill": "reflect"}
    names = {"num_layers": "layers", "magnitude": "magnitude", **_OPERATION_SIZES}
    for name, ours in names.items():
        step[ours] = randaug.map(name, target, float, RAND_AUGMENT[name])
    probability = randaug.map("prob_to_apply", target, float | None)
    excluded = randaug.map("exclude_ops", target, list[str] | None) or []
    step["probability"] = 1 if probability is None else probability
    step["magnitude_std"] = randaug.ignored_upstream("magnitude_std", target, float, 0.0)
    step["exclude"] = operations_named(excluded)
    return step


def _auto_augment(autoaug: Section, target: str) -> dict[str, Any]:
    policies = {name: name for name in POLICIES if name != "panoptic_deeplab"}
    policies["panoptic_deeplab_policy"] = "panoptic_deeplab"
    policy = autoaug.choose("augmentation_name", target, policies, "v0")
    step = {"type": "auto_augment", "fill": "reflect", "policy": policy}
    defaults = AutoAugment(policy=policy)
    unused = defaults.inert_settings()
    for name, ours in _OPERATION_SIZES.items():
        if ours in unused:
            autoaug.inert("The policy has no such operation.", name)
        else:
            step[ours] = autoaug.map(name, target, float, getattr(defaults, ours))
    return step


AUGMENTERS = {"randaug": _rand_augment, "autoaug": _auto_augment}


def _erasing(erasing: Section, target: str) -> dict[str, Any]:
    for name, default in {"min_count": 1, "max_count": 1, "trials": 10}.items():
        erasing.require(name, default)
    min_aspect = erasing.map("min_aspect", target, float, 0.3)
    return {
        "type": "random_erasing",
        "probability": erasing.map("probability", target, float, 0.25),
        "area": [
            erasing.map("min_area", target, float, 0.02),
            erasing.map("max_area", target, float, 1 / 3),
        ],
        "aspect": [
            min_aspect,
            erasing.map("max_aspect", target, float | None) or 1 / (min_aspect or 1),
        ],
        "centred_on_corner": True,
    }


def _parser_setting(data: Section, name: str, target: str, kind: Any, neutral: Any) -> Any:
    """Returns a setting that the Darknet task accepts but does not pass to its parser."""
    if is_darknet_task(data):
        return data.ignored_upstream(name, target, kind, neutral)
    return data.map(name, target, kind)


def _is_applied(data: Section, name: str, target: str) -> bool:
    """Returns whether to apply an optional section that the Darknet task accepts but ignores."""
    if not data[name].is_set:
        data.map(name, target)
        return False
    if is_darknet_task(data) and data.ledger.as_upstream:
        data.inert("Upstream ignores it.", name)
        return False
    if is_darknet_task(data):
        data.ledger.override_mapped(
            data.key(name), "changed", f"Upstream ignores it. Seedbed applies it as {target}."
        )
    return True
