"""Reads a video classifier: its ResNet3D backbone, and its training and evaluation clips."""

from typing import Any

import pydantic

from seedbed.importers.augmentation import INCEPTION_CROP
from seedbed.importers.garden.backbone_section import BackboneSection
from seedbed.importers.garden.backbones import (
    ACTIVATIONS,
    INITIALIZERS,
    LECUN,
    read_norm,
)
from seedbed.importers.garden.bases import BACKBONES_3D
from seedbed.importers.garden.parse import selected_type
from seedbed.importers.garden.sources import SAME_PIXELS, read_batches, read_source
from seedbed.importers.garden.task_keys import read_common_keys, read_freezing, read_initial_weights
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import LABEL, NOT_AUGMENTED, SHARDING

_INERT_KEYS = {
    SHARDING: "train_input_partition_dims eval_input_partition_dims",
    "Seedbed always scores each class.": "metrics.use_per_class_recall",
    "Seedbed encodes the targets itself.": "losses.one_hot",
}
_DATA_INERT_KEYS = {
    LABEL: "name split variant_name",
    "Upstream reads it only while building the experiment, before "
    "applying any file.": "num_examples",
    "Seedbed encodes the targets itself.": "one_hot label_dtype",
    SAME_PIXELS: "compressed_input input_image_format data_format",
    "The model does not use audio.": "output_audio audio_feature audio_feature_shape",
}
_CROP = ("aug_min_area_ratio", "aug_max_area_ratio", "aug_min_aspect_ratio", "aug_max_aspect_ratio")
_STEM_TEMPORAL_KEYS = {
    "stem_conv_temporal_kernel_size": "stem_temporal_kernel",
    "stem_conv_temporal_stride": "stem_temporal_stride",
    "stem_pool_temporal_stride": "pool_temporal_stride",
}


class _Stage(pydantic.BaseModel, extra="forbid"):
    """One item of upstream's `block_specs`."""

    temporal_strides: int = 1
    temporal_kernel_sizes: list[int] = []
    use_self_gating: bool = False


def read_video(root: Section) -> None:
    """Translates a video classifier's model and loss."""
    task, model = root["task"], root["task.model"]
    task.put("task.type", "video")
    task.inert_by_table(_INERT_KEYS)
    read_freezing(task)
    read_initial_weights(task)
    read_common_keys(task)
    model.require("model_type", "video_classification")
    model.require("aggregate_endpoints", False, feature="head on several levels")
    model.require("require_endpoints", None, [], feature="head on several levels")
    model.copy("dropout_rate", "task.dropout", float)
    model.put("task.head_init", INITIALIZERS["random_uniform"])

    kind = selected_type(model["backbone"], "task.backbone.type", tuple(BACKBONES_3D), "movinet")
    norm = read_norm(root, "task.backbone.norm")
    model.put("task.backbone", {"type": "resnet3d", "norm": norm, "padding": "same", "init": LECUN})
    model.copy_choice("norm_activation.activation", "task.backbone.activation", ACTIVATIONS)
    _read_backbone(BackboneSection(model["backbone"][kind], BACKBONES_3D[kind]))

    losses = task["losses"]
    target = "task.loss.label_smoothing"
    l2 = losses.copy("l2_weight_decay", "optimizer.kernel_l2_loss", float)
    if l2 and any(root.ledger.draft.tree["task"]["backbone"]["self_gating"]):
        losses.put("optimizer.kernel_l2_exempt", [".*/self_gate/kernel"])
    if losses.get("one_hot", bool):
        smoothing = losses.map("label_smoothing", target, float)
    else:
        smoothing = losses.ignored_upstream("label_smoothing", target, float, 0.0)
    loss = {"type": "softmax_cross_entropy", "label_smoothing": smoothing}
    losses.put("task.loss", loss, "label_smoothing")


def read_video_inputs(root: Section) -> None:
    """Translates the video records, the training clips and the evaluation views."""
    train, validation = root["task.train_data"], root["task.validation_data"]
    for data, target in ((train, "data.train"), (validation, "data.validation")):
        data.inert_by_table(_DATA_INERT_KEYS)
        data.require(
            "is_multilabel", False, feature="way to import it; use task.multi_label instead"
        )
        data.require("mixup_and_cutmix", None, feature="way to import it; use task.mix instead")
        source = read_source(data, target, "tfds", "video_records") or {}
        keys = {"frames_key": "image_field_key", "label_key": "label_field_key"}
        source |= {ours: data.map(name, f"{target}.{ours}", str) for ours, name in keys.items()}
        if source.get("type") == "tfds":
            note = "Seedbed cannot read videos from TFDS. Give the videos themselves with --data."
            data.changed("tfds_name", note)
            data.inert(
                "Seedbed does not read TFDS here.", "tfds_split", "tfds_data_dir", *keys.values()
            )
        elif source.get("files"):
            data.put(target, source, "input_path")
    read_batches(root)
    classes = train.map("num_classes", "task.num_classes", int)
    train.put("task.num_classes", classes if classes > 0 else None, "num_classes")
    validation.inert("A restriction requires it to equal train_data's.", "num_classes")
    is_centred = train.map("zero_centering_image", "task.image.mean", bool)
    mean = 0.5 if is_centred else 0.0
    train.put("task.image", {"mean": [mean] * 3, "std": [1 - mean] * 3})
    validation.inert("It has the same value as in training.", "zero_centering_image")
    if validation.get("zero_centering_image", bool) != is_centred:
        validation.changed("zero_centering_image", "Seedbed scales pixels as it does in training.")
    _read_clips(train)
    _read_views(validation)


def _read_backbone(resnet: BackboneSection) -> None:
    depths = {depth: depth for depth in (50, 101, 152, 200, 270, 350)}
    resnet.copy_choice("model_id", "depth", depths)
    resnet.copy_choice("stem_type", "stem", {"v0": "v0", "v1": "v1"})
    for name, ours in _STEM_TEMPORAL_KEYS.items():
        resnet.copy(name, ours, int)
    resnet.copy("stochastic_depth_drop_rate", "stochastic_depth", float)
    resnet.copy("se_ratio", "se_ratio", float)
    stages = _read_stages(resnet)
    resnet.put("temporal_kernels", [x.temporal_kernel_sizes for x in stages], "block_specs")
    resnet.put("temporal_strides", [x.temporal_strides for x in stages], "block_specs")
    resnet.put("self_gating", [x.use_self_gating for x in stages], "block_specs")


def _read_stages(resnet: BackboneSection) -> list[_Stage]:
    defaults = resnet.defaults["block_specs"]
    specs = resnet.map("block_specs", "temporal_kernels", list[dict[str, Any]])
    if len(specs) == len(defaults):  # Upstream then merges them, one by one.
        specs = [old | new for old, new in zip(defaults, specs, strict=True)]
    try:
        return [_Stage.model_validate(spec) for spec in specs]
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        resnet.section.unsupported("block_specs", f"{problem['loc'][0]}: {problem['msg']}.")
        return [_Stage.model_validate(spec) for spec in defaults]


def _read_clips(data: Section) -> None:
    frames, height, width = _shape(data, "task.clip.frames")
    data.put("task.clip.frames", frames, "feature_shape")
    data.put("task.image.size", [height, width], "feature_shape")
    stride = data.copy("temporal_stride", "task.clip.stride", int)
    if jitter := data.map("random_stride_range", "task.clip.max_stride", int):
        data.put("task.clip.stride", max(stride - jitter, 1), "random_stride_range")
        data.put("task.clip.max_stride", stride + jitter - 1, "random_stride_range")
    data.inert("Only evaluation reads it.", "num_test_clips", "num_test_crops", "min_image_size")
    data.require("aug_random_rotation", False, feature="random 90-degree rotation")
    data.require(
        "aug_type", None, feature="way to import it; add rand_augment to task.augment instead"
    )
    min_area, max_area, *aspects = (data.map(name, "task.augment", float) for name in _CROP)
    crop = INCEPTION_CROP | {
        "area": [min_area, max_area],
        "aspect": [aspect * width / max(height, 1) for aspect in aspects],
    }
    data.put("task.augment", [crop, "flip"], _CROP[0])


def _read_views(data: Section) -> None:
    frames, *size = _shape(data, "task.views")
    data.put("task.views", {"frames": frames, "size": size}, "feature_shape")
    names = {"temporal_stride": "stride", "min_image_size": "short_side"}
    for name, ours in (names | {"num_test_clips": "clips", "num_test_crops": "crops"}).items():
        data.copy(name, f"task.views.{ours}", int)
    data.inert(NOT_AUGMENTED, *_CROP, "aug_random_rotation", "aug_type", "random_stride_range")
    data.inert("It is off.", "is_training")
    if data.get("is_training", bool):
        note = "Upstream then scores random clips of a repeating stream. Seedbed scores its views."
        data.changed("is_training", note)


def _shape(data: Section, target: str) -> list[int]:
    """Returns the frames, height and width in `feature_shape`."""
    *shape, channels = data.map("feature_shape", target, tuple[int, int, int, int])
    if channels != 3:
        data.unsupported("feature_shape", "Seedbed's frames have 3 channels.")
    return shape
