"""The training loop."""

import contextlib
import logging
import math
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import jax
import numpy as np

from seedbed.checkpoints import Checkpoint
from seedbed.data import Batch
from seedbed.data.unreadable import UnreadableRecords
from seedbed.errors import InputError, RunError, RunInterruptedError
from seedbed.scores import summary
from seedbed.seeding import key_data
from seedbed.training.folder import RunFolder
from seedbed.training.history import History
from seedbed.training.job import Job
from seedbed.training.meter import Meter
from seedbed.training.resume import review_changes
from seedbed.training.signals import stop_requests
from seedbed.training.state import from_named_arrays, named_arrays

logger = logging.getLogger(__name__)


class StepReport(NamedTuple):
    step: int
    last_step: int
    """Where this invocation ends."""
    batch_size: int
    loss: float


class Trainer:
    """Starts from the folder's newest checkpoint, or else afresh. The caller holds the lock."""

    def __init__(self, job: Job, folder: RunFolder, accept_changes: bool = False) -> None:
        self.job, self.folder = job, folder
        self.experiment, self.clock = job.experiment, job.clock
        self._key = key_data(self.experiment.seed, "model")
        self._records = job.source.fingerprint()
        if checkpoint := folder.checkpoints.newest():
            self._resume(checkpoint, accept_changes)
        else:
            if folder.config_file.exists():
                logger.info("%s has no checkpoint, so the run starts afresh.", folder.path)
            self.step, self.state = 0, job.learner.initial_state(self.experiment.seed)
        notes = checkpoint.notes if checkpoint else {}
        self._meter = Meter(notes.get("loss_sums", {}), notes.get("loss_steps", 0))
        known = notes["unreadable"] if notes.get("records") == self._records else ()
        share = self.experiment.data.max_unreadable
        self._unreadable = UnreadableRecords(job.source, share, "replaced by another", known)
        self._saved_step = self.step

    def run(self, stop_at: int | None, on_step: Callable[[StepReport], None] | None) -> None:
        last = min(stop_at or self.clock.total_steps, self.clock.total_steps)
        stops_early = last < self.clock.total_steps
        with (
            self._recording() as history,
            stop_requests() as signals,
            self.job.loader.training(range(self.step, last)) as batches,
        ):
            if self.step and not (stops_early and self.step >= last):
                self._evaluate(history, done=history.splits_at_start)
            while self.step < last:
                self._meter.start_step()
                batch, causes = next(batches)
                self._unreadable.add(causes)
                rate = self.experiment.schedule.rate(self.step, self.clock)
                loss = self._update(batch, rate)
                if on_step:
                    on_step(StepReport(self.step, last, len(batch["valid"]), loss))

                if self.step == 1 or self._is_due(self.experiment.log.every):
                    self._log(history, rate)
                if self.step == last or self.experiment.checkpoint.is_due(self.step, self.clock):
                    self._save(history)
                if signals and self.step < last:
                    self._save(history)
                    raise RunInterruptedError(
                        f"{signals[0]}: saved at step {self.step}. The same command resumes."
                    )
                # After the save, so that a failed evaluation loses no training.
                if not (stops_early and self.step == last):
                    self._evaluate(history)

    def _update(self, batch: Batch, rate: float) -> float:
        self.state, measured = self.job.learner.train_step(
            self.state, batch, self._key, np.uint32(self.step), np.float32(rate)
        )
        measured = {name: float(value) for name, value in jax.device_get(measured).items()}
        if not math.isfinite(measured["loss"]):
            raise self._diverged(f"The loss is {measured['loss']} in step {self.step + 1}")
        self.step += 1
        self._meter.add(measured, len(batch["valid"]))
        return measured["loss"]

    def _log(self, history: History, rate: float) -> None:
        row = self._meter.drain() | {"learning_rate": rate}
        unreadable = len(self._unreadable.indices)
        history.append(self.step, {"split": "train", **row, "unreadable": unreadable})

    def _evaluate(self, history: History, done: Collection[str] = ()) -> None:
        for evaluator in self.job.evaluators:
            if evaluator.name not in done and self._is_due(evaluator.every):
                scores = evaluator(self.state)
                history.append(self.step, scores)
                logger.info("step %d  %s", self.step, summary(scores))

    def _is_due(self, interval: int | str | None) -> bool:
        return self.step == self.clock.total_steps or self.clock.strikes(interval, self.step)

    def _save(self, history: History) -> None:
        if self._saved_step == self.step:
            return
        arrays = jax.device_get(named_arrays(self.state))
        if broken := next((name for name, x in arrays.items() if not np.isfinite(x).all()), None):
            raise self._diverged(f"{broken} is not finite after step {self.step}")
        notes = {
            "records": self._records,
            "unreadable": sorted(self._unreadable.indices),
            "loss_sums": self._meter.sums,
            "loss_steps": self._meter.steps,
        }
        history.sync()
        store = self.folder.checkpoints
        store.save(Checkpoint(self.step, arrays, notes))
        self._saved_step = self.step
        for expired in self.experiment.checkpoint.expired(store.steps(), self.clock):
            store.remove(expired)
        self._write_status("running")

    def _resume(self, checkpoint: Checkpoint, accept_changes: bool) -> None:
        same_records = checkpoint.notes["records"] == self._records
        review_changes(self.folder.read_config(), self.experiment, same_records, accept_changes)
        if checkpoint.step > self.clock.total_steps:
            raise InputError(
                f"{self.folder.path}: is at step {checkpoint.step}, past the config's "
                f"{self.clock.total_steps} steps. Make the run longer, or choose another --out."
            )
        self.step = checkpoint.step
        self.state = from_named_arrays(self.job.learner.state_shapes(), checkpoint.arrays)
        self.folder.checkpoints.set_aside_after(self.step)
        finished = self.step == self.clock.total_steps
        logger.info("%s at step %d.", "Already finished" if finished else "Resuming", self.step)

    @contextlib.contextmanager
    def _recording(self) -> Iterator[History]:
        """Keeps the folder's files true to the run, however it ends."""
        self._write_status("running")
        self.folder.write_config(self.experiment)
        if (changes := self.folder.write_environment()) and self.step:
            logger.warning("Rounding may differ from an unbroken run's: %s.", ", ".join(changes))
        tensorboard = self.folder.tensorboard if self.experiment.log.tensorboard else None
        history = History(self.folder.metrics_file, tensorboard, self.step)
        try:
            with contextlib.closing(history):
                yield history
        except BaseException as error:
            stopped = isinstance(error, RunInterruptedError | KeyboardInterrupt)
            with contextlib.suppress(OSError):  # The disk may be the very cause.
                self._write_status("stopped" if stopped else "failed", reason=str(error))
            raise
        self._write_status("finished" if self.step == self.clock.total_steps else "stopped")

    def _write_status(self, state: str, **details: str) -> None:
        total, unreadable = self.clock.total_steps, len(self._unreadable.indices)
        self.folder.write_status(
            state, step=self.step, total_steps=total, unreadable=unreadable, **details
        )

    def _diverged(self, finding: str) -> RunError:
        return RunError(
            f"{finding}, so the run stops; its checkpoints are sound. "
            "Try a lower schedule.learning_rate or a longer schedule.warmup."
        )
