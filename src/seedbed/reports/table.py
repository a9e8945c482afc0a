"""Runs side by side, from their logs and configs alone."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from seedbed.checkpoints import CheckpointConfig
from seedbed.config.base import Tree
from seedbed.errors import InputError, some_of
from seedbed.scores import Scores
from seedbed.training.best import Best
from seedbed.training.experiment import Experiment
from seedbed.training.folder import RunFolder
from seedbed.training.history import read_rows

_HEADLINES = (
    *("top1", "top5", "micro_ap", "macro_ap", "ap", "ap50", "mask_ap", "mask_ap50"),
    *("auc", "log_loss", "bits_per_token", "loss"),
)
_NOT_SCORES = ("step", "time", "examples", "unreadable")
_SIGNS = {"highest": -1, "lowest": 1}


class RunLog(NamedTuple):
    """What a run folder says without its checkpoints."""

    name: str
    config: Experiment
    status: dict[str, Any]
    rows: list[Scores]

    @classmethod
    def read(cls, path: str) -> "RunLog":
        folder = RunFolder(path)
        config = folder.read_config()
        return cls(path, config, folder.read_status(), list(read_rows(folder.metrics_file)))

    @property
    def state(self) -> str:
        return str(self.status.get("state", "unknown"))

    @property
    def step(self) -> int:
        """The status is written only at checkpoints, and the log only now and then."""
        steps = [self.status.get("step"), *(row["step"] for row in self.rows[-1:])]
        return max((step for step in steps if isinstance(step, int)), default=0)

    @property
    def main_set(self) -> str | None:
        """The one that `checkpoint.best` follows, or would."""
        return Best(self.config).set_name if self.config.eval_sets() else None

    def latest(self, split: str | None) -> Scores:
        return next((row for row in reversed(self.rows) if row["split"] == split), {})

    def scores(self) -> Scores:
        """The latest: the main set's by their names, and the other sets' as SET/NAME."""
        scores = numbers_in(self.latest(main := self.main_set))
        for name in self.config.eval_sets():
            if name != main:
                scores |= {f"{name}/{k}": x for k, x in numbers_in(self.latest(name)).items()}
        trained = numbers_in(self.latest("train"))
        return scores | ({"train/loss": trained["loss"]} if "loss" in trained else {})


def numbers_in(row: Scores) -> Scores:
    """The scores in a line of the log, the usual ones first. None was not finite."""
    names = dict.fromkeys([*(name for name in _HEADLINES if name in row), *row])
    numbers = (name for name in names if isinstance(row[name], int | float | None))
    return {name: row[name] for name in numbers if name not in _NOT_SCORES}


def rows_of(logs: Sequence[RunLog]) -> list[Scores]:
    pairs = zip(logs, differing_settings(logs), strict=True)
    return [_row(log) | {"settings": settings} for log, settings in pairs]


def differing_settings(logs: Sequence[RunLog]) -> list[Tree]:
    """For each run, its value of every key on which the runs disagree."""
    flat = [dict(_leaves(log.config.to_tree())) for log in logs]
    keys = dict.fromkeys(key for each in flat for key in each)
    differing = [key for key in keys if any(each.get(key) != flat[0].get(key) for each in flat)]
    return [{key: each.get(key) for key in differing} for each in flat]


def best_first(logs: Sequence[RunLog], sort: str) -> list[RunLog]:
    """`sort` is a score's name, and may end in :highest or :lowest. Ties keep their order."""
    metric, stated = split_direction(sort)
    scores = [score_of(log, metric) for log in logs]
    if all(score is None for score in scores):
        known = list(dict.fromkeys(name for log in logs for name in log.scores()))
        if known and metric not in known:
            raise InputError(f"--sort: no run has {metric}. Choose from: {some_of(known, 40)}.")
        return list(logs)
    scored = [log for log, score in zip(logs, scores, strict=True) if score is not None]
    sign = _SIGNS[stated or _direction(scored, metric)]
    ranks = [math.inf if score is None else sign * score for score in scores]
    return [logs[index] for index in sorted(range(len(logs)), key=ranks.__getitem__)]


def split_direction(sort: str) -> tuple[str, str | None]:
    metric, _, direction = sort.rpartition(":")
    return (metric, direction) if direction in _SIGNS else (sort, None)


def score_of(log: RunLog, metric: str) -> float | None:
    score = log.scores().get(metric.removeprefix(f"{log.main_set}/"))
    return score if score is not None and math.isfinite(score) else None


def _direction(logs: Sequence[RunLog], metric: str) -> str:
    if metric == "train/loss":
        return "lowest"
    name = metric.rpartition("/")[2]
    for config in (log.config for log in logs):
        if (config.checkpoint.best or "").rpartition("/")[2] != name:  # Or `best_is` tells.
            config = config.replace(checkpoint=CheckpointConfig(best=name))
        if direction := Best(config).direction:
            return direction
    raise InputError(
        f"--sort: which way {metric} gets better is not known. "
        f"Write {metric}:highest or {metric}:lowest."
    )


def _row(log: RunLog) -> Scores:
    evaluation = log.latest(log.main_set)
    about = {
        "run": log.name,
        "state": log.state,
        "step": log.step,
        "total_steps": log.status.get("total_steps"),
        "split": evaluation.get("split"),
        "eval_step": evaluation.get("step"),
        "examples": evaluation.get("examples"),
    }
    about |= {"note": evaluation["note"]} if "note" in evaluation else {}
    return about | {name: x for name, x in log.scores().items() if name not in about}


def _leaves(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
