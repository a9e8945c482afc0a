"""The training loop. Every host runs it, and all take the same turns."""

import logging
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from seedbed.config import Clock
from seedbed.errors import RunInterruptedError
from seedbed.experiment.folder import RunFolder
from seedbed.experiment.profiling import tracing
from seedbed.experiment.recovery import BatchNumbers, DivergedError, Divergence, Recovery
from seedbed.training.job import Job
from seedbed.training.resume import Start, newest_on_all_hosts
from seedbed.training.run_logger import LeadRunLogger, RunLogger
from seedbed.training.stepper import Stepper
from seedbed.training.streams import tolerant_streams

logger = logging.getLogger(__name__)

_SOON_AFTER_A_CHECKPOINT = 10
_POINTS_IN_A_CURVE, _LONGEST_LOG_INTERVAL = 100, 50


class StepReport(NamedTuple):
    step: int
    last_step: int
    """Where this invocation ends."""
    batch_size: int
    loss: float


OnStep = Callable[[StepReport], None]


class HostSignals(NamedTuple):
    signal: str | None = None
    save: bool = False
    stop: str | None = None


class Trainer:
    """The lead host holds the folder's lock. `signals` gains the name of each one received."""

    def __init__(self, job: Job, folder: RunFolder, start: Start, signals: list[str]) -> None:
        self._job, self._folder, self._signals = job, folder, signals
        self._experiment, self._clock, self._hosts = job.experiment, job.clock, job.layout.hosts
        self._run_logger = LeadRunLogger(job, folder) if self._hosts.is_lead else RunLogger()
        self._recoveries = start.recoveries
        self._log_interval = job.experiment.log.every or _default_log_interval(job.clock)
        self._stepper = Stepper(job, start.checkpoint, self._recoveries)

    @property
    def step(self) -> int:
        return self._stepper.progress.step

    def run(self, stop_at: int | None, on_step: OnStep | None) -> None:
        last = min(stop_at or self._clock.total_steps, self._clock.total_steps)
        with (
            tolerant_streams(),
            self._hosts.leaving_together(),
            self._run_logger.recording(self._stepper.progress),
        ):
            while True:
                try:
                    with self._stepper.feeding(last):
                        return self._train(last, on_step)
                except DivergedError as error:
                    divergence = error.divergence
                self._recover(divergence)

    def _train(self, last: int, on_step: OnStep | None) -> None:
        stops_early = last < self._clock.total_steps
        scored = self._hosts.from_lead(self._run_logger.scored_already())
        if self.step and not (stops_early and self.step >= last):
            self._evaluate(done=scored)
        news = self._sync_hosts()
        while self.step < last and not (news.signal or news.stop):
            self._advance(last, on_step)
            news = self._sync_hosts()
            if logs := self._is_time_to_log(self.step):
                self._run_logger.log(self._stepper.log_row())
            if self.step == last or self._experiment.checkpoint.is_due(self.step, self._clock):
                self._save()
            # After the save, so that a failed evaluation loses no training.
            skips = stops_early if self.step == last else news.signal
            if (not skips and self._evaluate()) or logs:
                news = self._sync_hosts()
            if news.save:
                self._save()

        self._save()
        self._run_logger.finish_saving()
        if news.stop and self.step < self._clock.total_steps:
            logger.info("Stopping at step %d: %s.", self.step, news.stop)
        elif news.signal and self.step < last:
            state = f"saved at step {self.step}" if self.step else "stopped before the first step"
            raise RunInterruptedError(f"{news.signal}: {state}. The same command resumes.")

    def _advance(self, last: int, on_step: OnStep | None) -> None:
        """One dispatch, which ends at the first step that the host must act on."""
        first = end = self.step + 1
        while end < min(last, self.step + self._job.step.capacity) and not self._is_eventful(end):
            end += 1
        with tracing(self._experiment.profile, first, self._hosts.index, self._folder.path):
            losses = self._stepper.advance(end - self.step)
        for step, loss in enumerate(losses, first):
            if on_step:
                on_step(StepReport(step, last, self._experiment.train.batch_size, loss))

    def _sync_hosts(self) -> HostSignals:
        """Pools what only one host can know, so that all act alike."""
        unreadable, self._stepper.unshared_unreadable = self._stepper.unshared_unreadable, {}
        own = {"signal": next(iter(self._signals), None), "unreadable": list(unreadable.items())}
        own = {name: value for name, value in (own | self._run_logger.requests()).items() if value}
        pooled: dict[str, Any] = {}
        for message in filter(None, self._hosts.share(own or None)):
            unreadable |= dict(message.pop("unreadable", ()))
            pooled |= message
        if unreadable:
            self._stepper.progress.unreadable.add(unreadable)
        return HostSignals(**pooled)

    def _evaluate(self, done: Collection[str] = ()) -> bool:
        due = [e for e in self._job.evaluators if self._is_due(e.every, self.step)]
        for evaluator in (each for each in due if each.name not in done):
            self._run_logger.score(evaluator(self._stepper.state.averaged()))
        return bool(due)

    def _save(self) -> None:
        progress = self._stepper.progress
        if progress.saved_step != self.step:
            self._run_logger.finish_saving()  # One copy of the state in memory is enough.
            self._run_logger.save(self._stepper.checkpoint())
            progress.saved_step = self.step

    def _recover(self, divergence: Divergence) -> None:
        self._run_logger.finish_saving()
        tried, allowed = len(self._recoveries), self._experiment.recovery.max_retries
        if tried >= allowed:
            retries = f"after {tried} roll-backs" if tried else "(recovery.max_retries is 0)"
            raise DivergedError(
                divergence,
                f"The run stops {retries}; its checkpoints are kept. Look at those examples, or "
                "try a lower schedule.learning_rate, a longer schedule.warmup or clipping.",
            )
        # Failing again so soon, on other batches, points to the checkpoint's weights.
        before = self._recoveries[-1].back_to if self._recoveries else None
        suspect = (
            before if before and divergence.step - before <= _SOON_AFTER_A_CHECKPOINT else None
        )
        checkpoint = newest_on_all_hosts(self._folder, self._hosts, suspect)
        back_to = checkpoint.step if checkpoint else 0
        numbers = BatchNumbers(range(0), self._recoveries)
        skipped = numbers.of(divergence.step - 1) + 1 - numbers.of(back_to)
        self._recoveries = [*self._recoveries, Recovery(back_to, skipped, vars(divergence))]
        self._run_logger.store_recoveries(self._recoveries)
        plan = f"Going back to step {back_to}, and skipping the {skipped} batches since"
        logger.warning("%s\n%s (retry %d of %d).", divergence, plan, tried + 1, allowed)
        del self._stepper  # The devices may not hold two states.
        self._stepper = Stepper(self._job, checkpoint, self._recoveries)
        self._run_logger.follow(self._stepper.progress)

    def _is_eventful(self, step: int) -> bool:
        return (
            self._is_time_to_log(step)
            or self._experiment.checkpoint.is_due(step, self._clock)
            or any(self._is_due(each.every, step) for each in self._job.evaluators)
            or not {step, step + 1}.isdisjoint(self._experiment.profile.steps)
        )

    def _is_time_to_log(self, step: int) -> bool:
        return step == 1 or self._is_due(self._log_interval, step)

    def _is_due(self, interval: int | str | None, step: int) -> bool:
        return step == self._clock.total_steps or self._clock.is_due(interval, step)


def _default_log_interval(clock: Clock) -> int:
    """It follows the run's whole length, so that stopping and resuming log the same steps."""
    return min(max(clock.total_steps // _POINTS_IN_A_CURVE, 1), _LONGEST_LOG_INTERVAL)
