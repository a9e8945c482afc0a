"""The training loop. Every host runs it, and all of them make the same decisions."""

import logging
import shlex
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from seedbed.config import Clock
from seedbed.devices.pending import Pending
from seedbed.errors import RunInterruptedError
from seedbed.experiment.folder import RunFolder
from seedbed.experiment.profiling import tracing
from seedbed.experiment.recovery import BatchNumbers, DivergedError, Divergence, Recovery
from seedbed.plurals import counted
from seedbed.training.job import Job
from seedbed.training.resume import Start, newest_on_all_hosts
from seedbed.training.run_logger import LeadRunLogger, RunLogger
from seedbed.training.stepper import Dispatch, Stepper
from seedbed.training.streams import tolerant_streams

logger = logging.getLogger(__name__)

_SOON_AFTER_A_CHECKPOINT = 10
_POINTS_IN_A_CURVE = 100
_LONGEST_LOG_INTERVAL = 50


class StepReport(NamedTuple):
    """What an `on_step` function is told after each step."""

    step: int
    last_step: int
    """The step at which this invocation ends."""
    batch_size: int
    loss: float


OnStep = Callable[[StepReport], None]


class HostSignals(NamedTuple):
    """The requests of all hosts, pooled so that every host acts on them at the same step."""

    signal: str | None = None
    """The name of an operating-system signal that a host has received."""
    save: bool = False
    stop: str | None = None
    """The reason to stop early, if there is one."""


class _Launched(NamedTuple):
    dispatch: Dispatch
    has_messages: Pending[Any] | None
    """Whether any host had something to share when it was launched, or None on a single host."""


class Trainer:
    """Runs the steps of a job, and logs, evaluates, saves and rolls back between them.

    The lead host must hold the folder's lock. `signals` is the list from `stop_requests`.
    """

    def __init__(self, job: Job, folder: RunFolder, start: Start, signals: list[str]) -> None:
        self._job = job
        self._folder = folder
        self._signals = signals
        self._experiment = job.experiment
        self._clock = job.clock
        self._hosts = job.layout.hosts
        self._run_logger = (LeadRunLogger if self._hosts.is_lead else RunLogger)(job, folder)
        self._recoveries = start.recoveries
        self._log_interval = job.experiment.log.every or _default_log_interval(job.clock)
        self._stepper = Stepper(job, start.checkpoint, self._recoveries)

    @property
    def step(self) -> int:
        """The number of steps taken so far."""
        return self._stepper.progress.step

    def run(self, stop_at: int | None, on_step: OnStep | None) -> None:
        """Trains to the end or to step `stop_at`, and rolls back after each divergence."""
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
        requests = self._sync_hosts()
        while self.step < last and not (requests.signal or requests.stop):
            first = self.step + 1
            with tracing(self._experiment.profile, first, self._hosts.index, self._folder.path):
                requests = self._advance(last, on_step)
            if self.step == last or self._experiment.checkpoint.is_due(self.step, self._clock):
                self._save()
            # Evaluation comes after the save, so that its failure loses no training.
            skips_evaluation = stops_early if self.step == last else requests.signal
            has_evaluated = False if skips_evaluation else self._evaluate()
            if has_evaluated or self._tells_callbacks(self.step):  # Either may make a request.
                requests = self._sync_hosts()
            if requests.save:
                self._save()

        self._save()
        self._run_logger.finish_saving()
        if requests.stop and self.step < self._clock.total_steps:
            logger.info("Stopping at step %d: %s.", self.step, requests.stop)
        elif requests.signal and self.step < last:
            state = f"saved at step {self.step}" if self.step else "stopped before the first step"
            raise RunInterruptedError(f"{requests.signal}: {state}. The same command resumes.")

    def _advance(self, last: int, on_step: OnStep | None) -> HostSignals:
        """Takes steps until the devices have none queued, and returns the hosts' requests.

        Each dispatch is queued before the results of the one before are read, so the devices never
        wait for the host. That ends at a step whose state is needed, or once there is a request.
        """
        running: _Launched | None = self._launch(last)
        requests = HostSignals()
        while running:
            following = None
            if not any(requests) and self._may_run_ahead_of(running, last):
                following = self._launch(last)
            requests = self._settle(running, last, on_step)
            running = following
        return requests

    def _may_run_ahead_of(self, running: _Launched, last: int) -> bool:
        end = self._stepper.launched_step
        if end == last or self._needs_the_state(end):
            return False
        # Reading a finished step first costs nothing. Several hosts must all decide alike, though.
        return self._hosts.count > 1 or not running.dispatch.outcome.done()

    def _launch(self, last: int) -> _Launched:
        """Queues one dispatch, which ends at the first step that the host must act on."""
        start = self._stepper.launched_step
        end = start + 1
        limit = min(last, start + self._job.step.capacity)
        while end < limit and not (self._is_time_to_log(end) or self._needs_the_state(end)):
            end += 1
        dispatch = self._stepper.launch(end - start, self._is_time_to_log(end))
        if self._hosts.count == 1:
            return _Launched(dispatch, None)
        return _Launched(dispatch, self._hosts.poll(bool(self._own_message(dispatch.unreadable))))

    def _settle(self, launched: _Launched, last: int, on_step: OnStep | None) -> HostSignals:
        """Waits for a dispatch, reports and logs its steps, and returns the hosts' requests."""
        first = self.step + 1
        for step, loss in enumerate(self._stepper.settle(launched.dispatch), first):
            if on_step:
                on_step(StepReport(step, last, self._experiment.train.batch_size, loss))
        requests = HostSignals()
        if launched.has_messages is None or launched.has_messages.result():
            requests = self._sync_hosts(launched.dispatch.unreadable)
        if self._is_time_to_log(self.step):
            self._run_logger.log(self._stepper.log_row(launched.dispatch))
        return requests

    def _own_message(self, unreadable: Mapping[int, str]) -> dict[str, Any]:
        """Returns what only this host knows and the others must, which is usually nothing."""
        own = {"signal": next(iter(self._signals), None), "unreadable": list(unreadable.items())}
        return {name: value for name, value in (own | self._run_logger.requests()).items() if value}

    def _sync_hosts(self, unreadable: Mapping[int, str] | None = None) -> HostSignals:
        """Exchanges signals, requests and unreadable records, so that all hosts act alike."""
        all_unreadable: dict[int, str] = {}
        pooled: dict[str, Any] = {}
        for message in filter(None, self._hosts.share(self._own_message(unreadable or {}) or None)):
            all_unreadable |= dict(message.pop("unreadable", ()))
            pooled |= message
        if all_unreadable:
            self._stepper.progress.unreadable.add(all_unreadable)
        return HostSignals(**pooled)

    def _evaluate(self, done: Collection[str] = ()) -> bool:
        """Scores the sets that are due and not in `done`. Returns whether any set was due."""
        due = [each for each in self._job.evaluators if self._is_due(each.every, self.step)]
        for evaluator in due:
            if evaluator.name not in done:
                self._run_logger.score(evaluator(self._stepper.state.averaged()))
        return bool(due)

    def _save(self) -> None:
        progress = self._stepper.progress
        if progress.saved_step != self.step:
            self._run_logger.finish_saving()  # One copy of the state in memory is enough.
            self._run_logger.save(self._stepper.checkpoint())
            progress.saved_step = self.step

    def _recover(self, divergence: Divergence) -> None:
        """Rolls back to the newest checkpoint and skips the batches since, if retries remain."""
        self._run_logger.finish_saving()
        tried = len(self._recoveries)
        allowed = self._experiment.recovery.max_retries
        if tried >= allowed:
            retries = (
                f"after {counted(tried, 'roll-back')}" if tried else "(recovery.max_retries is 0)"
            )
            raise DivergedError(
                divergence,
                f"The run stops {retries}; its checkpoints are kept. A lower "
                "schedule.learning_rate, a longer schedule.warmup or clipping may help. This "
                "command finds the layer and the examples at fault:\n"
                f"  seedbed debug {shlex.quote(str(self._folder.path))}",
            )
        # Failing again so soon, on other batches, points to the checkpoint's weights.
        previous = self._recoveries[-1].back_to if self._recoveries else None
        suspect = None
        if previous and divergence.step - previous <= _SOON_AFTER_A_CHECKPOINT:
            suspect = previous
        checkpoint = newest_on_all_hosts(self._folder, self._hosts, suspect)
        back_to = checkpoint.step if checkpoint else 0
        numbers = BatchNumbers(range(0), self._recoveries)
        skipped = numbers.of(divergence.step - 1) + 1 - numbers.of(back_to)
        self._recoveries = [*self._recoveries, Recovery(back_to, skipped, vars(divergence))]
        self._run_logger.store_recoveries(self._recoveries)
        batches = counted(skipped, "batch", "batches")
        plan = f"Going back to step {back_to}, and skipping the {batches} since"
        logger.warning("%s\n%s (retry %d of %d).", divergence, plan, tried + 1, allowed)
        del self._stepper  # The devices may not have room for two states.
        self._stepper = Stepper(self._job, checkpoint, self._recoveries)
        self._run_logger.follow(self._stepper.progress)

    def _needs_the_state(self, step: int) -> bool:
        """Returns whether the next step must wait until the host has acted on this one."""
        return (
            self._tells_callbacks(step)
            or self._experiment.checkpoint.is_due(step, self._clock)
            or any(self._is_due(each.every, step) for each in self._job.evaluators)
            or not {step, step + 1}.isdisjoint(self._experiment.profile.steps)
        )

    def _tells_callbacks(self, step: int) -> bool:
        """Returns whether callbacks get a row at this step, and so may stop the run at it."""
        return bool(self._experiment.callbacks) and self._is_time_to_log(step)

    def _is_time_to_log(self, step: int) -> bool:
        return step == 1 or self._is_due(self._log_interval, step)

    def _is_due(self, interval: int | str | None, step: int) -> bool:
        return step == self._clock.total_steps or self._clock.is_due(interval, step)


def _default_log_interval(clock: Clock) -> int:
    """Derives the interval from the run's whole length, so a resumed run logs the same steps."""
    return min(max(clock.total_steps // _POINTS_IN_A_CURVE, 1), _LONGEST_LOG_INTERVAL)
