"""Reads the remaining arguments of `train`: length, evaluation and checkpoints."""

from seedbed.importers.ledger import Ledger
from seedbed.importers.reasons import LABEL, SHARDING
from seedbed.importers.trax.bindings import Call

_INERT_KEYS = {
    LABEL: "save_graphs metrics",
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
    "init_checkpoint": "reader for Trax's checkpoints, which are pickles",
    "trainer_class": "custom trainer classes",
}
_LOSSES = ("WeightedCategoryCrossEntropy", "CrossEntropyLossWithLogSoftmax")
_BEST = {
    "checkpoint_highest": {"accuracy": "accuracy", "neg_log_perplexity": "loss"},
    "checkpoint_lowest": {"loss": "loss"},
}


def read_trainer(ledger: Ledger) -> None:
    """Translates the loss, the training length, the seed, and when to evaluate and save."""
    train = Call(ledger, "train")
    train.inert_by_table(_INERT_KEYS)
    for name, feature in _MISSING_FEATURES.items():
        train.require(name, None, False, [], feature=feature)
    train.require("use_loop", True)
    loss = train.follow("loss_fn", "task", _LOSSES, _LOSSES[0])
    loss.require("label_smoothing", None, 0, feature="label smoothing for sequences")
    loss.require("cutoff", 0, feature="cutoff in the loss")
    Call(ledger, "backend").inert("Seedbed always runs on JAX.", "name")

    train.copy("steps", "train.steps", int, 1000)
    train.put("seed", train.map("random_seed", "seed", int | None) or 0, "random_seed")
    chunk = train.map("loss_chunk_size", "task.loss_chunk", int, 0)
    train.put("task.loss_chunk", chunk or None, "loss_chunk_size")
    every = train.map("eval_frequency", "eval.every, checkpoint.every", int | None, 100) or None
    for target in ("eval.every", "checkpoint.every"):
        train.put(target, every, "eval_frequency")
    _read_checkpoints(train)


def _read_checkpoints(train: Call) -> None:
    kept: set[int] = set()
    for name in ("checkpoints_at", "permanent_checkpoints_at"):
        kept.update(train.map(name, "checkpoint.keep_steps", list[int] | None) or ())
    train.put("checkpoint.keep_steps", sorted(kept), "checkpoints_at")
    train.copy("permanent_checkpoint_frequency", "checkpoint.keep_every", int | None)
    scores = {
        name: train.choose(name, "checkpoint.best", {None: None} | table)
        for name, table in _BEST.items()
    }
    highest, lowest = scores.values()
    train.put("checkpoint.best", highest or lowest)
    if highest and lowest and highest != lowest:
        train.changed("checkpoint_lowest", f"Seedbed keeps one best checkpoint, by {highest}.")
