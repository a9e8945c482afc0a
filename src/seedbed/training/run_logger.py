"""Writes all of training's output: the log, the status, checkpoints and callback events."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

from seedbed.callbacks import Callback, LiveRun
from seedbed.checkpoints import Checkpoint
from seedbed.checkpoints.saver import BackgroundSaver
from seedbed.errors import RunInterruptedError
from seedbed.experiment.best import Best
from seedbed.experiment.folder import RunFolder
from seedbed.experiment.history import History
from seedbed.experiment.recovery import DivergedError, Recovery
from seedbed.scores import Scores, summary
from seedbed.training.environment import describe_environment
from seedbed.training.job import Job
from seedbed.training.progress import Progress
from seedbed.training.retention import KeptCheckpoints

logger = logging.getLogger(__name__)


class RunLogger:
    """The interface that the loop reports to. Hosts other than the lead use it as it is.

    It writes only this host's shards of the checkpoints; `LeadRunLogger` writes the rest.
    """

    def __init__(self, job: Job, folder: RunFolder) -> None:
        self._saver = BackgroundSaver(folder.checkpoints, job.layout.hosts)

    @contextlib.contextmanager
    def recording(self, progress: Progress) -> Iterator[None]:
        """Keeps the run folder's files up to date during the block, however it ends."""
        with contextlib.closing(self._saver):
            yield
            self.finish_saving()

    def follow(self, progress: Progress) -> None:
        """Switches to `progress`, and forgets any later steps, which the run will repeat."""

    def scored_already(self) -> list[str]:
        """Returns the splits that the log already held for the step that was last followed."""
        return []

    def log(self, row: Scores) -> None:
        """Records a row of training metrics."""

    def score(self, scores: Scores) -> None:
        """Records the scores of one evaluation."""

    def save(self, checkpoint: Checkpoint) -> None:
        """Copies the checkpoint, and writes it in the background. Every host must call it."""
        self._saver.save(checkpoint)

    def finish_saving(self) -> None:
        """Waits until every checkpoint has been written. Every host must call it."""
        self._saver.finish()

    def store_recoveries(self, recoveries: Sequence[Recovery]) -> None:
        """Records the run's rollbacks, so that a resumed run skips the same batches."""

    def requests(self) -> dict[str, Any]:
        """Returns whether to `save` now, and any reason to `stop`.

        After a failed save it asks for another, so that all hosts meet in `finish_saving`, which
        raises the error.
        """
        return {"save": self._saver.has_failed}


class LeadRunLogger(RunLogger):
    """The logger of the lead host, which writes the run folder and calls the callbacks."""

    def __init__(self, job: Job, folder: RunFolder) -> None:
        super().__init__(job, folder)
        self._job = job
        self._folder = folder
        self._policy = job.experiment.checkpoint
        self._best = Best(job.experiment) if self._policy.best else None
        self._kept = KeptCheckpoints(folder)
        self._run = LiveRun(folder.path, job.experiment, 0)
        self._started: list[Callback] = []

    @contextlib.contextmanager
    def recording(self, progress: Progress) -> Iterator[None]:
        self._progress = progress
        self._saved_at = time.monotonic()
        self._kept.carry_over(self._job.experiment)
        self._write_status("running")
        self._folder.write_config(self._job.experiment)
        changes = self._folder.write_environment(describe_environment(self._job.layout))
        if changes and progress.step:
            logger.warning(
                "Rounding may differ from an uninterrupted run's: %s.", ", ".join(changes)
            )
        try:
            with contextlib.ExitStack() as self._resources, contextlib.closing(self._saver):
                self.follow(progress)
                for callback in self._job.callbacks:
                    callback.on_start(self._run)
                    self._started.append(callback)
                yield
                self.finish_saving()
        except BaseException as error:
            stopped = isinstance(error, RunInterruptedError | KeyboardInterrupt)
            details = vars(error.divergence) if isinstance(error, DivergedError) else None
            with contextlib.suppress(Exception):  # The storage may be what has failed.
                self._end("stopped" if stopped else "failed", str(error), divergence=details)
            raise
        is_done = self._progress.step == self._job.clock.total_steps or self._is_out_of_patience
        self._end("finished" if is_done else "stopped", self._stop_reason)

    def follow(self, progress: Progress) -> None:
        self._resources.close()
        self._progress = progress
        self._run.step = progress.step
        tensorboard = self._job.experiment.log.tensorboard
        self._history = History(self._folder.path, tensorboard, progress.step)
        self._resources.callback(self._history.close)
        if self._best:
            self._best.replay(self._history.rows(), self._folder.checkpoints.steps())

    def scored_already(self) -> list[str]:
        return self._history.splits_at_start

    def log(self, row: Scores) -> None:
        self._notify("on_log", self._history.append(self._progress.step, row))

    def score(self, scores: Scores) -> None:
        row = self._history.append(self._progress.step, scores)
        logger.info("step %d  %s", row["step"], summary(scores))
        if self._best:
            self._best.add(row)
            if self._best.step == self._progress.saved_step == row["step"]:
                self._history.sync()
                self._prune()
        self._notify("on_evaluation", scores | {"step": row["step"]})

    def save(self, checkpoint: Checkpoint) -> None:
        self._folder.check_lock()
        self._history.sync()
        if self._policy.keeps(checkpoint.step, self._job.clock):
            self._kept.add(checkpoint.step)
        self._saver.save(checkpoint)
        self._prune()
        self._saved_at = time.monotonic()

    def finish_saving(self) -> None:
        self._saver.finish()
        self._announce_checkpoints()

    def store_recoveries(self, recoveries: Sequence[Recovery]) -> None:
        self._folder.write_recoveries(recoveries)

    def requests(self) -> dict[str, Any]:
        self._announce_checkpoints()
        minutes = self._policy.every_minutes
        is_late = minutes and time.monotonic() - self._saved_at >= 60 * minutes
        is_best = self._best and self._best.step == self._progress.step
        return {
            "save": bool(is_late or is_best or self._saver.has_failed),
            "stop": self._stop_reason,
        }

    @property
    def _is_out_of_patience(self) -> bool:
        return bool(self._best and self._best.is_out_of_patience)

    @property
    def _stop_reason(self) -> str | None:
        if self._is_out_of_patience:
            return f"{self._best}, and checkpoint.patience has run out"
        return self._run.stop_reason

    def _prune(self) -> None:
        kept = self._kept.steps.union(self._best.winners if self._best else ())

        def expired(steps: list[int]) -> list[int]:
            return self._policy.expired(steps, self._job.clock, kept)

        self._saver.prune(expired)

    def _announce_checkpoints(self) -> None:
        for step in self._saver.collect():
            self._write_status("running")
            self._notify("on_checkpoint", step)

    def _notify(self, event: str, detail: Any) -> None:
        self._run.step = self._progress.step
        for callback in self._started:
            getattr(callback, event)(self._run, detail)

    def _end(self, state: str, reason: str | None, **details: Any) -> None:
        try:
            self._folder.check_lock()
            self._write_status(state, reason=reason, **details)
        finally:
            self._notify("on_end", state)

    def _write_status(self, state: str, **details: Any) -> None:
        self._folder.write_status(
            state,
            step=self._progress.step,
            total_steps=self._job.clock.total_steps,
            unreadable=len(self._progress.unreadable.indices),
            **({"best_step": self._best.step} if self._best else {}),
            **{name: value for name, value in details.items() if value is not None},
        )
