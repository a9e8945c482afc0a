"""Holds the defaults that all experiments share, and helpers for writing defaults compactly."""

from typing import Any

Tree = dict[str, Any]


def each(value: Any, names: str) -> Tree:
    """Returns a section that gives the same value to each of the space-separated names."""
    return dict.fromkeys(names.split(), value)


def merged(tree: Tree, **changes: Any) -> Tree:
    """Returns `tree` with `changes` merged in recursively.

    A change that names a `type` replaces its section.
    """
    result = dict(tree)
    for name, change in changes.items():
        merges = (
            isinstance(change, dict) and isinstance(tree.get(name), dict) and "type" not in change
        )
        result[name] = merged(tree[name], **change) if merges else change
    return result


def one_of(kind: str, /, **settings: Any) -> Tree:
    """Returns a one-of section that selects the type `kind`, with its settings."""
    return {"type": kind, kind: settings}


def without(tree: Tree, names: str) -> Tree:
    """Returns `tree` without the space-separated names."""
    return {name: value for name, value in tree.items() if name not in names.split()}


def cosine(rate: float, steps: int) -> Tree:
    """Returns the section for a cosine learning-rate schedule."""
    rest = {"name": "CosineDecay", "alpha": 0.0, "offset": 0}
    return one_of("cosine", initial_learning_rate=rate, decay_steps=steps, **rest)


def stepwise(values: list[float], *boundaries: int) -> Tree:
    """Returns the section for a piecewise-constant learning-rate schedule."""
    rest = {"name": "PiecewiseConstantDecay", "offset": 0}
    return one_of("stepwise", boundaries=list(boundaries), values=values, **rest)


INTERVALS = "steps_per_loop summary_interval checkpoint_interval validation_interval"
RUNTIME = {
    **each(None, "gpu_thread_mode dataset_num_private_threads tpu worker_hosts all_reduce_alg"),
    **each(None, "mixed_precision_dtype loss_scale tpu_enable_xla_dynamic_padder"),
    **each(False, "enable_xla run_eagerly batchnorm_spatial_persistent use_tpu_mp_strategy"),
    **each(0, "per_gpu_thread_count num_gpus"),
    **each(1, "num_packs num_cores_per_replica"),
    **each(-1, "task_index default_shard_dim"),
    "distribution_strategy": "mirrored",
}
TRAINER = {
    "optimizer_config": {**each({"type": None}, "optimizer learning_rate warmup"), "ema": None},
    **each(True, "train_tf_while_loop train_tf_function eval_tf_function"),
    **each(False, "eval_tf_while_loop allow_tpu_summary"),
    **each(1000, INTERVALS),
    **each(0, "train_steps recovery_begin_steps recovery_max_trials"),
    **each("", "best_checkpoint_export_subdir best_checkpoint_eval_metric"),
    "best_checkpoint_metric_comp": "higher",
    "max_to_keep": 5,
    "continuous_eval_timeout": 3600,
    "validation_steps": -1,
    "loss_upper_bound": 1e6,
    "validation_summary_subdir": "validation",
    "preemption_on_demand_checkpoint": True,
}
DATA = {
    **each("", "input_path tfds_name tfds_split tfds_data_dir tfds_skip_decoding_feature"),
    **each(None, "ram_budget deterministic tf_data_service_address tf_data_service_job_name"),
    **each(None, "trainer_id seed prefetch_buffer_size autotune_algorithm weights cycle_length"),
    **each(True, "is_training drop_remainder sharding"),
    **each(False, "cache enable_tf_data_service tfds_as_supervised"),
    "enable_shared_tf_data_service_between_parallel_trainers": False,
    "apply_tf_data_service_before_batching": False,
    "global_batch_size": 0,
    "shuffle_buffer_size": 10_000,
    "block_length": 1,
    "dtype": "float32",
    "file_type": "tfrecord",
    "decoder": one_of(
        "simple_decoder",
        regenerate_source_id=False,
        mask_binarize_threshold=None,
        attribute_names=[],
    ),
}
NORM_ACTIVATION = {
    "activation": "relu",
    "use_sync_bn": False,
    "norm_momentum": 0.99,
    "norm_epsilon": 0.001,
}
RESNET = {
    **each(0.0, "se_ratio stochastic_depth_drop_rate"),
    **each(True, "scale_stem bn_trainable"),
    **each(False, "resnetd_shortcut replace_stem_max_pool"),
    "model_id": 50,
    "depth_multiplier": 1.0,
    "stem_type": "v0",
}
DILATED_RESNET = {
    **without(RESNET, "scale_stem bn_trainable depth_multiplier"),
    "output_stride": 16,
    "multigrid": None,
    "last_stage_repeats": 1,
}
MOBILENET = {
    "model_id": "MobileNetV2",
    "filter_size_scale": 1.0,
    "stochastic_depth_drop_rate": 0.0,
    "flat_stochastic_depth_drop_rate": True,
    "output_stride": None,
    "output_intermediate_endpoints": False,
}
SPINENET_MOBILE = {
    "model_id": "49",
    "stochastic_depth_drop_rate": 0.0,
    "se_ratio": 0.2,
    "expand_ratio": 6,
    "min_level": 3,
    "max_level": 7,
    "use_keras_upsampling_2d": False,
}
MOBILE_BACKBONES: dict[str, Tree] = {
    "mobilenet": MOBILENET,
    "mobiledet": {"model_id": "MobileDetCPU", "filter_size_scale": 1.0},
    "efficientnet": {"model_id": "b0", **each(0.0, "se_ratio stochastic_depth_drop_rate")},
    "spinenet_mobile": SPINENET_MOBILE,
}
DARKNET = {
    **each(1.0, "width_scale depth_scale"),
    **each(False, "dilate use_separable_conv use_reorg_input"),
    "model_id": "cspdarknet53",
    "min_level": 3,
    "max_level": 5,
}
NO_CLIPPING = each(None, "clipnorm clipvalue global_clipnorm")
SGD = one_of("sgd", name="SGD", decay=0.0, nesterov=False, momentum=0.9, **NO_CLIPPING)
WARMUP = one_of("linear", name="linear", warmup_learning_rate=0, warmup_steps=None)
