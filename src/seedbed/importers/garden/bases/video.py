"""Holds upstream's defaults for the video classification experiments."""

from seedbed.importers.garden.bases.shared import (
    DATA,
    INTERVALS,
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
    without,
)


def _stages(*kernels: list[int]) -> list[Tree]:
    return [
        {"temporal_strides": 1, "temporal_kernel_sizes": sizes, "use_self_gating": True}
        for sizes in kernels
    ]


_RESNET_3D = {
    "model_id": 50,
    "stem_type": "v0",
    "stem_conv_temporal_kernel_size": 5,
    **each(2, "stem_conv_temporal_stride stem_pool_temporal_stride"),
    "block_specs": _stages([3, 3, 3], [3, 1, 3, 1], [3, 1, 3, 1, 3, 1], [1, 3, 1]),
    **each(0.0, "stochastic_depth_drop_rate se_ratio"),
}
BACKBONES_3D: dict[str, Tree] = {
    "resnet_3d": _RESNET_3D,
    "resnet_3d_rs": _RESNET_3D
    | {"stem_type": "v1", "stochastic_depth_drop_rate": 0.1, "se_ratio": 0.2}
    | {"block_specs": _stages([1], [1], [3], [3])},
}
_DATA = {
    **without(DATA, "decoder weights"),
    **each(None, "name variant_name aug_type mixup_and_cutmix"),
    **each(False, "compressed_input zero_centering_image is_multilabel output_audio"),
    **each(1, "temporal_stride num_test_clips num_test_crops"),
    **each(-1, "num_classes num_examples"),
    "global_batch_size": 128,
    "shuffle_buffer_size": 64,
    "cycle_length": 10,
    "split": "train",
    "feature_shape": [64, 224, 224, 3],
    "random_stride_range": 0,
    "data_format": "channels_last",
    "label_dtype": "int32",
    "one_hot": True,
    "min_image_size": 256,
    "audio_feature": "",
    "audio_feature_shape": [-1],
    "aug_min_aspect_ratio": 0.5,
    "aug_max_aspect_ratio": 2.0,
    "aug_min_area_ratio": 0.49,
    "aug_max_area_ratio": 1.0,
    "aug_random_rotation": False,
    "image_field_key": "image/encoded",
    "label_field_key": "clip/label/index",
    "input_image_format": "jpeg",
}
_GENERIC: Tree = {
    "runtime": RUNTIME | {"mixed_precision_dtype": "bfloat16"},
    "trainer": TRAINER,
    "task": {
        "model": {
            "model_type": "video_classification",
            "backbone": one_of("resnet_3d", **_RESNET_3D),
            "norm_activation": NORM_ACTIVATION,
            "dropout_rate": 0.2,
            "aggregate_endpoints": False,
            "require_endpoints": None,
        },
        "train_data": _DATA,
        "validation_data": _DATA | each(False, "is_training drop_remainder"),
        "losses": {"one_hot": True, **each(0.0, "label_smoothing l2_weight_decay")},
        "metrics": {"use_per_class_recall": False},
        "init_checkpoint_modules": "all",
        **each(None, "init_checkpoint name differential_privacy_config"),
        **each(None, "train_input_partition_dims eval_input_partition_dims"),
        **each(False, "allow_image_summary freeze_backbone"),
    },
}


def _kinetics(classes: int, videos: int, held_out: int) -> Tree:
    epoch, both = videos // 1024, {"name": f"kinetics{classes}", "num_classes": classes}
    validation = {"global_batch_size": 64, "num_examples": held_out, "split": "valid"}
    return merged(
        _GENERIC,
        task={
            "model": {"norm_activation": {"norm_momentum": 0.9, "norm_epsilon": 1e-5}},
            "train_data": both | {"global_batch_size": 1024, "num_examples": videos},
            "validation_data": both | validation | {"feature_shape": [250, 224, 224, 3]},
            "losses": {"l2_weight_decay": 1e-4},
        },
        trainer={
            **each(epoch, INTERVALS),
            "train_steps": 44 * epoch,
            "validation_steps": held_out // 64,
            "optimizer_config": {
                "optimizer": merged(SGD, sgd={"nesterov": True}),
                "learning_rate": cosine(1.6, 44 * epoch),
                "warmup": merged(WARMUP, linear={"warmup_steps": 5 * epoch}),
            },
        },
    )


VIDEOS = {
    "video_classification": _GENERIC,
    "video_classification_kinetics400": _kinetics(400, 215_570, 17_706),
    "video_classification_kinetics600": _kinetics(600, 366_016, 27_780),
}
