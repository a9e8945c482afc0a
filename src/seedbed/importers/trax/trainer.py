"""Reads the remaining arguments of `train`: length, evaluation and checkpoints."""

from seedbed.importers.ledger import Ledger
from seedbed.importers.reasons import LABEL, SHARDING
from seedbed.importers.trax.bindings import Call
from seedbed.importers.trax.choosing import is_complete

_INERT_KEYS = {
    LABEL: "save_graphs",
    SHARDING: "n_weights_shards",
    "It only trades memory for time.": "use_memory_efficient_trainer",
    "Seedbed always weights the loss per token.": "has_weights",
}
_MISSING_FEATURES = {
    "adasum": "Adasum",
    "additional_eval_streams": "way to import additional evaluation streams",
    "additional_eval_tasks": "additional tasks",
    "additional_train_tasks": "additional tasks",
    "callbacks": "support for Trax's callbacks",
    "trainer_class": "custom trainer classes",
}
_LOSSES = ("WeightedCategoryCrossEntropy", "CrossEntropyLossWithLogSoftmax", "CrossEntropyLoss")
_BEST = {
    "checkpoint_highest": {"accuracy": "accuracy", "neg_log_perplexity": "loss"},
    "checkpoint_lowest": {"loss": "loss"},
}


def first_step(ledger: Ledger) -> int:
    """Returns the number of the first update: 1 in a `Loop`, and 0 in the older `Trainer`."""
    target = "schedule.first_step, optimizer.first_update"
    return 1 if Call(ledger, "train").map("use_loop", target, bool, True) else 0


def read_evaluated_batches(ledger: Ledger, batch_size: int) -> None:
    """Translates the number of batches in an evaluation."""
    call, name = _stated_by(ledger, "eval_steps", "EvalTask", "n_eval_batches")
    batches = call.map(name, "eval.max_examples", int, 10)
    call.put("eval.max_examples", batches * batch_size or None, name)


def read_trainer(ledger: Ledger) -> None:
    """Translates the loss, the training length, the seed, and when to evaluate and save."""
    train = Call(ledger, "train")
    train.inert_by_table(_INERT_KEYS)
    for name, feature in _MISSING_FEATURES.items():
        train.require(name, None, False, [], feature=feature)
    if train.get("metrics"):
        train.changed("metrics", "Seedbed reports its own scores.")
    else:
        train.inert("It adds no scores.", "metrics")
    if location := train.map("init_checkpoint", "init.weights", str | None):
        train.put("init.weights", location, "init_checkpoint")
    loss = train.follow("loss_fn", "task", _LOSSES, _LOSSES[0])
    loss.require("label_smoothing", None, 0, feature="label smoothing for sequences")
    loss.require("cutoff", 0, feature="cutoff in the loss")
    _read_dumped_defaults(ledger)

    train.copy("steps", "train.steps", int, 1000)
    train.put("seed", train.map("random_seed", "seed", int | None) or 0, "random_seed")
    chunk = train.map("loss_chunk_size", "task.loss_chunk", int, 0)
    train.put("task.loss_chunk", chunk or None, "loss_chunk_size")
    call, name = _stated_by(ledger, "eval_frequency", "TrainTask", "n_steps_per_checkpoint")
    every = call.map(name, "eval.every, checkpoint.every", int | None, 100) or None
    for target in ("eval.every", "checkpoint.every"):
        call.put(target, every, name)
    _read_checkpoints(train)


def _stated_by(ledger: Ledger, name: str, task_class: str, task_name: str) -> tuple[Call, str]:
    """Returns an argument of `train`, or its twin in a task if the file's trainer was in Python."""
    train, task = Call(ledger, "train"), Call(ledger, task_class)
    if task.stated(task_name) and not (train.stated(name) or is_complete(ledger)):
        return task, task_name
    task.inert(f"train.{name} takes its place.", task_name)
    return train, name


def _read_dumped_defaults(ledger: Ledger) -> None:
    """Reads what is rarely typed, but is in the `config.gin` that Trax writes beside a model."""
    Call(ledger, "backend").inert("Seedbed always runs on JAX.", "name")
    for name in ("_jit_predict_fn", "_jit_update_fn"):
        Call(ledger, name).inert("It only affects speed.", "jit")
    Call(ledger, "num_devices").require("value", None)
    Call(ledger, "LogSoftmax").require("axis", -1)
    Call(ledger, "debug_pipeline").inert("It only writes a log.", "debug", "log_prefix", "method")
    for name, label in {"TrainTask": "loss_name", "EvalTask": "metric_names"}.items():
        task = Call(ledger, name)
        task.inert(LABEL, "export_prefix", label)
        task.require("sample_batch", None)


def _read_checkpoints(train: Call) -> None:
    kept: set[int] = set()
    for name in ("checkpoints_at", "permanent_checkpoints_at"):
        kept.update(train.map(name, "checkpoint.keep_steps", list[int] | None) or ())
    train.put("checkpoint.keep_steps", sorted(kept), "checkpoints_at")
    twin = ("TrainTask", "n_steps_per_permanent_checkpoint")
    call, name = _stated_by(train.ledger, "permanent_checkpoint_frequency", *twin)
    call.copy(name, "checkpoint.keep_every", int | None)
    scores = {
        name: train.choose(name, "checkpoint.best", {None: None} | table)
        for name, table in _BEST.items()
    }
    highest, lowest = scores.values()
    train.put("checkpoint.best", highest or lowest)
    if highest and lowest and highest != lowest:
        train.changed("checkpoint_lowest", f"Seedbed keeps one best checkpoint, by {highest}.")
