"""Reads `runtime.*` and `trainer.*`, which all of Model Garden's tasks share."""

from typing import Literal

from seedbed.importers.ledger import Section
from seedbed.importers.reasons import LABEL, SHARDING, TF_RUNTIME

_RUNTIME_INERT_KEYS = {
    TF_RUNTIME: "enable_xla gpu_thread_mode dataset_num_private_threads "
    "per_gpu_thread_count all_reduce_alg num_packs run_eagerly batchnorm_spatial_persistent "
    "tpu_enable_xla_dynamic_padder",
    "It only says where the job runs.": "tpu worker_hosts task_index num_hpus",
    SHARDING: "num_cores_per_replica default_shard_dim use_tpu_mp_strategy",
}
_TRAINER_INERT_KEYS = {
    TF_RUNTIME: "train_tf_while_loop train_tf_function eval_tf_function "
    "eval_tf_while_loop allow_tpu_summary",
    "It only sets how often control returns to the host, which in Seedbed is "
    "after every step.": "steps_per_loop",
    LABEL: "validation_summary_subdir",
    "It corresponds to the --timeout of eval --watch.": "continuous_eval_timeout",
    "Seedbed always saves a checkpoint when it receives a "
    "termination signal.": "preemption_on_demand_checkpoint",
}
_COCO_SCORES = {"AP": "ap", "AP50": "ap50", "AP75": "ap75", "ARmax100": "ar"}
_COCO_SCORES |= {"APs": "ap_small", "APm": "ap_medium", "APl": "ap_large"}
_PRECISIONS = {None: "float32"} | {name: name for name in ("float32", "bfloat16", "float16")}
_PRECISIONS |= {f"mixed_{name}": name for name in ("bfloat16", "float16")}  # Keras's policies.


def read_runtime(root: Section) -> None:
    """Translates the precision and the loss scale."""
    runtime = root["runtime"]
    runtime.inert_by_table(_RUNTIME_INERT_KEYS)
    precision = runtime.copy_choice("mixed_precision_dtype", "train.precision", _PRECISIONS)
    if precision != "float16":
        runtime.inert("Only float16 training uses loss scaling.", "loss_scale")
    elif runtime.copy("loss_scale", "train.loss_scale", float | Literal["dynamic"] | None) is None:
        note = "null means off, as it did in 2020. Model Garden 2.20 scales dynamically."
        runtime.changed("loss_scale", note)
        if root.ledger.as_upstream:
            runtime.map("loss_scale", "train.loss_scale")
            runtime.put("train.loss_scale", "dynamic")


def read_trainer(root: Section) -> None:
    """Translates the training length, the intervals, checkpointing and recovery."""
    trainer = root["trainer"]
    trainer.inert_by_table(_TRAINER_INERT_KEYS)
    trainer.copy("train_steps", "train.steps", int)
    trainer.copy("summary_interval", "log.every", int)
    interval = trainer.map("validation_interval", "eval.every", int | Literal[""] | None) or 0
    trainer.put("eval.every", interval if interval > 0 else None)
    every = trainer.map("checkpoint_interval", "checkpoint.every", int | None) or None
    trainer.put("checkpoint.every", every, "checkpoint_interval")
    if count := trainer.map("max_to_keep", "checkpoint.keep_last", int | None):
        trainer.put("checkpoint.keep_last", count, "max_to_keep")
    else:
        trainer.put("checkpoint.keep_every", every)
    _read_best(trainer)

    trials = trainer.map("recovery_max_trials", "recovery.max_retries", int)
    if trials < 0:
        trainer.changed("recovery_max_trials", "Seedbed still stops at a loss that is not finite.")
        trainer.inert("Recovery is off.", "loss_upper_bound", "recovery_begin_steps")
    else:
        trainer.put("recovery.max_retries", trials)
        trainer.copy("loss_upper_bound", "recovery.loss_bound", float | None)
        trainer.copy("recovery_begin_steps", "recovery.bound_from", int)


def _metric_names(task: Section) -> dict[str, str]:
    """Returns Seedbed's name for each of upstream's metrics."""
    if task.key("annotation_file") in task.ledger.defaults:
        scores = dict(_COCO_SCORES)
        if task.get("model.include_mask"):
            scores |= {f"mask_{theirs}": f"mask_{ours}" for theirs, ours in _COCO_SCORES.items()}
        return scores | {"validation_loss": "loss"}
    if task.key("model.vocab_sizes") in task.ledger.defaults:
        return {"auc": "auc", "accuracy": "accuracy", "validation_loss": "loss"}
    top_k = task.get("evaluation.top_k", default=5)
    scores = {"accuracy": "top1", f"top_{top_k}_accuracy": f"top{top_k}", "validation_loss": "loss"}
    return scores | {"top_1_accuracy": "top1", "globalPR-AUC": "micro_ap", "meanPR-AUC": "macro_ap"}


def _read_best(trainer: Section) -> None:
    names = [f"best_checkpoint_{name}" for name in ("export_subdir", "eval_metric", "metric_comp")]
    folder, metric, comparison = names
    if not (trainer.get(folder) and trainer.get(metric)):
        trainer.inert("A best checkpoint needs both a folder and a metric.", *names)
        return
    trainer.inert(
        "The best checkpoint is stored with the others. Select it with --step best.", folder
    )
    scores = _metric_names(trainer.ledger["task"])
    trainer.copy_choice(metric, "checkpoint.best", scores)
    directions = {"higher": "highest", "lower": "lowest"}
    trainer.copy_choice(comparison, "checkpoint.best_is", directions)
