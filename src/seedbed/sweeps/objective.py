"""The score that a sweep selects by, which is never one of the test or the training split."""

import json
import logging
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from seedbed.config.overrides import key_of
from seedbed.errors import InputError, did_you_mean
from seedbed.experiment.best import Best
from seedbed.experiment.config import Experiment
from seedbed.reports.table import RunLog, direction_of, score_of, split_direction
from seedbed.resolve.selection import DEFAULT_HOLDOUT
from seedbed.scores import HEADLINES, Scores
from seedbed.training.job import Job

logger = logging.getLogger(__name__)


class Objective(NamedTuple):
    """One score of one validation set."""

    metric: str
    """Its name in a report: `top1`, or `SET/top1` for another set than the main one."""
    set_name: str
    direction: str

    @classmethod
    def of(cls, job: Job, sort: str | None) -> "Objective":
        """Reads `--sort`. The default is `checkpoint.best`, or else the task's usual score."""
        experiment = job.experiment
        allowed, best = _validation_sets(experiment), Best(experiment)
        default_set = best.set_name if best.set_name in allowed else allowed[0]
        metric, direction = split_direction(sort or "")
        set_name, _, name = metric.rpartition("/")
        set_name = set_name or default_set
        if set_name not in allowed:
            raise InputError(
                f"--sort: {set_name} is not a validation set, and only those may choose between "
                f"trials. Choose from: {', '.join(allowed)}."
            )
        (evaluator,) = (each for each in job.evaluators if each.name == set_name)
        names = evaluator.score_names(job.train_step.state_shapes.averaged())
        usual = (best.score_name, *(x for x in HEADLINES if x != "loss"), "loss")
        name = name or next(each for each in usual if each in names)
        if name not in names:
            raise InputError(f"--sort: there is no score {name}. {did_you_mean(name, names)}")
        metric = name if set_name == best.set_name else f"{set_name}/{name}"
        return cls(metric, set_name, direction or direction_of([experiment], metric))

    @property
    def sort(self) -> str:
        """The objective in the form of `--sort`."""
        return f"{self.metric}:{self.direction}"

    def score_in(self, log: RunLog) -> float | None:
        """Returns a run's latest score, or None if it is missing or not finite."""
        return score_of(log, self.metric)

    def curve(self, rows: Iterable[Scores], total_steps: int) -> dict[int, float]:
        """Returns the scores in a log by percent of the run, so that any lengths compare."""
        name = self.metric.rpartition("/")[2]
        curve: dict[int, float] = {}
        for row in rows:
            score = row.get(name)
            if row["split"] == self.set_name and score is not None and math.isfinite(score):
                curve.setdefault(round(100 * row["step"] / total_steps), score)
        return curve


def overrides_for_validation(experiment: Experiment, given: Sequence[str]) -> list[str]:
    """Returns the overrides that give an experiment a validation set, if it has none."""
    data = experiment.data
    added = []
    # Other frameworks' configs often validate on a data set's test split.
    validation = data.sources.get("validation")
    if validation and str(getattr(validation, "split", "")).startswith("test"):
        added.append("data.validation=null")
        if not data.test:
            added.append(f"data.test={json.dumps(validation.to_tree())}")
    elif _validation_sets(experiment):
        return []
    if added or "validation" not in data.split_names:
        if ("data", "holdout") in map(key_of, given):
            raise InputError(
                "A sweep selects on a validation split, and this data has none but its test "
                "split. Leave out data.holdout=0, or give data.validation or data.fold=0..4."
            )
        added.append(f"data.holdout={DEFAULT_HOLDOUT}")
    if experiment.eval.sets is not None and "validation" not in _validation_sets(experiment):
        added.append("eval.sets.validation={}")
    return added


def _validation_sets(experiment: Experiment) -> list[str]:
    sets = experiment.eval_sets()
    return [name for name, each in sets.items() if each.split not in ("train", "test")]
