"""Compares and sorts runs, from their logs and configs alone."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from seedbed.checkpoints import CheckpointConfig
from seedbed.config.base import Tree
from seedbed.errors import InputError, some_of
from seedbed.experiment.best import Best, best_step
from seedbed.experiment.comparison import Comparison, compare_checkpoints
from seedbed.experiment.config import Experiment
from seedbed.experiment.folder import RunFolder, Step
from seedbed.experiment.history import read_rows
from seedbed.experiment.trial import TrialNote
from seedbed.scores import HEADLINES, Scores

logger = logging.getLogger(__name__)

_NOT_SCORES = ("step", "time", "examples", "unreadable", "total", "overlap", "content")
_SIGNS = {"highest": -1, "lowest": 1}


class RunLog(NamedTuple):
    """Everything that can be read from a run folder without opening a checkpoint."""

    name: str
    config: Experiment
    status: dict[str, Any]
    rows: list[Scores]
    saved: list[int]
    """The steps that have a checkpoint."""
    checkpoint: int | None = None
    """The step that all scores and results come from. None stands for the latest in the log."""
    missing: str | None = None
    """Why the run lacks the requested step, if it does. It then shows no scores."""
    trial: TrialNote | None = None
    """What sets the run apart in its sweep, if it is in one."""

    @classmethod
    def read(cls, path: str) -> "RunLog":
        """Reads the config, status and log of the run folder at `path`."""
        folder = RunFolder(path)
        config, rows = folder.read_config(), list(read_rows(folder.metrics_file))
        status, saved = folder.read_status(), folder.checkpoints.steps()
        return cls(path, config, status, rows, saved, trial=TrialNote.read(folder.path))

    def at(self, step: Step) -> "RunLog":
        """Returns the run as it was at one checkpoint, or with `missing` set if it has none."""
        if step == "last":
            return self._replace(checkpoint=max(self.saved, default=None))
        if step != "best":
            if step in self.saved or any(row["step"] == step for row in self._evaluations):
                return self._replace(checkpoint=step)
            held = some_of(list(map(str, self.saved)), 20) or "none"
            return self._replace(missing=f"{self.name}: has no step {step}. It holds: {held}.")
        try:
            best = best_step(self.name, self.config, self.rows, self.saved)
        except InputError as error:
            return self._replace(missing=str(error))
        return self._replace(checkpoint=best)

    @property
    def state(self) -> str:
        """The state in the run's status file, such as `finished`."""
        return str(self.status.get("state", "unknown"))

    @property
    def step(self) -> int:
        """The step that the run has reached, by its status or its log, whichever is later."""
        steps = [self.status.get("step"), *(row["step"] for row in self.rows[-1:])]
        return max((step for step in steps if isinstance(step, int)), default=0)

    @property
    def shown_step(self) -> int:
        """The step of the checkpoint, or else the step that the run has reached."""
        return self.step if self.checkpoint is None else self.checkpoint

    @property
    def main_set(self) -> str | None:
        """The evaluation set that `checkpoint.best` follows, or would follow if it were set."""
        return Best(self.config).set_name if self.config.eval_sets() else None

    @property
    def _evaluations(self) -> Iterator[Scores]:
        return (row for row in self.rows if row["split"] != "train")

    def latest(self, split: str | None) -> Scores:
        """Returns a set's evaluation of the checkpoint, or the last training row before it."""
        if self.missing:
            return {}
        rows = (row for row in reversed(self.rows) if row["split"] == split)
        if self.checkpoint is None:
            return next(rows, {})
        row = next((row for row in rows if row["step"] <= self.checkpoint), {})
        return row if split == "train" or row.get("step") == self.checkpoint else {}

    def comparison(self) -> Comparison | None:
        """Compares the checkpoint that is shown with the run's other saved checkpoints."""
        step = self.checkpoint or self.latest(self.main_set).get("step")
        return compare_checkpoints(self.config, self.rows, self.saved, step) if step else None

    def is_test_score(self, metric: str) -> bool:
        """Whether a name of `scores` stands for a score of the test split."""
        sets = self.config.eval_sets()
        named = metric.partition("/")[0]
        name = named if named in (*sets, "train") else self.main_set
        return name in sets and sets[name].split == "test"

    def scores(self) -> Scores:
        """Returns the main set's scores by their names, and the other sets' as SET/NAME."""
        main = self.main_set
        scores = numbers_in(self.latest(main))
        for name in self.config.eval_sets():
            if name != main:
                for score, value in numbers_in(self.latest(name)).items():
                    scores[f"{name}/{score}"] = value
        trained = numbers_in(self.latest("train"))
        if "loss" in trained:
            scores["train/loss"] = trained["loss"]
        return scores


def numbers_in(row: Scores) -> Scores:
    """Returns the scores in a row of the log, the usual ones first. None means not finite."""
    names = dict.fromkeys([*(name for name in HEADLINES if name in row), *row])
    numbers = (name for name in names if isinstance(row[name], int | float | None))
    return {name: row[name] for name in numbers if name not in _NOT_SCORES}


def rows_of(logs: Sequence[RunLog]) -> list[Scores]:
    """Returns the row that `--json` prints for each run."""
    pairs = zip(logs, differing_settings(logs), strict=True)
    return [_row(log) | {"settings": settings} for log, settings in pairs]


def differing_settings(logs: Sequence[RunLog]) -> list[Tree]:
    """Returns each run's value of every setting on which the runs disagree."""
    flat = [dict(leaves(log.config.to_tree())) for log in logs]
    keys = dict.fromkeys(key for each in flat for key in each)
    differing = [key for key in keys if any(each.get(key) != flat[0].get(key) for each in flat)]
    return [{key: each.get(key) for key in differing} for each in flat]


def best_first(logs: Sequence[RunLog], sort: str) -> list[RunLog]:
    """Sorts by the score `sort`, which may end in :highest or :lowest. Ties keep their order."""
    found = ranks(logs, sort)
    return [logs[index] for index in sorted(range(len(logs)), key=found.__getitem__)]


def ranks(logs: Sequence[RunLog], sort: str) -> list[float]:
    """Returns each run's score with the sign that makes the lowest the best, or else infinity."""
    metric, stated = split_direction(sort)
    on_test = [log.name for log in logs if log.is_test_score(metric)]
    if on_test and len(on_test) == len(logs):
        raise InputError(
            f"--sort: {metric} is a score of the test split, which must not choose between runs. "
            "Sort by a validation score; data.holdout=0.1 gives a run a validation split."
        )
    if on_test:
        logger.warning(
            "These runs come last, since their %s is of the test split: %s.",
            metric,
            some_of(on_test),
        )
    scores = [None if log.is_test_score(metric) else score_of(log, metric) for log in logs]
    if all(score is None for score in scores):
        whole_logs = (log._replace(checkpoint=None, missing=None) for log in logs)
        known = list(dict.fromkeys(name for log in whole_logs for name in log.scores()))
        is_evaluated = any(name != "train/loss" for name in known)
        if is_evaluated and metric.removeprefix(f"{logs[0].main_set}/") not in known:
            raise InputError(f"--sort: no run has {metric}. Choose from: {some_of(known, 40)}.")
        return [math.inf] * len(logs)
    scored = [log.config for log, score in zip(logs, scores, strict=True) if score is not None]
    sign = _SIGNS[stated or direction_of(scored, metric)]
    return [math.inf if score is None else sign * score for score in scores]


def split_direction(sort: str) -> tuple[str, str | None]:
    """Splits `NAME:highest` or `NAME:lowest` in two. A plain name has no direction."""
    metric, _, direction = sort.rpartition(":")
    return (metric, direction) if direction in _SIGNS else (sort, None)


def score_of(log: RunLog, metric: str) -> float | None:
    """Returns one of the run's scores, or None if it is missing or not finite."""
    score = log.scores().get(metric.removeprefix(f"{log.main_set}/"))
    return score if score is not None and math.isfinite(score) else None


def direction_of(configs: Sequence[Experiment], metric: str) -> str:
    """Returns whether the highest or the lowest value of a score is the best."""
    if metric == "train/loss":
        return "lowest"
    name = metric.rpartition("/")[2]
    for config in configs:
        # A run that follows this very score keeps its config, since that may have `best_is`.
        if (config.checkpoint.best or "").rpartition("/")[2] != name:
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
        "step": log.shown_step,
        "total_steps": log.status.get("total_steps"),
        "split": evaluation.get("split"),
        "eval_step": evaluation.get("step"),
        "examples": evaluation.get("examples"),
    }
    about |= {name: evaluation[name] for name in ("total", "overlap", "note") if name in evaluation}
    if comparison := log.comparison():
        about |= {"better_step": comparison.better_step, "comparison": comparison.message}
    return about | {name: x for name, x in log.scores().items() if name not in about}


def leaves(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields every value of a nested config with its dotted key."""
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
