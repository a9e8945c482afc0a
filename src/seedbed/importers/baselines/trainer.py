"""Reads the run's length, its batches, and how often it logs, evaluates and saves."""

from seedbed.importers.baselines.methods import Method
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import EXACT_RESUME, INPUT_SPEED

_STEPS_OF_A_SWEEP = 10_000
_INERT_KEYS = {
    "It only tells the repeats of an experiment apart. No trainer reads it.": "trial",
    INPUT_SPEED: "prefetch_to_device prefetch_to_host val_cache",
    "It only detects a checkpoint that is slow to write.": "checkpoint_timeout",
    EXACT_RESUME: "disable_preemption_reproducibility",
}


def only_evaluates(root: Section) -> bool:
    """Returns whether the config scores its `model_init`, and trains nothing."""
    return bool(root.get("only_eval", bool, False))


def read_trainer(root: Section, method: Method) -> None:
    """Translates the keys of the training loop."""
    root.inert_by_table(_INERT_KEYS)
    root.copy("seed", "seed", int, 0)
    root.copy("batch_size", "train.batch_size", int)
    root.copy("batch_size_eval", "eval.batch_size", int | None)
    parts = method.read(root, "grad_accum_steps", "train.microbatches", int | None, 1)
    root.put("train.microbatches", parts or 1, "grad_accum_steps")
    for name, target in (
        ("log_training_steps", "log.every"),
        ("log_eval_steps", "eval.every"),
        ("checkpoint_steps", "checkpoint.every"),
        ("keep_checkpoint_steps", "checkpoint.keep_every"),
    ):
        root.put(target, root.map(name, target, int | None) or None, name)
    _read_length(root, method)


def _read_length(root: Section, method: Method) -> None:
    if method.has_gaussian_process:
        root.require("only_eval", False, feature="way to score this head without training it")
    elif root.map("only_eval", "train.steps, schedule", bool, False):
        root.put("train.steps", 1, "only_eval")
        root.inert("With only_eval, nothing is trained.", "num_epochs", "total_steps")
        return
    epochs = root.map("num_epochs", "train.epochs", float | None)
    steps = root.map("total_steps", "train.steps", int | None)
    root.put("train.epochs", epochs or None, "num_epochs")
    root.put("train.steps", steps or None, "total_steps")
    if not epochs and steps is None and root.stated("total_steps"):
        root.put("train.steps", _STEPS_OF_A_SWEEP, "total_steps")
        root.changed(
            "total_steps",
            f"It is left blank for a sweep. Seedbed takes {_STEPS_OF_A_SWEEP:,}, as upstream's "
            "sweeps do for CIFAR.",
        )
