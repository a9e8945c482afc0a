"""Holds upstream's defaults for the image classification experiments."""

from seedbed.importers.garden.bases.shared import (
    DARKNET,
    DATA,
    INTERVALS,
    MOBILENET,
    NO_CLIPPING,
    NORM_ACTIVATION,
    RESNET,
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

_IMAGES = {
    **DATA,
    **each(None, "aug_type random_erasing mixup_and_cutmix aug_policy repeated_augment"),
    **each(True, "aug_rand_hflip aug_crop decode_jpeg_only"),
    **each(False, "is_multilabel three_augment"),
    "cycle_length": 10,
    "crop_area_range": [0.08, 1.0],
    "color_jitter": 0.0,
    "image_field_key": "image/encoded",
    "label_field_key": "image/class/label",
    "randaug_magnitude": 10,
    "center_crop_fraction": 0.875,
    "tf_resize_method": "bilinear",
}
_CLASSIFIER = {
    "num_classes": 0,
    "input_size": [],
    "backbone": one_of("resnet", **RESNET),
    "dropout_rate": 0.0,
    "norm_activation": NORM_ACTIVATION,
    "kernel_initializer": "random_uniform",
    **each(False, "add_head_batch_norm output_softmax"),
}
_CLASSIFICATION = {
    "model": _CLASSIFIER,
    "train_data": _IMAGES,
    "validation_data": merged(_IMAGES, is_training=False),
    "losses": {
        "loss_weight": 1.0,
        "one_hot": True,
        **each(0.0, "label_smoothing l2_weight_decay"),
        **each(False, "soft_labels use_binary_cross_entropy"),
    },
    "evaluation": {
        "top_k": 5,
        "precision_and_recall_thresholds": None,
        "report_per_class_precision_and_recall": False,
    },
    **each(None, "init_checkpoint name differential_privacy_config"),
    **each(False, "allow_image_summary freeze_backbone"),
    **each([], "train_input_partition_dims eval_input_partition_dims model_output_keys"),
    "init_checkpoint_modules": "all",
}

_EPOCH = 1_281_167 // 4096

_IMAGE_CLASSIFICATION = {"task": _CLASSIFICATION, "trainer": TRAINER, "runtime": RUNTIME}
_ON_IMAGENET = merged(
    _IMAGE_CLASSIFICATION,
    task={
        "model": {"num_classes": 1001, "norm_activation": {"norm_epsilon": 1e-5}},
        "train_data": {"input_path": "imagenet-2012-tfrecord/train*", "global_batch_size": 4096},
        "validation_data": {
            "input_path": "imagenet-2012-tfrecord/valid*",
            "global_batch_size": 4096,
        },
    },
    trainer={
        **each(_EPOCH, INTERVALS),
        "validation_steps": 12,
        "optimizer_config": {
            "optimizer": SGD,
            "warmup": merged(WARMUP, linear={"warmup_steps": 5 * _EPOCH}),
        },
    },
)
_RESNET_IMAGENET = merged(
    _ON_IMAGENET,
    runtime={"enable_xla": True},
    task={
        "model": {"input_size": [224, 224, 3], "norm_activation": {"norm_momentum": 0.9}},
        "losses": {"l2_weight_decay": 1e-4},
    },
    trainer={
        "train_steps": 90 * _EPOCH,
        "optimizer_config": {
            "learning_rate": stepwise(
                [1.6, 0.16, 0.016, 0.0016], 30 * _EPOCH, 60 * _EPOCH, 80 * _EPOCH
            )
        },
    },
)
RESNET_RS = {
    "stem_type": "v1",
    "se_ratio": 0.25,
    "resnetd_shortcut": True,
    "replace_stem_max_pool": True,
}
RAND_AUGMENT: Tree = {
    "num_layers": 2,
    "magnitude": 10,
    "cutout_const": 40,
    "translate_const": 10,
    "magnitude_std": 0.0,
    "prob_to_apply": None,
    "exclude_ops": [],
}
_RESNET_RS_IMAGENET = merged(
    _ON_IMAGENET,
    task={
        "model": {
            "input_size": [160, 160, 3],
            "backbone": {"resnet": RESNET_RS},
            "dropout_rate": 0.25,
            "norm_activation": {"activation": "swish", "norm_momentum": 0.0},
        },
        "train_data": {"aug_type": one_of("randaug", **RAND_AUGMENT)},
        "losses": {"label_smoothing": 0.1, "l2_weight_decay": 4e-5},
    },
    trainer={
        "train_steps": 350 * _EPOCH,
        "optimizer_config": {
            "ema": {
                "name": "ExponentialMovingAverage",
                "trainable_weights_only": False,
                "average_decay": 0.9999,
                "start_step": 0,
                "dynamic_decay": True,
                **NO_CLIPPING,
            },
            "learning_rate": cosine(1.6, 350 * _EPOCH),
        },
    },
)
_MOBILENET_IMAGENET = merged(
    _ON_IMAGENET,
    task={
        "model": {
            "input_size": [224, 224, 3],
            "backbone": one_of("mobilenet", **MOBILENET),
            "dropout_rate": 0.2,
            "norm_activation": {"norm_momentum": 0.997, "norm_epsilon": 0.001},
        },
        "losses": {"label_smoothing": 0.1, "l2_weight_decay": 1e-5},
    },
    trainer={
        "train_steps": 500 * _EPOCH,
        "optimizer_config": {
            "optimizer": one_of(
                "rmsprop",
                name="RMSprop",
                rho=0.9,
                momentum=0.9,
                epsilon=0.002,
                centered=False,
                **NO_CLIPPING,
            ),
            "learning_rate": one_of(
                "exponential",
                name="ExponentialDecay",
                initial_learning_rate=0.256,
                decay_steps=int(2.5 * _EPOCH),
                decay_rate=0.98,
                staircase=True,
                offset=0,
            ),
        },
    },
)
VIT: Tree = {
    "model_name": "vit-b16",
    "pooler": "token",
    "representation_size": 0,
    "hidden_size": 1,
    "patch_size": 16,
    "transformer": {
        **each(1, "mlp_dim num_heads num_layers"),
        **each(0.0, "attention_dropout_rate dropout_rate"),
    },
    **each(0.0, "init_stochastic_depth_rate layer_scale_init_value"),
    **each(True, "original_init output_encoded_tokens"),
    **each(False, "output_2d_feature_maps output_attention_scores"),
    **each(None, "pos_embed_shape transformer_partition_dims"),
}
_VIT_IMAGENET_PRETRAIN = merged(
    _ON_IMAGENET,
    task={
        "model": {
            "input_size": [224, 224, 3],
            "backbone": one_of("vit", **merged(VIT, representation_size=768)),
            "norm_activation": {"norm_epsilon": 0.001},
            "kernel_initializer": "zeros",
        }
    },
    trainer={
        "train_steps": 300 * _EPOCH,
        "optimizer_config": {
            "optimizer": one_of(
                "adamw",
                name="AdamWeightDecay",
                beta_1=0.9,
                beta_2=0.999,
                epsilon=1e-7,
                amsgrad=False,
                weight_decay_rate=0.3,
                include_in_weight_decay=".*(kernel|weight):0$",
                exclude_from_weight_decay=None,
                gradient_clip_norm=0.0,
                **NO_CLIPPING,
            ),
            "learning_rate": cosine(0.003, 300 * _EPOCH),
            "warmup": {"linear": {"warmup_steps": 10_000}},
        },
    },
)
_DEIT_IMAGENET_PRETRAIN = merged(
    _VIT_IMAGENET_PRETRAIN,
    task={
        "model": {"backbone": {"vit": {"init_stochastic_depth_rate": 0.1, "original_init": False}}},
        "train_data": {
            "aug_type": one_of(
                "randaug", **merged(RAND_AUGMENT, magnitude=9, exclude_ops=["Cutout"])
            ),
            "mixup_and_cutmix": {
                "mixup_alpha": 0.8,
                "cutmix_alpha": 1.0,
                "prob": 1.0,
                "switch_prob": 0.5,
                "label_smoothing": 0.1,
            },
        },
        "losses": {"one_hot": False, "soft_labels": True, "label_smoothing": 0.1},
    },
    trainer={
        "optimizer_config": {
            "optimizer": {"adamw": {"weight_decay_rate": 0.05}},
            "learning_rate": cosine(0.004, 300 * _EPOCH),
            "warmup": {"linear": {"warmup_steps": 5 * _EPOCH}},
        }
    },
)
_VIT_IMAGENET_FINETUNE = merged(
    _ON_IMAGENET,
    task={
        "model": {
            "input_size": [384, 384, 3],
            "backbone": one_of("vit", **VIT),
            "norm_activation": {"norm_epsilon": 0.001},
        },
        **each({"global_batch_size": 512}, "train_data validation_data"),
    },
    trainer={
        **each(1_281_167 // 512, INTERVALS),
        "train_steps": 20_000,
        "validation_steps": 97,
        "optimizer_config": {
            "optimizer": {"sgd": {"global_clipnorm": 1.0}},
            "learning_rate": cosine(0.003, 20_000),
            "warmup": {"type": None},
        },
    },
)
_DARKNET_CLASSIFICATION = {
    "runtime": RUNTIME,
    "task": {
        **without(
            _CLASSIFICATION,
            "train_input_partition_dims eval_input_partition_dims model_output_keys "
            "init_checkpoint_modules",
        ),
        "model": merged(
            without(_CLASSIFIER, "output_softmax"),
            input_size=[224, 224],
            backbone=one_of("darknet", **DARKNET),
            norm_activation={"use_sync_bn": True},
            kernel_initializer="VarianceScaling",
        ),
        "init_checkpoint": "",
        "gradient_clip_norm": 0.0,
        "logging_dir": None,
    },
    "trainer": merged(
        TRAINER,
        optimizer_config={
            "optimizer": SGD,
            "learning_rate": one_of(
                "polynomial",
                name="PolynomialDecay",
                initial_learning_rate=None,
                decay_steps=None,
                end_learning_rate=1e-4,
                power=1.0,
                cycle=False,
                offset=0,
            ),
            "warmup": WARMUP,
        },
    ),
}

CLASSIFIERS = {
    "image_classification": _IMAGE_CLASSIFICATION,
    "resnet_imagenet": _RESNET_IMAGENET,
    "resnet_rs_imagenet": _RESNET_RS_IMAGENET,
    "mobilenet_imagenet": _MOBILENET_IMAGENET,
    "darknet_classification": _DARKNET_CLASSIFICATION,
    "vit_imagenet_pretrain": _VIT_IMAGENET_PRETRAIN,
    "vit_imagenet_finetune": _VIT_IMAGENET_FINETUNE,
    "deit_imagenet_pretrain": _DEIT_IMAGENET_PRETRAIN,
}
