"""Holds upstream's defaults for the ranking experiments, which have their own schema."""

from seedbed.data.tables.schema import TERABYTE_ROWS
from seedbed.importers.garden.bases.shared import RUNTIME, TRAINER, Tree, each, merged

_DATA = {
    "input_path": "",
    "global_batch_size": 16_384,
    "dtype": "float32",
    "shuffle_buffer_size": 10_000,
    "cycle_length": 10,
    "num_shards_per_host": 8,
    "use_cached_data": False,
}
_RATES = {"learning_rate": 1.25, "decay_steps": 30_000, "decay_start_steps": 70_000, "decay_exp": 2}
_MODEL = {
    "num_dense_features": 13,
    "vocab_sizes": list(TERABYTE_ROWS),
    "multi_hot_sizes": [],
    "embedding_dim": 64,
    "size_threshold": 50_000,
    "bottom_mlp": [512, 256, 64],
    "top_mlp": [1024, 1024, 512, 256, 1],
    "interaction": "dot",
    "dcn_num_layers": 3,
    "dcn_low_rank_dim": 512,
    "dcn_kernel_initializer": "truncated_normal",
    "dcn_bias_initializer": "zeros",
    **each(True, "concat_dense dcn_use_bias use_partial_tpu_embedding"),
    **each(False, "use_multi_hot allow_id_dropping initialize_tables_on_host"),
    **each(None, "max_ids_per_chip_per_sample max_ids_per_table max_unique_ids_per_table"),
}
_DLRM: Tree = {
    "runtime": RUNTIME,
    "task": {
        "init_checkpoint": "",
        "model": _MODEL,
        "train_data": _DATA | each(True, "is_training sharding"),
        "validation_data": _DATA | each(False, "is_training sharding"),
        "loss": {"label_smoothing": 0.0},
        **each(False, "use_synthetic_data use_tf_record_reader"),
    },
    "trainer": TRAINER
    | {
        "optimizer_config": {
            "lr_config": _RATES | {"warmup_steps": 8000},
            "dense_sgd_config": _RATES | {"warmup_steps": 0},
            "embedding_optimizer": "SGD",
            "dense_optimizer": "Adam",
        },
        "train_steps": 256_054,
        "validation_steps": 5440,
        "validation_interval": 128_027,
        "callbacks": {
            **each(True, "enable_checkpoint_and_export enable_tensorboard enable_time_history"),
            "enable_backup_and_restore": False,
        },
        "enable_metrics_in_training": True,
        "time_history": {"log_steps": 5000},
        **each(False, "use_orbit pipeline_sparse_and_dense_execution"),
    },
}
_MULTI_HOT = {
    "interaction": "multi_layer_dcn",
    "multi_hot_sizes": [
        *(3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1),
    ],
    "use_multi_hot": True,
    **each(False, "concat_dense use_partial_tpu_embedding"),
}
RANKERS = {
    "dlrm_criteo": _DLRM,
    "dcn_criteo": merged(_DLRM, task={"model": {"interaction": "cross"}}),
    "dlrm_dcn_v2_criteo": merged(_DLRM, task={"model": _MULTI_HOT}),
}
