"""The experiments that a YAML file overrides, as of tf-models-official 2.20."""

from typing import Any

Tree = dict[str, Any]

RESTRICTIONS = ("task.train_data.is_training != None", "task.validation_data.is_training != None")


def _each(value: Any, names: str) -> Tree:
    return dict.fromkeys(names.split(), value)


def _with(tree: Tree, **changes: Any) -> Tree:
    """Merges. A change that names a `type` replaces its section."""
    merged = dict(tree)
    for name, change in changes.items():
        merges = (
            isinstance(change, dict) and isinstance(tree.get(name), dict) and "type" not in change
        )
        merged[name] = _with(tree[name], **change) if merges else change
    return merged


def _one_of(kind: str, **settings: Any) -> Tree:
    return {"type": kind, kind: settings}


def _without(tree: Tree, names: str) -> Tree:
    return {name: value for name, value in tree.items() if name not in names.split()}


def _cosine(rate: float, steps: int) -> Tree:
    rest = {"name": "CosineDecay", "alpha": 0.0, "offset": 0}
    return _one_of("cosine", initial_learning_rate=rate, decay_steps=steps, **rest)


_INTERVALS = "steps_per_loop summary_interval checkpoint_interval validation_interval"
_RUNTIME = {
    **_each(None, "gpu_thread_mode dataset_num_private_threads tpu worker_hosts all_reduce_alg"),
    **_each(None, "mixed_precision_dtype loss_scale tpu_enable_xla_dynamic_padder"),
    **_each(False, "enable_xla run_eagerly batchnorm_spatial_persistent use_tpu_mp_strategy"),
    **_each(0, "per_gpu_thread_count num_gpus"),
    **_each(1, "num_packs num_cores_per_replica"),
    **_each(-1, "task_index default_shard_dim"),
    "distribution_strategy": "mirrored",
}
_TRAINER = {
    "optimizer_config": {**_each({"type": None}, "optimizer learning_rate warmup"), "ema": None},
    **_each(True, "train_tf_while_loop train_tf_function eval_tf_function"),
    **_each(False, "eval_tf_while_loop allow_tpu_summary"),
    **_each(1000, _INTERVALS),
    **_each(0, "train_steps recovery_begin_steps recovery_max_trials"),
    **_each("", "best_checkpoint_export_subdir best_checkpoint_eval_metric"),
    "best_checkpoint_metric_comp": "higher",
    "max_to_keep": 5,
    "continuous_eval_timeout": 3600,
    "validation_steps": -1,
    "loss_upper_bound": 1e6,
    "validation_summary_subdir": "validation",
    "preemption_on_demand_checkpoint": True,
}
_IMAGES = {
    **_each("", "input_path tfds_name tfds_split tfds_data_dir tfds_skip_decoding_feature"),
    **_each(None, "ram_budget deterministic tf_data_service_address tf_data_service_job_name"),
    **_each(None, "trainer_id seed prefetch_buffer_size autotune_algorithm weights aug_type"),
    **_each(None, "random_erasing mixup_and_cutmix aug_policy repeated_augment"),
    **_each(True, "is_training drop_remainder sharding aug_rand_hflip aug_crop decode_jpeg_only"),
    **_each(False, "cache enable_tf_data_service tfds_as_supervised is_multilabel three_augment"),
    "enable_shared_tf_data_service_between_parallel_trainers": False,
    "apply_tf_data_service_before_batching": False,
    "global_batch_size": 0,
    "shuffle_buffer_size": 10_000,
    "cycle_length": 10,
    "block_length": 1,
    "dtype": "float32",
    "crop_area_range": [0.08, 1.0],
    "color_jitter": 0.0,
    "file_type": "tfrecord",
    "image_field_key": "image/encoded",
    "label_field_key": "image/class/label",
    "decoder": _one_of(
        "simple_decoder",
        regenerate_source_id=False,
        mask_binarize_threshold=None,
        attribute_names=[],
    ),
    "randaug_magnitude": 10,
    "center_crop_fraction": 0.875,
    "tf_resize_method": "bilinear",
}
RESNET = {
    **_each(0.0, "se_ratio stochastic_depth_drop_rate"),
    **_each(True, "scale_stem bn_trainable"),
    **_each(False, "resnetd_shortcut replace_stem_max_pool"),
    "model_id": 50,
    "depth_multiplier": 1.0,
    "stem_type": "v0",
}
_DARKNET = {
    **_each(1.0, "width_scale depth_scale"),
    **_each(False, "dilate use_separable_conv use_reorg_input"),
    "model_id": "cspdarknet53",
    "min_level": 3,
    "max_level": 5,
}
_CLASSIFIER = {
    "num_classes": 0,
    "input_size": [],
    "backbone": _one_of("resnet", **RESNET),
    "dropout_rate": 0.0,
    "norm_activation": {
        "activation": "relu",
        "use_sync_bn": False,
        "norm_momentum": 0.99,
        "norm_epsilon": 0.001,
    },
    "kernel_initializer": "random_uniform",
    **_each(False, "add_head_batch_norm output_softmax"),
}
_CLASSIFICATION = {
    "model": _CLASSIFIER,
    "train_data": _IMAGES,
    "validation_data": _with(_IMAGES, is_training=False),
    "losses": {
        "loss_weight": 1.0,
        "one_hot": True,
        **_each(0.0, "label_smoothing l2_weight_decay"),
        **_each(False, "soft_labels use_binary_cross_entropy"),
    },
    "evaluation": {
        "top_k": 5,
        "precision_and_recall_thresholds": None,
        "report_per_class_precision_and_recall": False,
    },
    **_each(None, "init_checkpoint name differential_privacy_config"),
    **_each(False, "allow_image_summary freeze_backbone"),
    **_each([], "train_input_partition_dims eval_input_partition_dims model_output_keys"),
    "init_checkpoint_modules": "all",
}

_NO_CLIPPING = _each(None, "clipnorm clipvalue global_clipnorm")
_SGD = _one_of("sgd", name="SGD", decay=0.0, nesterov=False, momentum=0.9, **_NO_CLIPPING)
_WARMUP = _one_of("linear", name="linear", warmup_learning_rate=0, warmup_steps=None)
_EPOCH = 1_281_167 // 4096

_IMAGE_CLASSIFICATION = {"task": _CLASSIFICATION, "trainer": _TRAINER, "runtime": _RUNTIME}
_ON_IMAGENET = _with(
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
        **_each(_EPOCH, _INTERVALS),
        "validation_steps": 12,
        "optimizer_config": {
            "optimizer": _SGD,
            "warmup": _with(_WARMUP, linear={"warmup_steps": 5 * _EPOCH}),
        },
    },
)
_RESNET_IMAGENET = _with(
    _ON_IMAGENET,
    runtime={"enable_xla": True},
    task={
        "model": {"input_size": [224, 224, 3], "norm_activation": {"norm_momentum": 0.9}},
        "losses": {"l2_weight_decay": 1e-4},
    },
    trainer={
        "train_steps": 90 * _EPOCH,
        "optimizer_config": {
            "learning_rate": _one_of(
                "stepwise",
                name="PiecewiseConstantDecay",
                boundaries=[30 * _EPOCH, 60 * _EPOCH, 80 * _EPOCH],
                values=[1.6, 0.16, 0.016, 0.0016],
                offset=0,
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
_RESNET_RS_IMAGENET = _with(
    _ON_IMAGENET,
    task={
        "model": {
            "input_size": [160, 160, 3],
            "backbone": {"resnet": RESNET_RS},
            "dropout_rate": 0.25,
            "norm_activation": {"activation": "swish", "norm_momentum": 0.0},
        },
        "train_data": {"aug_type": _one_of("randaug", **RAND_AUGMENT)},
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
                **_NO_CLIPPING,
            },
            "learning_rate": _cosine(1.6, 350 * _EPOCH),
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
        **_each(1, "mlp_dim num_heads num_layers"),
        **_each(0.0, "attention_dropout_rate dropout_rate"),
    },
    **_each(0.0, "init_stochastic_depth_rate layer_scale_init_value"),
    **_each(True, "original_init output_encoded_tokens"),
    **_each(False, "output_2d_feature_maps output_attention_scores"),
    **_each(None, "pos_embed_shape transformer_partition_dims"),
}
_VIT_IMAGENET_PRETRAIN = _with(
    _ON_IMAGENET,
    task={
        "model": {
            "input_size": [224, 224, 3],
            "backbone": _one_of("vit", **_with(VIT, representation_size=768)),
            "norm_activation": {"norm_epsilon": 0.001},
            "kernel_initializer": "zeros",
        }
    },
    trainer={
        "train_steps": 300 * _EPOCH,
        "optimizer_config": {
            "optimizer": _one_of(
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
                **_NO_CLIPPING,
            ),
            "learning_rate": _cosine(0.003, 300 * _EPOCH),
            "warmup": {"linear": {"warmup_steps": 10_000}},
        },
    },
)
_DEIT_IMAGENET_PRETRAIN = _with(
    _VIT_IMAGENET_PRETRAIN,
    task={
        "model": {"backbone": {"vit": {"init_stochastic_depth_rate": 0.1, "original_init": False}}},
        "train_data": {
            "aug_type": _one_of(
                "randaug", **_with(RAND_AUGMENT, magnitude=9, exclude_ops=["Cutout"])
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
            "learning_rate": _cosine(0.004, 300 * _EPOCH),
            "warmup": {"linear": {"warmup_steps": 5 * _EPOCH}},
        }
    },
)
_VIT_IMAGENET_FINETUNE = _with(
    _ON_IMAGENET,
    task={
        "model": {
            "input_size": [384, 384, 3],
            "backbone": _one_of("vit", **VIT),
            "norm_activation": {"norm_epsilon": 0.001},
        },
        **_each({"global_batch_size": 512}, "train_data validation_data"),
    },
    trainer={
        **_each(1_281_167 // 512, _INTERVALS),
        "train_steps": 20_000,
        "validation_steps": 97,
        "optimizer_config": {
            "optimizer": {"sgd": {"global_clipnorm": 1.0}},
            "learning_rate": _cosine(0.003, 20_000),
            "warmup": {"type": None},
        },
    },
)
_DARKNET_CLASSIFICATION = {
    "runtime": _RUNTIME,
    "task": {
        **_without(
            _CLASSIFICATION,
            "train_input_partition_dims eval_input_partition_dims model_output_keys "
            "init_checkpoint_modules",
        ),
        "model": _with(
            _without(_CLASSIFIER, "output_softmax"),
            input_size=[224, 224],
            backbone=_one_of("darknet", **_DARKNET),
            norm_activation={"use_sync_bn": True},
            kernel_initializer="VarianceScaling",
        ),
        "init_checkpoint": "",
        "gradient_clip_norm": 0.0,
        "logging_dir": None,
    },
    "trainer": _with(
        _TRAINER,
        optimizer_config={
            "optimizer": _SGD,
            "learning_rate": _one_of(
                "polynomial",
                name="PolynomialDecay",
                initial_learning_rate=None,
                decay_steps=None,
                end_learning_rate=1e-4,
                power=1.0,
                cycle=False,
                offset=0,
            ),
            "warmup": _WARMUP,
        },
    ),
}

BASES = {
    "image_classification": _IMAGE_CLASSIFICATION,
    "resnet_imagenet": _RESNET_IMAGENET,
    "resnet_rs_imagenet": _RESNET_RS_IMAGENET,
    "darknet_classification": _DARKNET_CLASSIFICATION,
    "vit_imagenet_pretrain": _VIT_IMAGENET_PRETRAIN,
    "vit_imagenet_finetune": _VIT_IMAGENET_FINETUNE,
    "deit_imagenet_pretrain": _DEIT_IMAGENET_PRETRAIN,
}
