"""Reads the DLRM and DCN experiments: the model, the click logs and the two optimizers."""

from typing import Any

from seedbed.importers.garden.backbones import INITIALIZERS
from seedbed.importers.garden.sources import files_at, read_validation_steps
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import ANY_ORDER, FULL_SHUFFLE
from seedbed.nn.initializers import truncated

_MODEL_INERT_KEYS = {
    "It only says where a TPU keeps the tables.": "size_threshold use_partial_tpu_embedding "
    "initialize_tables_on_host",
    "It only sets the size of a TPU's buffers. Seedbed never "
    "drops an id.": "max_ids_per_chip_per_sample "
    "max_ids_per_table max_unique_ids_per_table allow_id_dropping",
}
_TRAINER_INERT_KEYS = {
    "Upstream never reads it.": "enable_metrics_in_training callbacks.enable_checkpoint_and_export "
    "callbacks.enable_backup_and_restore callbacks.enable_time_history",
    "Seedbed logs the throughput on every log line.": "time_history.log_steps",
    "It only chooses between upstream's two loops.": "use_orbit",
}
_STACKED = {
    "dcn_num_layers": ("layers", int),
    "dcn_low_rank_dim": ("rank", int),
    "dcn_use_bias": ("bias", bool),
}
_STACKED_INITIALIZERS = ("dcn_kernel_initializer", "dcn_bias_initializer")
_DENSE_OPTIMIZERS: dict[str, dict[str, Any]] = {
    "adam": {"type": "adam", "epsilon": 1e-7, "epsilon_before_correction": True},
    "adagrad": {"type": "adagrad"},
    "rmsprop": {"type": "rmsprop"},
    "sgd": {"type": "sgd", "momentum": 0},
}
_SPARSE_OPTIMIZERS = ("sgd", "adagrad", "adam")
_KERAS_RATE = 0.001
_BASE_BATCH = 2048
_MIN_RATE = 0.01


def read_ranking(root: Section) -> None:
    """Translates a ranking model, its loss and its metrics."""
    task, model = root["task"], root["task.model"]
    task.put("task.type", "ranking")
    task.put("task.scaling", "log")  # Upstream's preprocessing does this to raw logs.
    model.inert_by_table(_MODEL_INERT_KEYS)
    _read_multi_hot(task, model)
    if weights := task.ignored_upstream("init_checkpoint", "init.weights", str, ""):
        task.put("init.weights", weights, "init_checkpoint")
    model.copy("num_dense_features", "task.numeric_inputs", int)
    model.copy("vocab_sizes", "task.table_rows", list[int])
    model.copy("top_mlp", "task.top_mlp", list[int])
    model.copy("concat_dense", "task.bottom_to_top", bool)
    _read_widths(model)
    _read_interaction(model)
    target = "task.loss.label_smoothing"
    smoothing = task.ignored_upstream("loss.label_smoothing", target, float, 0.0)
    loss = {"type": "binary_cross_entropy", "label_smoothing": smoothing}
    task.put("task.loss", loss, "loss.label_smoothing")
    if root.ledger.as_upstream:
        task.put("task.auc_thresholds", 200)
    else:
        note = "Seedbed's AUC is exact. With --as-upstream it uses Keras's 200 thresholds."
        root.ledger.assumed["AUC"] = "exact", note

    runtime = root["runtime"]
    runtime.inert(
        "Without batch norm, the devices do not affect results.",
        "num_gpus",
        "distribution_strategy",
    )
    if not runtime.ignored_upstream("mixed_precision_dtype", "train.precision", str | None, None):
        runtime.put("train.precision", "float32")


def read_ranking_inputs(root: Section) -> None:
    """Translates the click logs, or the synthetic data, and the batch sizes."""
    train, validation = root["task.train_data"], root["task.validation_data"]
    is_synthetic = root.map("task.use_synthetic_data", "data.train.type", bool)
    for split, data in {"train": train, "validation": validation}.items():
        reason = "It only affects the speed or order in which input is read."
        data.inert(reason, "cycle_length", "sharding", "num_shards_per_host")
        data.inert("Upstream never reads it.", "dtype", "use_cached_data")
        if is_synthetic:
            data.inert("The data is synthetic.", "input_path")
            examples = 100 * max(data.get("global_batch_size", int), 1)
            data.put(f"data.{split}", {"type": "fake", "examples": examples})
        elif files := files_at(data, f"data.{split}.files"):
            data.put(f"data.{split}", {"type": "table", "files": files}, "input_path")
    train.copy("global_batch_size", "train.batch_size", int)
    train.require("is_training", True)
    train.changed("shuffle_buffer_size", f"Upstream never shuffles. {FULL_SHUFFLE}")
    size = validation.copy("global_batch_size", "eval.batch_size", int)
    validation.inert(ANY_ORDER, "shuffle_buffer_size", "is_training")
    read_validation_steps(root["trainer"], size)


def read_ranking_optimizers(root: Section) -> None:
    """Translates the optimizers and schedules of the embeddings and of the dense layers."""
    trainer, config = root["trainer"], root["trainer.optimizer_config"]
    trainer.inert_by_table(_TRAINER_INERT_KEYS)
    trainer.copy("callbacks.enable_tensorboard", "log.tensorboard", bool)
    trainer.require("pipeline_sparse_and_dense_execution", False, feature="delayed table updates")
    steps, interval = (trainer.get(name) for name in ("train_steps", "validation_interval"))
    are_valid = all(type(count) is int and count > 0 for count in (steps, interval))
    if are_valid and steps % interval and not trainer.get("use_orbit", bool):
        note = "Upstream's Keras loop stops at the last evaluation. Seedbed takes every step."
        if root.ledger.as_upstream:
            trainer.put("train.steps", steps - steps % interval, "train_steps")
        else:
            trainer.changed("train_steps", note)

    batch = root.get("task.train_data.global_batch_size", int)
    sparse = _case_insensitive(config, "embedding_optimizer", {x: x for x in _SPARSE_OPTIMIZERS})
    kind = config.copy_choice("embedding_optimizer", "embeddings.optimizer", sparse)
    if kind == "adam":
        note = (
            "Seedbed's Adam updates only the rows that a batch reads, as upstream's does on a TPU. "
            "Elsewhere, upstream's goes on moving every row that was ever read."
        )
        config.changed("embedding_optimizer", note)
    _read_schedule(config["lr_config"], "embeddings.schedule", batch)
    dense = _case_insensitive(config, "dense_optimizer", _DENSE_OPTIMIZERS)
    config.copy_choice("dense_optimizer", "optimizer", dense)
    if config.get("dense_optimizer") == "SGD":
        _read_schedule(config["dense_sgd_config"], "schedule", batch)
    else:  # Upstream compares the name's exact spelling, so sgd keeps Keras's own rate.
        config.inert("The dense optimizer is not SGD.", "dense_sgd_config")
        rate = 0.01 if str(config.get("dense_optimizer")).lower() == "sgd" else _KERAS_RATE
        config.put("schedule", {"type": "constant", "learning_rate": rate})


def _read_multi_hot(task: Section, model: Section) -> None:
    """Makes every categorical column a list, in which upstream too takes id 0 for padding."""
    if not model.map("use_multi_hot", "task.columns.lists", bool):
        model.inert("use_multi_hot is off.", "multi_hot_sizes")
        task.inert("use_multi_hot is off.", "use_tf_record_reader")
        return
    sizes = model.map("multi_hot_sizes", "task.columns.lists", list[int])
    if len(sizes) != len(model.get("vocab_sizes", list[int])):
        _refuse(model, "multi_hot_sizes", "needs one size for each of vocab_sizes.")
    names = [f"C{n + 1}" for n in range(len(sizes))]
    if task.map("use_tf_record_reader", "task.columns", bool):
        dense = model.get("num_dense_features", int)
        names = [f"sparse-feature-{dense + n + 1}" for n in range(len(sizes))]
        task.put("task.columns.numeric", [f"dense-feature-{n + 1}" for n in range(dense)])
        task.put("task.columns.prepared", True, "use_tf_record_reader")
    elif not task.get("use_synthetic_data", bool):
        note = (
            "Upstream's TSV reader fills each list up with ids that it draws at random. Seedbed "
            "reads only the file's ids, of which a cell may hold several between bars."
        )
        model.changed("use_multi_hot", note)
    lists = {name: {"size": size} for name, size in zip(names, sizes, strict=True)}
    model.put("task.columns.lists", lists, "multi_hot_sizes")


def _read_widths(model: Section) -> None:
    stated = model.map("embedding_dim", "task.embedding_width", int | list[int])
    widths = {stated} if isinstance(stated, int) else set(stated)
    if isinstance(stated, list) and len(stated) != len(model.get("vocab_sizes", list[int])):
        _refuse(model, "embedding_dim", "needs one width for each of vocab_sizes.")
    model.put("task.embedding_width", max(widths) if len(widths) == 1 else stated, "embedding_dim")
    bottom = model.copy("bottom_mlp", "task.bottom_mlp", list[int])
    if model.get("interaction") == "dot" and bottom and widths != {bottom[-1]}:
        mlp_key = model.key("bottom_mlp")
        width_key = model.key("embedding_dim")
        place = model.ledger.place_of(mlp_key if model.stated("bottom_mlp") else width_key)
        model.ledger.errors.append(
            f"{place}: {mlp_key} ends in {bottom[-1]}, but {width_key} is {stated}. The dot "
            "interaction multiplies them: make them equal."
        )


def _refuse(model: Section, name: str, problem: str) -> None:
    key = model.key(name)
    model.ledger.errors.append(f"{model.ledger.place_of(key)}: {key} {problem}")


def _read_interaction(model: Section) -> None:
    target = "task.interaction"
    kinds: dict[str, dict[str, Any]] = {
        "dot": {"type": "dot", "full_matrix": True},
        "cross": {"type": "cross"},
        "multi_layer_dcn": {"type": "cross"},
    }
    model.copy_choice("interaction", target, kinds)
    if model.get("interaction") != "multi_layer_dcn":
        model.inert("Only multi_layer_dcn reads it.", *_STACKED, *_STACKED_INITIALIZERS)
        return
    for name, (ours, kind) in _STACKED.items():
        model.copy(name, f"{target}.{ours}", kind)
    initializers = {"truncated_normal": truncated(0.05).to_tree()} | INITIALIZERS
    model.copy_choice("dcn_kernel_initializer", f"{target}.init", initializers)
    model.require("dcn_bias_initializer", "zeros")


def _read_schedule(config: Section, target: str, batch: int) -> None:
    rate = config.map("learning_rate", f"{target}.learning_rate", float) * batch / _BASE_BATCH
    config.put(target, {"type": "constant", "learning_rate": rate}, "learning_rate")
    decay = ("decay_start_steps", "decay_exp")
    warmup = config.copy("warmup_steps", f"{target}.warmup", int)
    if not warmup:
        config.inert("Upstream decays only after a warm-up.", "decay_steps", *decay)
        return
    config.put(f"{target}.min_rate", _MIN_RATE)
    length = config.map("decay_steps", f"{target}.decay_length", int)
    if length <= 0:
        config.inert("decay_steps turns the decay off.", *decay)
        return
    config.put(f"{target}.type", "polynomial")
    config.put(f"{target}.decay_length", length, "decay_steps")
    config.copy("decay_exp", f"{target}.power", float)
    if config.copy("decay_start_steps", f"{target}.decay_start", int) < warmup:
        note = (
            "Seedbed's warm-up ends at the decayed rate. Upstream's overshoots it and then drops."
        )
        config.changed("decay_start_steps", note)


def _case_insensitive(section: Section, name: str, table: dict[str, Any]) -> dict[str, Any]:
    """Returns `table` with the file's capitalisation of its key, since Keras accepts any."""
    written = str(section.get(name))
    return {written if key == written.lower() else key: value for key, value in table.items()}
