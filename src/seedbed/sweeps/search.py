"""Searches ranges with Optuna's TPE sampler, and stops poor trials by its median rule.

No study is stored. Setting N is a function of N and of the logs of the settings that are at least
`parallel` before it, so neither a kill nor the number of workers can change a search.
"""

import contextlib
import itertools
import logging
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from seedbed.callbacks import Callback, LiveRun
from seedbed.experiment.history import METRICS, read_rows
from seedbed.experiment.trial import PRUNED, TrialNote
from seedbed.plurals import counted
from seedbed.reports.table import RunLog
from seedbed.scores import Scores
from seedbed.seeding import stable_hash
from seedbed.storage import Location
from seedbed.sweeps.axes import Arguments, Axis, Range
from seedbed.sweeps.objective import Objective
from seedbed.sweeps.trials import Outcomes, Trial, combinations, name_of

logger = logging.getLogger(__name__)

_USABLE = ("finished", "stopped")
_RANDOM_SETTINGS = 5
"""The sampler draws at random until it has this many results."""
_FINISHED_BEFORE_PRUNING = 3
_SAFE_PERCENT = 30
"""No trial is stopped before this much of its length, since high learning rates start badly."""
_VALUES_IN_A_RANGE = 900
"""Rounding leaves a range of real numbers with at least this many."""


class Search:
    """A plan of `count` different settings, each chosen from the results of earlier ones."""

    def __init__(
        self,
        arguments: Arguments,
        count: int,
        parallel: int,
        stops_early: bool,
        objective: Objective,
        folder: Location,
        outcomes: Outcomes,
    ) -> None:
        self._axes = dict(sorted(arguments.axes.items()))
        self._distributions = {key: _distribution(axis) for key, axis in self._axes.items()}
        self._repeats = combinations(arguments.repeats)
        self._count = min(count, math.prod(map(_size, self._axes.values())))
        if self._count < count:
            logger.info("The values make only %s.", counted(self._count, "different setting"))
        self._parallel, self._stops_early = parallel, stops_early
        self._objective, self._folder, self._outcomes = objective, folder, outcomes
        self._chosen: list[dict[str, str]] = []
        self._results: list[FrozenTrial] = []

    def settings(self) -> Iterator[Sequence[Trial]]:
        for number in range(self._count):
            if number == len(self._chosen):
                if not self._has_results(self._known_to(number)):
                    return
                self._chosen.append(self._stored(number) or self._draw(number))
            yield self._trials(number)

    def callbacks(self, trial: Trial) -> list[Callback]:
        if not self._stops_early or trial.repeat != self._repeats[0]:
            return []
        study = self._study(self._chosen.index(dict(trial.setting)))
        return [_Pruner(study, self._objective)]

    def __len__(self) -> int:
        return self._count

    def _known_to(self, number: int) -> int:
        """Returns the number of settings whose results this one depends on."""
        return max(number - self._parallel + 1, 0)

    def _name(self, number: int, repeat: Mapping[str, str]) -> str:
        return f"{number:03}_{name_of({}, repeat)}"

    def _trials(self, number: int) -> list[Trial]:
        """Returns a setting's first run, and its repeats too once that has run to its end."""
        trials = [Trial(self._name(number, x), self._chosen[number], x) for x in self._repeats]
        is_worth_repeating = not self._stops_early or self._outcomes.of(trials[0]) in _USABLE
        return trials if is_worth_repeating else trials[:1]

    def _stored(self, number: int) -> dict[str, str] | None:
        """Returns a setting that has been begun, which another Optuna might not draw again."""
        note = TrialNote.read(self._folder / self._name(number, self._repeats[0]))
        return note.overrides if note else None

    def _draw(self, number: int) -> dict[str, str]:
        """Asks the sampler for a setting, and draws at random while that has been tried."""
        for attempt in itertools.count():
            seed = stable_hash("search", number, attempt) % 2**32
            if attempt:
                study = self._study(0, optuna.samplers.RandomSampler(seed))
            else:
                sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_SETTINGS, seed=seed)
                study = self._study(number, sampler)
            drawn = study.ask(self._distributions).params
            setting = {
                key: axis.text(drawn[key]) if isinstance(axis, Range) else drawn[key]
                for key, axis in self._axes.items()
            }
            if setting not in self._chosen:
                break
        return setting

    def _study(self, number: int, sampler: Any = None) -> optuna.Study:
        """Returns a study that holds the results which this setting may depend on."""
        with _quiet_optuna():
            study = optuna.create_study(
                direction="maximize" if self._objective.direction == "highest" else "minimize",
                sampler=sampler or optuna.samplers.RandomSampler(0),
                pruner=optuna.pruners.MedianPruner(
                    n_warmup_steps=_SAFE_PERCENT,
                    n_min_trials=_FINISHED_BEFORE_PRUNING,
                    n_startup_trials=_FINISHED_BEFORE_PRUNING,
                ),
            )
        study.add_trials(self._results[: self._known_to(number)])
        return study

    def _has_results(self, count: int) -> bool:
        """Reads the results of the first `count` settings, and returns whether all have ended."""
        while (number := len(self._results)) < count:
            trials = self._trials(number)
            outcomes = [self._outcomes.of(trial) for trial in trials]
            # Another worker may just have finished the first run, which brings in its repeats.
            if None in outcomes or trials != self._trials(number):
                return False
            self._results.append(self._result(trials, outcomes))
        return True

    def _result(self, trials: Sequence[Trial], outcomes: Sequence[str | None]) -> FrozenTrial:
        """Describes a setting to Optuna, which ranks a pruned trial without a curve the lowest."""
        curve: dict[int, float] = {}
        mean = None
        if set(outcomes) <= {*_USABLE, "pruned"}:
            logs = [RunLog.read(str(self._folder / trial.name)) for trial in trials]
            scores = [x for log in logs if (x := self._objective.score_in(log)) is not None]
            if len(scores) == len(logs):
                curve = self._objective.curve(logs[0].rows, logs[0].config.clock().total_steps)
                mean = None if "pruned" in outcomes else statistics.fmean(scores)
        return optuna.trial.create_trial(
            state=TrialState.PRUNED if mean is None else TrialState.COMPLETE,
            value=mean,
            params={key: _parameter(self._axes[key], x) for key, x in trials[0].setting.items()},
            distributions=self._distributions,
            intermediate_values=curve,
        )


class _Pruner(Callback):
    """Stops a trial that is behind. It judges by the log, so a resumed run stops where it would."""

    def __init__(self, study: optuna.Study, objective: Objective) -> None:
        self._study, self._objective = study, objective

    def on_start(self, run: LiveRun) -> None:
        self._rows = [row for row in read_rows(run.path / METRICS) if row["step"] <= run.step]
        self._stop_if_behind(run)

    def on_evaluation(self, run: LiveRun, scores: Scores) -> None:
        # A roll-back repeats steps.
        self._rows = [row for row in self._rows if row["step"] <= run.step] + [scores]
        self._stop_if_behind(run)

    def _stop_if_behind(self, run: LiveRun) -> None:
        total = run.config.clock().total_steps
        curve = self._objective.curve(self._rows, total)
        so_far = optuna.trial.create_trial(state=TrialState.RUNNING, intermediate_values=curve)
        if run.step < total and self._study.pruner.prune(self._study, so_far):
            run.stop(PRUNED)


def _distribution(axis: Axis) -> BaseDistribution:
    if not isinstance(axis, Range):
        return CategoricalDistribution(axis)
    if axis.is_whole:
        return IntDistribution(int(axis.low), int(axis.high), log=axis.is_log)
    return FloatDistribution(axis.low, axis.high, log=axis.is_log)


def _parameter(axis: Axis, text: str) -> str | float:
    if not isinstance(axis, Range):
        return text
    return int(text) if axis.is_whole else float(text)


def _size(axis: Axis) -> int:
    if not isinstance(axis, Range):
        return len(axis)
    return int(axis.high - axis.low) + 1 if axis.is_whole else _VALUES_IN_A_RANGE


@contextlib.contextmanager
def _quiet_optuna() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
