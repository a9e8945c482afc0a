"""Groups the runs that repeat one setting, and gives the mean and spread of their scores."""

import json
import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from seedbed.config.base import Tree
from seedbed.experiment.trial import REPEAT_KEYS, outcome_of
from seedbed.reports.table import (
    RunLog,
    differing_settings,
    leaves,
    ranks,
    score_of,
    split_direction,
)
from seedbed.scores import Scores
from seedbed.storage import locate

_STATES = ("failed", "diverged", "pruned", "running", "stopped", "pending", "unknown", "finished")
"""A setting has the first of these that any of its runs has."""


class Group(NamedTuple):
    """One setting, with the runs that repeat it over seeds or folds."""

    settings: Tree
    logs: Sequence[RunLog]
    without_a_log: Sequence[str] = ()
    """The state of each further run that has no log to tell it: `pending` or `failed`."""

    @property
    def state(self) -> str:
        """The state of the run that is furthest from a usable result."""
        states = {*(outcome_of(log.status) for log in self.logs), *self.without_a_log}
        return next((state for state in _STATES if state in states), "unknown")


def grouped(logs: Sequence[RunLog]) -> list[Group]:
    """Groups runs that differ only in their seed or fold. A run's copy is not a repeat of it."""
    by_setting: dict[tuple[str, int], list[RunLog]] = {}
    seen: list[tuple[str, int, int | None]] = []
    for log in logs:
        setting = _setting_of(log)
        repeat = (setting, log.config.seed, log.config.data.fold)
        by_setting.setdefault((setting, seen.count(repeat)), []).append(log)
        seen.append(repeat)
    members = list(by_setting.values())
    if is_one_sweep(logs):
        settings = [each[0].trial.settings for each in members if each[0].trial]
    else:
        differing = differing_settings([each[0] for each in members])
        settings = [{k: x for k, x in each.items() if k not in REPEAT_KEYS} for each in differing]
    return list(map(Group, settings, members))


def is_one_sweep(logs: Sequence[RunLog]) -> bool:
    """Returns whether all the runs are trials in one folder."""
    return all(log.trial for log in logs) and len({locate(log.name).parent for log in logs}) == 1


def rows_of_groups(groups: Sequence[Group], sort: str | None) -> list[Scores]:
    """Returns the row that `--json` prints for each setting, the best first if `sort` is given.

    Settings whose runs have all finished come before the others, since a mean over the seeds that
    survived, or a score from the middle of a run, cannot be compared with theirs.
    """
    logs = [log for group in groups for log in _scored(group)]
    metric = next((name for log in logs for name in log.scores()), None)
    if sort:
        metric = split_direction(sort)[0]
        rank_by_name = dict(zip((log.name for log in logs), ranks(logs, sort), strict=True))

        def place(group: Group) -> tuple[bool, bool, float]:
            known = [x for log in _scored(group) if (x := rank_by_name[log.name]) < math.inf]
            is_whole = group.state == "finished" and len(known) == len(group.logs)
            return not known, not is_whole, statistics.fmean(known or [0])

        groups = sorted(groups, key=place)
    return [_row(group, metric) for group in groups]


def _scored(group: Group) -> list[RunLog]:
    """Leaves out the runs that failed, whose earlier scores belong to no usable model."""
    return [log for log in group.logs if log.state != "failed"]


def _row(group: Group, metric: str | None) -> Scores:
    scored = _scored(group)
    values = {log.name: score_of(log, metric) for log in scored} if metric else {}
    names = dict.fromkeys(name for log in scored for name in log.scores())
    return {
        "settings": group.settings,
        "state": group.state,
        "metric": metric,
        **_spread(list(values.values())),
        "runs": [log.name for log in group.logs],
        "values": [values.get(log.name) for log in group.logs],
        "split": next((log.main_set for log in group.logs), None),
        "scores": {name: _spread([score_of(log, name) for log in scored]) for name in names},
    }


def _spread(values: Sequence[float | None]) -> dict[str, Any]:
    known = [x for x in values if x is not None]
    return {
        "mean": statistics.fmean(known) if known else None,
        "std": statistics.stdev(map(float, known)) if len(known) > 1 else None,
        "count": len(known),
    }


def _setting_of(log: RunLog) -> str:
    """Returns a text that the repeats of one setting share."""
    if log.trial:
        return json.dumps([str(locate(log.name).parent), log.trial.settings], sort_keys=True)
    tree = log.config.to_tree()
    del tree["seed"]
    if tree["data"]["fold"] is not None:  # Each fold learns these from other examples.
        tree["data"] |= {"fold": 0, "train_examples": None}
        tree["task"] |= dict.fromkeys(log.config.task.warm_start.learned)
    return json.dumps(dict(leaves(tree)), sort_keys=True)
