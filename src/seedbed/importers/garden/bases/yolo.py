"""Holds the defaults for YOLOv4 and Scaled-YOLOv4 on COCO, and those of the earlier Purdue fork."""

from typing import Any

from seedbed.importers.garden.bases.shared import (
    DARKNET,
    DATA,
    INTERVALS,
    NO_CLIPPING,
    NORM_ACTIVATION,
    RUNTIME,
    SGD,
    TRAINER,
    WARMUP,
    Tree,
    cosine,
    each,
    merged,
    one_of,
    stepwise,
    without,
)

_EPOCH = 118_287 // 256
_LEVELS = [str(level) for level in range(1, 8)]
_ANCHORS = [[12, 16], [19, 36], [40, 28], [36, 75], [76, 55], [72, 146], [142, 110], [192, 243]]
_ANCHORS += [[459, 401]]


def _by_level(value: Any) -> Tree:
    return {"all": None, **dict.fromkeys(_LEVELS, value)}


_MODEL = {
    "input_size": [512, 512, 3],
    "num_classes": 80,
    "darknet_based_model": True,
    "backbone": one_of("darknet", **DARKNET),
    "decoder": one_of(
        "yolo_decoder",
        version="v4",
        activation="same",
        type="regular",
        **each(False, "use_spatial_attention use_separable_conv"),
        **each(None, "use_fpn csp_stack fpn_depth max_fpn_depth max_csp_stack fpn_filter_scale"),
        **each(None, "path_process_len max_level_process_len embed_spp"),
    ),
    "head": {"smart_bias": True},
    "detection_generator": {
        "apply_nms": True,
        "box_type": _by_level("original"),
        "scale_xy": _by_level(1.0),
        "path_scales": {"all": None, **{level: 2 ** int(level) for level in _LEVELS}},
        "nms_version": "greedy",
        "iou_thresh": 0.001,
        "nms_thresh": 0.6,
        "max_boxes": 200,
        "pre_nms_points": 5000,
        "use_class_agnostic_nms": False,
    },
    "loss": {
        **each(_by_level(0.0), "ignore_thresh objectness_smooth"),
        **each(_by_level(1.0), "truth_thresh iou_normalizer cls_normalizer object_normalizer"),
        "box_loss_type": _by_level("ciou"),
        "max_delta": _by_level("inf"),
        "label_smoothing": 0.0,
        "use_scaled_loss": False,
        "update_on_repeat": True,
    },
    "norm_activation": merged(NORM_ACTIVATION, use_sync_bn=True),
    "anchor_boxes": {
        "boxes": [{"box": box} for box in _ANCHORS],
        "level_limits": None,
        "anchors_per_scale": 3,
        "generate_anchors": False,
        "scaling_mode": "sqrt",
        "box_generation_mode": "per_level",
        "num_samples": 1024,
    },
}
_UNSCALED = {**each(1.0, "aug_scale_min aug_scale_max"), "jitter": 0.0}
_DATA = merged(
    without(DATA, "weights"),
    tfds_download=True,
    decoder=one_of("simple_decoder", regenerate_source_id=False, coco91_to_80=True),
    parser={
        **_UNSCALED,
        **each(0.0, "aug_rand_saturation aug_rand_brightness aug_rand_hue"),
        **each(0.0, "aug_rand_angle aug_rand_translate aug_rand_perspective"),
        **each(False, "letter_box random_pad best_match_only"),
        **each(True, "random_flip use_tie_breaker"),
        "max_num_instances": 200,
        "anchor_thresh": 0.4,
        "area_thresh": 0.1,
        "mosaic": {
            **_UNSCALED,
            **each(0.0, "mosaic_frequency mosaic9_frequency mixup_frequency"),
            "mosaic_center": 0.2,
            "mosaic9_center": 0.33,
            "mosaic_crop_mode": None,
        },
    },
)
_SGD_TORCH = one_of(
    "sgd_torch",
    name="SGD",
    decay=0.0,
    nesterov=True,
    warmup_steps=1000,
    weight_decay=0.0005,
    weight_keys=["kernel", "weight"],
    bias_keys=["bias", "beta"],
    **each(0.949, "momentum momentum_start"),
    **NO_CLIPPING,
)
_TASK = {
    **each(None, "name differential_privacy_config annotation_file"),
    **each(False, "allow_image_summary per_category_metrics"),
    **each(0.0, "weight_decay gradient_clip_norm"),
    "init_checkpoint": "",
}

_UPSTREAM = {
    "runtime": merged(RUNTIME, mixed_precision_dtype="bfloat16"),
    "task": {
        **_TASK,
        "model": _MODEL,
        "train_data": merged(
            _DATA,
            input_path="coco/train*",
            global_batch_size=256,
            parser={
                **each(1.5, "aug_rand_saturation aug_rand_brightness"),
                "aug_rand_hue": 0.1,
                "mosaic": {"mosaic_frequency": 0.75, "mosaic_crop_mode": "crop"},
            },
        ),
        "validation_data": merged(
            _DATA, input_path="coco/val*", global_batch_size=8, is_training=False
        ),
        "smart_bias_lr": 0.1,
        "init_checkpoint_modules": "backbone",
        "max_num_eval_detections": 100,
    },
    "trainer": merged(
        TRAINER,
        **each(_EPOCH, INTERVALS) | {"validation_interval": 5 * _EPOCH},
        train_steps=300 * _EPOCH,
        validation_steps=625,
        optimizer_config={
            "type": None,
            "optimizer": _SGD_TORCH,
            "learning_rate": stepwise([0.00524, 0.000524], 240 * _EPOCH),
            "warmup": merged(WARMUP, linear={"warmup_steps": 1000}),
            "ema": {
                "name": "ExponentialMovingAverage",
                "trainable_weights_only": False,
                "average_decay": 0.9998,
                "start_step": 0,
                "dynamic_decay": True,
                **NO_CLIPPING,
            },
        },
    ),
}

_SCALED_PARSER = {
    **each(True, "letter_box best_match_only"),
    "anchor_thresh": 4.0,
    "max_num_instances": 300,
}
_SCALED = merged(
    _UPSTREAM,
    task={
        "model": {
            "darknet_based_model": False,
            "norm_activation": {"activation": "mish", "norm_momentum": 0.97},
            "loss": {"use_scaled_loss": True},
        },
        "train_data": {
            "parser": {
                **_SCALED_PARSER,
                "aug_rand_hue": 0.015,
                "aug_rand_saturation": 0.7,
                "aug_rand_brightness": 0.4,
                "mosaic": {"mosaic_frequency": 1.0, "mosaic_crop_mode": "scale"},
            }
        },
        "validation_data": {
            "global_batch_size": 256,
            "drop_remainder": False,
            "parser": _SCALED_PARSER,
        },
        "init_checkpoint": None,
        "init_checkpoint_modules": "",
    },
    trainer={
        "checkpoint_interval": 5 * _EPOCH,
        "validation_steps": 20,
        "optimizer_config": {
            "optimizer": {
                "sgd_torch": {"momentum": 0.937, "momentum_start": 0.8, "warmup_steps": 3 * _EPOCH}
            },
            "learning_rate": merged(cosine(0.01, 300 * _EPOCH), cosine={"alpha": 0.2}),
            "warmup": {"linear": {"warmup_steps": 3 * _EPOCH}},
            "ema": {"average_decay": 0.9999},
        },
    },
)

_FORK_DATA = merged(
    without(DATA, "decoder"),
    tfds_name="coco",
    tfds_split="train",
    global_batch_size=1,
    shuffle_buffer_size=2,
    parser={
        **each(416, "image_h image_w"),
        **each(True, "fixed_size random_flip use_tie_breaker aug_rand_zoom"),
        **each(True, "aug_rand_brightness aug_rand_hue aug_rand_saturation"),
        "jitter_im": 0.1,
        "jitter_boxes": 0.005,
        "min_process_size": 320,
        "max_process_size": 608,
        "pct_rand": 0.5,
        "max_num_instances": 200,
        "seed": 10,
    },
)
_FORK = {
    "runtime": merged(RUNTIME, num_gpus=2),
    "task": {
        **_TASK,
        **each(True, "load_darknet_weights darknet_load_decoder"),
        "weight_decay": 5e-4,
        "model": {
            "base": "v4",
            "num_classes": 80,
            "_boxes": _ANCHORS,
            "_input_size": None,
            "boxes_per_scale": 3,
            "min_level": 3,
            "max_level": 5,
            "decoder_activation": "leaky",
            "norm_activation": merged(NORM_ACTIVATION, activation="mish"),
            "filter": {
                **each(0.45, "iou_thresh class_thresh"),
                **each(1.0, "cls_normalizer obj_normalizer"),
                **each(True, "use_nms use_tie_breaker"),
                "iou_normalizer": 0.07,
                "ignore_thresh": 0.7,
                "loss_type": "ciou",
                "max_boxes": 200,
            },
        },
        "train_data": _FORK_DATA,
        "validation_data": merged(_FORK_DATA, is_training=False),
    },
    "trainer": merged(
        TRAINER,
        steps_per_loop=2000,
        summary_interval=8000,
        checkpoint_interval=10_000,
        validation_interval=10,
        validation_steps=1000,
        train_steps=76_800_000,
        optimizer_config={
            "optimizer": SGD,
            "learning_rate": stepwise(
                [4.078125e-5, 4.078125e-6, 4.078125e-7], 25_600_000, 28_800_000
            ),
            "warmup": merged(WARMUP, linear={"warmup_steps": 0}),
        },
    ),
}

YOLOS = {"yolo_darknet": _UPSTREAM, "scaled_yolo": _SCALED, "yolo_v4_coco": _FORK}
