"""Refuses the overrides that a command would accept and then ignore."""

from collections.abc import Sequence

from seedbed.config.overrides import is_overridden, key_of
from seedbed.errors import ConfigError
from seedbed.task import TaskConfig

_NUMERICS = ("eval.precision", "train.precision", "train.matmul_precision", "train.deterministic")
_READ_BY = {
    "predict": ("task", "seed", "mesh", "data.workers", "eval.batch_size", *_NUMERICS),
    "sample": ("task", "mesh", *_NUMERICS),
    "export": ("task", "seed"),
    "debug": (
        *("task", "seed", "mesh", "data", "init", "train", "optimizer", "schedule", "embeddings"),
        *("ema", "recovery.loss_bound", "recovery.bound_from"),
    ),
}


def refuse_unread_overrides(command: str, overrides: Sequence[str], task: TaskConfig) -> None:
    """Raises ConfigError unless the command reads every override."""
    read = [key_of(each) for each in _READ_BY[command]]
    for_scores = [key_of(f"task.{each}") for each in task.scoring_only]
    unread = [
        ".".join(key)
        for key in map(key_of, overrides)
        if not is_overridden(key, read) or is_overridden(key, for_scores)
    ]
    if command == "sample" and "seed" in unread:
        raise ConfigError("seed: is the seed of training. For other samples, use --seed.")
    if unread:
        raise ConfigError(
            f"{', '.join(unread)}: `{command}` does not read this. Leave the override out."
        )
