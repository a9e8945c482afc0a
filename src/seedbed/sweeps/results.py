"""Collects the logs of a sweep's trials into one group for each setting."""

import collections
import logging
from collections.abc import Sequence

from seedbed.reports.groups import Group
from seedbed.reports.table import RunLog
from seedbed.storage import Location
from seedbed.sweeps.axes import value_of
from seedbed.sweeps.objective import Objective
from seedbed.sweeps.trials import Outcomes, Plan

logger = logging.getLogger(__name__)


def groups_of(
    plan: Plan, folder: Location, outcomes: Outcomes, objective: Objective
) -> list[Group]:
    """Returns the settings in the order of their folders' names, as `report` reads them."""
    groups = []
    by_name = (sorted(trials, key=lambda trial: trial.name) for trials in plan.settings())
    for trials in sorted(by_name, key=lambda trials: trials[0].name):
        logs, without_a_log = [], []
        for trial in trials:
            if (folder / trial.name / "config.yaml").is_file():
                logs.append(RunLog.read(str(folder / trial.name)))
            elif not outcomes.of(trial):
                without_a_log.append("pending")
            if outcomes.of(trial) == "failed":
                without_a_log.append("failed")
        settings = {key: value_of(text) for key, text in trials[0].setting.items()}
        groups.append(Group(settings, logs, without_a_log))
    _warn_of_different_examples([log for each in groups for log in each.logs], objective.set_name)
    return groups


def _warn_of_different_examples(logs: Sequence[RunLog], set_name: str) -> None:
    """A swept key may change the examples, as a language model's length changes its windows."""
    contents = collections.defaultdict(set)
    for log in logs:
        if content := log.latest(set_name).get("content"):
            contents[log.config.data.fold].add(content)
    if any(len(each) > 1 for each in contents.values()):
        logger.warning(
            "The swept values change the examples of %s, so not all scores are comparable.",
            set_name,
        )
