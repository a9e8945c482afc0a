"""DLRM and DCN: the model, its tables of clicks, and its two optimizers."""

from typing import Any

from seedbed.importers.garden.backbones import INITIALIZERS
from seedbed.importers.garden.sources import files_at, read_validation_steps
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import ANY_ORDER, FULL_SHUFFLE
from seedbed.nn.initializers import truncated

_MODEL_PLUMBING = {
    "It only says where a TPU keeps the tables.": "size_threshold use_partial_tpu_embedding "
    "initialize_tables_on_host",
    "It only sizes a TPU's buffers. Seedbed drops no id.": "max_ids_per_chip_per_sample "
    "max_ids_per_table max_unique_ids_per_table allow_id_dropping",
}
_TRAINER_PLUMBING = {
    "Upstream never reads it.": "enable_metrics_in_training callbacks.enable_checkpoint_and_export "
    "callbacks.enable_backup_and_restore callbacks.enable_time_history",
    "Every line of the log has the speed.": "time_history.log_steps",
    "It only chooses between upstream's two loops.": "use_orbit",
}
_STACKED = ("dcn_num_layers", "dcn_low_rank_dim", "dcn_use_bias")
_STACKED_INITIALIZERS = ("dcn_kernel_initializer", "dcn_bias_initializer")
_DENSE_OPTIMIZERS: dict[str, dict[str, Any]] = {
    "adam": {"type": "adam", "epsilon": 1e-7, "epsilon_before_correction": True},
    "adagrad": {"type": "adagrad"},
    "rmsprop": {"type": "rmsprop"},
    "sgd": {"type": "sgd", "momentum": 0},
}
_KERAS_RATE, _BASE_BATCH, _MIN_RATE = 0.001, 2048, 0.01


def read_ranking(root: Section) -> None:
    task, model = root["task"], root["task.model"]
    task.put("task.type", "ranking")
    task.put("task.scaling", "log")  # For raw logs, what upstream's preparation does.
    model.inert_by_table(_MODEL_PLUMBING)
    model.only("use_multi_hot", False, lacking="columns with several ids")
    model.inert("use_multi_hot is off.", "multi_hot_sizes")
    task.inert("use_multi_hot is off.", "use_tf_record_reader")
    if weights := task.despite_upstream("init_checkpoint", "init.weights", str, ""):
        task.put("init.weights", weights, "init_checkpoint")
    model.copy("num_dense_features", "task.numeric_inputs", int)
    model.copy("vocab_sizes", "task.table_rows", list[int])
    model.copy("top_mlp", "task.top_mlp", list[int])
    model.copy("concat_dense", "task.bottom_to_top", bool)
    _read_widths(model)
    _read_interaction(model)
    target = "task.loss.label_smoothing"
    smoothing = task.despite_upstream("loss.label_smoothing", target, float, 0.0)
    loss = {"type": "binary_cross_entropy", "label_smoothing": smoothing}
    task.put("task.loss", loss, "loss.label_smoothing")
    if root.ledger.as_upstream:
        task.put("task.auc_thresholds", 200)
    else:
        note = "Seedbed's AUC is exact. With --as-upstream it has Keras's 200 thresholds."
        root.ledger.assumed["AUC"] = "exact", note

    runtime = root["runtime"]
    runtime.inert(
        "With no batch norm, devices change no result.", "num_gpus", "distribution_strategy"
    )
    if not runtime.despite_upstream("mixed_precision_dtype", "train.precision", str | None, None):
        runtime.put("train.precision", "float32")


def read_ranking_inputs(root: Section) -> None:
    train, validation = root["task.train_data"], root["task.validation_data"]
    is_fake = root.map("task.use_synthetic_data", "data.train.type", bool)
    for split, data in {"train": train, "validation": validation}.items():
        reason = "It only sets how fast, or in what order, input is read."
        data.inert(reason, "cycle_length", "sharding", "num_shards_per_host")
        data.inert("Upstream never reads it.", "dtype", "use_cached_data")
        if is_fake:
            data.inert("The data is synthetic.", "input_path")
            examples = 100 * max(data.get("global_batch_size", int), 1)
            data.put(f"data.{split}", {"type": "fake", "examples": examples})
        elif files := files_at(data, f"data.{split}.files"):
            data.put(f"data.{split}", {"type": "table", "files": files}, "input_path")
    train.copy("global_batch_size", "train.batch_size", int)
    train.only("is_training", True)
    train.changed("shuffle_buffer_size", f"Upstream never shuffles. {FULL_SHUFFLE}")
    size = validation.copy("global_batch_size", "eval.batch_size", int)
    validation.inert(ANY_ORDER, "shuffle_buffer_size", "is_training")
    read_validation_steps(root["trainer"], size)


def read_ranking_optimizers(root: Section) -> None:
    trainer, stated = root["trainer"], root["trainer.optimizer_config"]
    trainer.inert_by_table(_TRAINER_PLUMBING)
    trainer.copy("callbacks.enable_tensorboard", "log.tensorboard", bool)
    trainer.only("pipeline_sparse_and_dense_execution", False, lacking="delayed table updates")
    steps, interval = (trainer.get(name) for name in ("train_steps", "validation_interval"))
    is_cut = all(type(x) is int and x > 0 for x in (steps, interval)) and steps % interval
    if is_cut and not trainer.get("use_orbit", bool):
        note = "Upstream's Keras loop stops at the last evaluation. Seedbed takes every step."
        if root.ledger.as_upstream:
            trainer.put("train.steps", steps - steps % interval, "train_steps")
        else:
            trainer.changed("train_steps", note)

    batch = root.get("task.train_data.global_batch_size", int)
    sparse = _by_any_case(stated, "embedding_optimizer", {"sgd": "sgd", "adagrad": "adagrad"})
    kind = stated.choose("embedding_optimizer", "embeddings.optimizer", sparse)
    stated.put("embeddings.optimizer", kind, "embedding_optimizer")
    _read_schedule(stated["lr_config"], "embeddings.schedule", batch)
    dense = _by_any_case(stated, "dense_optimizer", _DENSE_OPTIMIZERS)
    stated.put("optimizer", dict(stated.choose("dense_optimizer", "optimizer", dense)))
    if stated.get("dense_optimizer") == "SGD":
        _read_schedule(stated["dense_sgd_config"], "schedule", batch)
    else:  # Upstream compares the name's exact spelling, so sgd keeps Keras's own rate.
        stated.inert("The dense optimizer is not SGD.", "dense_sgd_config")
        rate = 0.01 if str(stated.get("dense_optimizer")).lower() == "sgd" else _KERAS_RATE
        stated.put("schedule", {"type": "constant", "learning_rate": rate})


def _read_widths(model: Section) -> None:
    widths = model.map("embedding_dim", "task.embedding_width", int | list[int])
    widths = [widths] if isinstance(widths, int) else widths
    if len(set(widths)) != 1:
        model.unsupported("embedding_dim", "Seedbed's embeddings all have one width.")
    width = max(widths, default=1)
    model.put("task.embedding_width", width, "embedding_dim")
    bottom = model.copy("bottom_mlp", "task.bottom_mlp", list[int])
    if model.get("interaction") == "dot" and bottom and bottom[-1] != width:
        names = model.key("bottom_mlp"), model.key("embedding_dim")
        place = model.ledger.place_of(names[not model.stated("bottom_mlp")])
        model.ledger.mistakes.append(
            f"{place}: {names[0]} ends in {bottom[-1]}, but {names[1]} is {width}. The dot "
            "interaction multiplies them: make them equal."
        )


def _read_interaction(model: Section) -> None:
    target = "task.interaction"
    kinds: dict[str, dict[str, Any]] = {
        "dot": {"type": "dot", "full_matrix": True},
        "cross": {"type": "cross"},
        "multi_layer_dcn": {"type": "cross"},
    }
    model.put(target, model.choose("interaction", target, kinds), "interaction")
    if model.get("interaction") != "multi_layer_dcn":
        model.inert("Only multi_layer_dcn reads it.", *_STACKED, *_STACKED_INITIALIZERS)
        return
    for name, ours, kind in zip(
        _STACKED, ("layers", "rank", "bias"), (int, int, bool), strict=True
    ):
        model.copy(name, f"{target}.{ours}", kind)
    initializers = {"truncated_normal": truncated(0.05).to_tree()} | INITIALIZERS
    init = model.choose("dcn_kernel_initializer", f"{target}.init", initializers)
    model.put(f"{target}.init", init)
    model.only("dcn_bias_initializer", "zeros")


def _read_schedule(stated: Section, target: str, batch: int) -> None:
    rate = stated.map("learning_rate", f"{target}.learning_rate", float) * batch / _BASE_BATCH
    stated.put(target, {"type": "constant", "learning_rate": rate}, "learning_rate")
    decay = ("decay_start_steps", "decay_exp")
    if not (warmup := stated.copy("warmup_steps", f"{target}.warmup", int)):
        stated.inert("Upstream decays only after a warm-up.", "decay_steps", *decay)
        return
    stated.put(f"{target}.min_rate", _MIN_RATE)
    if (length := stated.map("decay_steps", f"{target}.decay_length", int)) <= 0:
        stated.inert("decay_steps turns the decay off.", *decay)
        return
    stated.put(f"{target}.type", "polynomial")
    stated.put(f"{target}.decay_length", length, "decay_steps")
    stated.copy("decay_exp", f"{target}.power", float)
    if stated.copy("decay_start_steps", f"{target}.decay_start", int) < warmup:
        note = "The warm-up ends at the decayed rate. Upstream's passes it, and then drops to it."
        stated.changed("decay_start_steps", note)


def _by_any_case(section: Section, name: str, table: dict[str, Any]) -> dict[str, Any]:
    """Keras finds an optimizer whatever the case of its name."""
    written = str(section.get(name))
    return {written if key == written.lower() else key: x for key, x in table.items()}
