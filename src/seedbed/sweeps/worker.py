"""Trains the trials that no other worker has, one after another in this process.

A trial is claimed by taking its run's own lock, which a killed worker's death frees.
"""

import contextlib
import gc
import logging
import time
from collections.abc import Sequence

from seedbed.errors import RunInterruptedError, explained
from seedbed.experiment.folder import RunFolder, RunInUseError
from seedbed.experiment.recovery import DivergedError
from seedbed.experiment.trial import TrialNote
from seedbed.storage import Location
from seedbed.sweeps.axes import as_overrides, value_of
from seedbed.sweeps.batches import KeptBatches
from seedbed.sweeps.template import Template
from seedbed.sweeps.trials import Outcomes, Plan, Trial
from seedbed.training.job import Job
from seedbed.training.loop import OnStep, Trainer
from seedbed.training.resume import find_start
from seedbed.training.signals import stop_requests

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.5


class Worker:
    """One of the processes that share a sweep."""

    def __init__(
        self, template: Template, plan: Plan, folder: Location, outcomes: Outcomes, sort: str
    ) -> None:
        self._template, self._plan, self._folder = template, plan, folder
        self._outcomes, self._sort = outcomes, sort
        self._job: Job | None = None
        self._batches = KeptBatches()

    def run(self, on_step: OnStep | None, waits_for_the_last: bool) -> None:
        """Returns when every trial has ended.

        Without `waits_for_the_last`, it returns once every setting is decided and no trial is free.
        """
        is_waiting = False
        with stop_requests() as signals:
            while not signals:
                if self._train_the_next(signals, on_step):
                    is_waiting = False
                    continue
                settings = list(self._plan.settings())
                is_decided = len(settings) == len(self._plan)
                if is_decided and (self._have_ended(settings) or not waits_for_the_last):
                    return
                if not is_waiting:
                    logger.info("Waiting for the trials that other workers have.")
                is_waiting = True
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        raise RunInterruptedError(f"{signals[0]}: stopped. The same command resumes.")

    def _have_ended(self, settings: list[Sequence[Trial]]) -> bool:
        """Also checks that no trial has ended just now, which may have brought in new ones."""
        have_ended = all(self._outcomes.of(trial) for trials in settings for trial in trials)
        return have_ended and settings == list(self._plan.settings())

    def _train_the_next(self, signals: list[str], on_step: OnStep | None) -> bool:
        """Trains the first trial that is free, and returns whether there was one."""
        for number, trials in enumerate(self._plan.settings(), 1):
            for trial in trials:
                if self._outcomes.of(trial):
                    continue
                folder = RunFolder(self._folder / trial.name)
                with contextlib.suppress(RunInUseError), folder.locked():
                    if not self._outcomes.of(trial):  # Its worker may just have let go.
                        self._attempt(number, trial, folder, signals, on_step)
                    return True
        return False

    def _attempt(
        self,
        number: int,
        trial: Trial,
        folder: RunFolder,
        signals: list[str],
        on_step: OnStep | None,
    ) -> None:
        """Trains a trial. A failure that its own settings may have caused ends only this one."""
        values = " ".join(as_overrides({**trial.setting, **trial.repeat}))
        logger.info("Trial %s (setting %d of %d): %s", trial.name, number, len(self._plan), values)
        settings = {key: value_of(text) for key, text in trial.setting.items()}
        note = TrialNote(settings=settings, overrides=dict(trial.setting), sort=self._sort)
        note.write(folder.path)
        try:
            self._train(trial, folder, signals, on_step)
        except DivergedError as error:
            logger.warning("%s has diverged, and the sweep goes on. %s", trial.name, error)
        except Exception as error:
            known = explained(error)
            if known is None or isinstance(error, RunInterruptedError | OSError):
                raise
            logger.warning("%s has failed, and the sweep goes on. %s", trial.name, known)
            self._outcomes.note(trial, "failed")
        if not self._outcomes.of(trial):  # A callback of the user's has stopped it.
            self._outcomes.note(trial, "stopped")
        gc.collect()  # The devices may not have room for the next state beside this one.

    def _train(
        self, trial: Trial, folder: RunFolder, signals: list[str], on_step: OnStep | None
    ) -> None:
        previous = self._job
        self._job = job = self._template.job({**trial.setting, **trial.repeat}, folder, previous)
        if not previous or previous.train_step is not job.train_step:
            job.announce()
        del previous
        job.callbacks += self._plan.callbacks(trial)
        start = find_start(job, folder, None, accept_changes=False, rescale=False)
        self._batches.offer_to(job)
        Trainer(job, folder, start, signals).run(None, on_step)
