"""Holds upstream's defaults for RetinaNet and the R-CNNs on COCO."""

from seedbed.importers.garden.bases.shared import (
    DATA,
    INTERVALS,
    MOBILENET,
    NORM_ACTIVATION,
    RESNET,
    RUNTIME,
    SGD,
    SPINENET_MOBILE,
    TRAINER,
    WARMUP,
    Tree,
    each,
    merged,
    one_of,
    stepwise,
)

FPN = {
    "num_filters": 256,
    "fusion_type": "sum",
    **each(False, "use_separable_conv use_keras_layer"),
}

_EPOCH = 118_287 // 256
_RATES = [0.32, 0.032, 0.0032]
_CONVOLUTIONS = {"num_convs": 4, "num_filters": 256, "use_separable_conv": False}


def _data(**parser: object) -> Tree:
    shared = {
        **each(0.5, "match_threshold unmatched_threshold"),
        **each(1.0, "aug_scale_min aug_scale_max"),
        **each(True, "skip_crowd_during_training pad keep_aspect_ratio"),
        "num_channels": 3,
        "aug_rand_hflip": False,
        "aug_type": None,
        "max_num_instances": 100,
    }
    data = merged(DATA, dtype="bfloat16", parser=shared | parser)
    return {
        "train_data": merged(data, input_path="coco/train*", parser={"aug_rand_hflip": True}),
        "validation_data": merged(
            data, input_path="coco/val*", global_batch_size=8, is_training=False
        ),
    }


def _training(batch: int, low: float, high: float) -> Tree:
    return {"global_batch_size": batch, "parser": {"aug_scale_min": low, "aug_scale_max": high}}


def _trainer(steps: int, interval: int, warmup: int, rates: Tree) -> Tree:
    linear = {"warmup_learning_rate": 0.0067, "warmup_steps": warmup}
    config = {"optimizer": SGD, "learning_rate": rates, "warmup": merged(WARMUP, linear=linear)}
    return {**each(interval, INTERVALS), "train_steps": steps, "optimizer_config": config}


def _on_spinenet(drop_rate: float, activation: str) -> Tree:
    levels = {"min_level": 3, "max_level": 7}
    return {
        "init_checkpoint": None,
        "init_checkpoint_modules": "all",
        "losses": {"l2_weight_decay": 4e-5},
        "model": {
            **levels,
            "input_size": [640, 640, 3],
            "anchor": {"anchor_size": 3},
            "backbone": one_of(
                "spinenet", model_id="49", stochastic_depth_drop_rate=drop_rate, **levels
            ),
            "decoder": one_of("identity"),
            "norm_activation": merged(NORM_ACTIVATION, activation=activation, use_sync_bn=True),
        },
    }


_DETECTOR = {
    "runtime": merged(RUNTIME, mixed_precision_dtype="bfloat16"),
    "trainer": merged(TRAINER, validation_steps=625),
    "task": {
        "model": {
            "num_classes": 91,
            "anchor": {"aspect_ratios": [0.5, 1.0, 2.0]},
            "backbone": one_of("resnet", **RESNET),
            "decoder": one_of("fpn", **FPN),
            "detection_generator": {
                "apply_nms": True,
                "pre_nms_top_k": 5000,
                "pre_nms_score_threshold": 0.05,
                "nms_iou_threshold": 0.5,
                "max_num_detections": 100,
                "nms_version": "v2",
                "use_cpu_nms": False,
                "soft_nms_sigma": None,
            },
            "norm_activation": NORM_ACTIVATION,
        },
        "losses": {"loss_weight": 1.0},
        "init_checkpoint": "gs://cloud-tpu-checkpoints/vision-2.0/resnet50_imagenet/ckpt-28080",
        "init_checkpoint_modules": "backbone",
        "annotation_file": "coco/instances_val2017.json",
        "use_coco_metrics": True,
        **each(None, "name differential_privacy_config"),
        **each(False, "allow_image_summary freeze_backbone per_category_metrics use_wod_metrics"),
    },
}

_RETINANET = merged(
    merged(_DETECTOR, task=_data(aug_rand_jpeg=None, aug_policy=None)),
    task={
        "model": {
            "input_size": [640, 640, 3],
            "min_level": 3,
            "max_level": 7,
            "anchor": {"num_scales": 3, "anchor_size": 4.0},
            "head": {
                **_CONVOLUTIONS,
                "attribute_heads": [],
                "share_classification_heads": False,
                "share_level_convs": True,
            },
            "detection_generator": {
                **each(None, "return_decoded box_coder_weights"),
                "decode_boxes": True,
                "use_class_agnostic_nms": False,
                "tflite_post_processing": {
                    **each(5, "max_classes_per_detection detections_per_class"),
                    **each(False, "use_regular_nms normalize_anchor_coordinates omit_nms"),
                    **each(1.0, "y_scale x_scale w_scale h_scale"),
                    "max_detections": 200,
                    "nms_score_threshold": 0.1,
                    "nms_iou_threshold": 0.5,
                },
            },
        },
        "train_data": _training(256, 0.8, 1.2),
        "losses": {
            "focal_loss_alpha": 0.25,
            "focal_loss_gamma": 1.5,
            "huber_loss_delta": 0.1,
            "box_loss_weight": 50,
            "l2_weight_decay": 1e-4,
        },
        "export_config": each(
            False,
            "output_normalized_coordinates output_intermediate_features "
            "cast_num_detections_to_float cast_detection_classes_to_float",
        ),
        "max_num_eval_detections": 100,
    },
    trainer=_trainer(72 * _EPOCH, _EPOCH, 500, stepwise(_RATES, 57 * _EPOCH, 67 * _EPOCH)),
)
_RETINANET_ON_SPINENET = merged(
    _RETINANET,
    runtime={"mixed_precision_dtype": "float32"},
    task=_on_spinenet(0.2, "swish") | {"train_data": _training(256, 0.1, 2.0)},
    trainer=_trainer(500 * _EPOCH, _EPOCH, 2000, stepwise(_RATES, 475 * _EPOCH, 490 * _EPOCH)),
)
_MOBILE_RETINANET = merged(
    _RETINANET_ON_SPINENET,
    task={
        "model": {
            "input_size": [384, 384, 3],
            "backbone": one_of(
                "spinenet_mobile", **SPINENET_MOBILE | {"stochastic_depth_drop_rate": 0.2}
            ),
            "head": {"num_filters": 48, "use_separable_conv": True},
        },
        "losses": {"l2_weight_decay": 3e-5},
    },
    trainer=_trainer(600 * _EPOCH, _EPOCH, 2000, stepwise(_RATES, 575 * _EPOCH, 590 * _EPOCH)),
)

_MASK_RCNN_DATA = _data(
    aug_rand_vflip=False,
    rpn_match_threshold=0.7,
    rpn_unmatched_threshold=0.3,
    rpn_batch_size_per_im=256,
    rpn_fg_fraction=0.5,
    mask_crop_size=112,
)
_MASK_RCNN = merged(
    merged(_DETECTOR, task=_MASK_RCNN_DATA),
    runtime={"enable_xla": True},
    task={
        "model": {
            "input_size": [1024, 1024, 3],
            "min_level": 2,
            "max_level": 6,
            "anchor": {"num_scales": 1, "anchor_size": 8.0},
            "include_mask": True,
            "outer_boxes_scale": 1.0,
            "rpn_head": merged(_CONVOLUTIONS, num_convs=1),
            "detection_head": {
                **_CONVOLUTIONS,
                **each(False, "class_agnostic_bbox_pred cascade_class_ensemble"),
                "num_fcs": 1,
                "fc_dims": 1024,
            },
            "roi_generator": {
                **each(0.0, "pre_nms_score_threshold test_pre_nms_score_threshold"),
                **each(0.0, "pre_nms_min_size_threshold test_pre_nms_min_size_threshold"),
                **each(0.7, "nms_iou_threshold test_nms_iou_threshold"),
                **each(1000, "num_proposals test_num_proposals test_pre_nms_top_k"),
                "pre_nms_top_k": 2000,
                "use_batched_nms": False,
            },
            "roi_sampler": {
                **each(0.5, "foreground_iou_threshold background_iou_high_threshold"),
                "background_iou_low_threshold": 0.0,
                "mix_gt_boxes": True,
                "num_sampled_rois": 512,
                "foreground_fraction": 0.25,
                "cascade_iou_thresholds": None,
            },
            "roi_aligner": {"crop_size": 7, "sample_offset": 0.5},
            "detection_generator": {"use_sigmoid_probability": False},
            "mask_head": {**_CONVOLUTIONS, "upsample_factor": 2, "class_agnostic": False},
            "mask_sampler": {"num_sampled_masks": 128},
            "mask_roi_aligner": {"crop_size": 14, "sample_offset": 0.5},
            "norm_activation": {"use_sync_bn": True, "norm_momentum": 0.997, "norm_epsilon": 1e-4},
        },
        "train_data": _training(64, 0.8, 1.25) | {"num_examples": -1},
        "validation_data": {"drop_remainder": False, "num_examples": -1},
        "losses": {
            **each(1.0, "rpn_score_weight rpn_box_weight frcnn_class_weight frcnn_box_weight"),
            **each(1.0, "mask_weight frcnn_huber_loss_delta frcnn_class_loss_top_k_percent"),
            "rpn_huber_loss_delta": 1 / 9,
            "frcnn_class_use_binary_cross_entropy": False,
            "class_weights": None,
            "l2_weight_decay": 4e-5,
        },
        "allowed_mask_class_ids": None,
        "use_approx_instance_metrics": False,
    },
    trainer=_trainer(22_500, 500, 500, stepwise([0.12, 0.012, 0.0012], 15_000, 20_000)),
)
_MASK_RCNN_ON_SPINENET = merged(
    _MASK_RCNN,
    runtime={"enable_xla": False},
    task=_on_spinenet(0.0, "relu") | {"train_data": _training(256, 0.5, 2.0)},
    trainer=_trainer(350 * 463, 463, 2000, stepwise(_RATES, 320 * 463, 340 * 463)),
)

_FASTER_RCNN = merged(
    _MASK_RCNN,
    runtime={"enable_xla": False},
    task={
        "model": {"include_mask": False, **each(None, "mask_head mask_sampler mask_roi_aligner")}
    },
)
_CASCADE_ON_SPINENET = merged(
    _MASK_RCNN_ON_SPINENET,
    task={
        "model": {
            "roi_sampler": {"cascade_iou_thresholds": [0.6, 0.7]},
            "detection_head": each(True, "class_agnostic_bbox_pred cascade_class_ensemble"),
            "norm_activation": {"activation": "swish"},
        },
        "train_data": _training(256, 0.1, 2.5),
    },
    trainer=_trainer(500 * 463, 463, 2000, stepwise(_RATES, 475 * 463, 490 * 463)),
)
_SEPARABLE = {"num_filters": 128, "use_separable_conv": True}
_MASK_RCNN_ON_MOBILENET = merged(
    _MASK_RCNN_ON_SPINENET,
    task={
        "model": {
            "input_size": [512, 512, 3],
            "max_level": 6,
            "backbone": one_of("mobilenet", **MOBILENET),
            "decoder": one_of("fpn", **FPN | _SEPARABLE),
            **each(_SEPARABLE, "rpn_head mask_head"),
            "detection_head": _SEPARABLE | {"fc_dims": 512},
            "norm_activation": {"activation": "relu6"},
        },
        **each({"global_batch_size": 512}, "train_data validation_data"),
    },
    trainer=_trainer(350 * 232, 232, 2000, stepwise(_RATES, 320 * 232, 340 * 232))
    | {"validation_steps": 9},
)

DETECTORS = {
    "retinanet_resnetfpn_coco": _RETINANET,
    "retinanet_spinenet_coco": _RETINANET_ON_SPINENET,
    "retinanet_mobile_coco": _MOBILE_RETINANET,
    "maskrcnn_resnetfpn_coco": _MASK_RCNN,
    "maskrcnn_spinenet_coco": _MASK_RCNN_ON_SPINENET,
    "maskrcnn_mobilenet_coco": _MASK_RCNN_ON_MOBILENET,
    "fasterrcnn_resnetfpn_coco": _FASTER_RCNN,
    "cascadercnn_spinenet_coco": _CASCADE_ON_SPINENET,
}
