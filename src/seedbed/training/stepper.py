"""Feeds batches to the compiled step, and checks each step's metrics for divergence."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator, Sequence

import numpy as np

from seedbed.checkpoints import Checkpoint
from seedbed.checkpoints.state import gather_arrays
from seedbed.data.loader import Loaded
from seedbed.experiment.recovery import BatchNumbers, DivergedError, Divergence, Recovery
from seedbed.scores import Scores
from seedbed.seeding import key_data
from seedbed.training.initial import initial_weights
from seedbed.training.job import Job
from seedbed.training.progress import Progress
from seedbed.training.step import StepInputs, StepMetrics
from seedbed.training.throughput import ThroughputMeter

logger = logging.getLogger(__name__)

MAX_OVERFLOWS_IN_A_ROW = 64


class Stepper:
    """Holds the training state and advances it, from a checkpoint or from step 0.

    A rollback replaces it with a new one.
    """

    def __init__(self, job: Job, start: Checkpoint | None, recoveries: Sequence[Recovery]) -> None:
        self._job = job
        self._experiment = job.experiment
        self._train_step = job.train_step
        self._key = key_data(job.experiment.seed, "model")
        self._recoveries = recoveries
        self.progress = Progress(job, start)
        if start:
            self.state = self._train_step.restored_state(start.arrays)
        else:
            loaded = initial_weights(job.experiment, self._train_step.blueprint)
            self.state = self._train_step.initial_state(job.experiment.seed, loaded)
        self.unshared_unreadable: dict[int, str] = {}
        """The unreadable records that this host has not yet reported to the others."""
        self._latest: Scores = {}
        self._throughput = ThroughputMeter()

    @contextlib.contextmanager
    def feeding(self, last_step: int) -> Iterator[None]:
        """Runs the loader, up to `last_step`, for the calls of `advance` in this block."""
        self._numbers = BatchNumbers(range(self.progress.step, last_step), self._recoveries)
        with self._job.loader.training(self._numbers) as batches:
            self._batches: Iterator[Loaded] = batches
            yield

    def advance(self, count: int) -> list[float]:
        """Takes `count` steps in one dispatch, and returns their losses."""
        started = time.perf_counter()
        first = self.progress.step
        all_inputs = [self._inputs_at(step) for step in range(first, first + count)]
        requested = time.perf_counter()
        loaded = [next(self._batches) for _ in all_inputs]
        waiting = time.perf_counter() - requested
        for each in loaded:
            self.unshared_unreadable |= each.unreadable
        batches = [each.batch for each in loaded]
        self.state, all_metrics = self._job.step(self.state, batches, self._key, all_inputs)
        losses = [
            self._check_step(inputs, metrics)
            for inputs, metrics in zip(all_inputs, all_metrics, strict=True)
        ]
        self._throughput.add(count, time.perf_counter() - started, waiting)
        return losses

    def log_row(self) -> Scores:
        """Returns the next row of the log.

        Losses and scores are means since the previous row. The other values are from the latest
        step.
        """
        speeds = self._throughput.drain(self._experiment.train.batch_size, self._job.step.flops)
        row = self.progress.meter.drain() | speeds | self._latest
        row["l2_params"] = self._train_step.norm(self.state)
        return {"split": "train", **row, "unreadable": len(self.progress.unreadable.indices)}

    def checkpoint(self) -> Checkpoint:
        """Returns a checkpoint of the current state. Every host must call it.

        Only the lead gets the arrays. Large tables are fetched from the devices as they are read.
        """
        _, not_finite = self._train_step.inspect(self.state)
        if not_finite:
            raise self._diverged(f"{not_finite[0]} is found not to be finite", {}, [])
        arrays = gather_arrays(self.state, self._train_step.layout, self._train_step.tables)
        return Checkpoint(self.progress.step, arrays, self.progress.notes())

    def _inputs_at(self, step: int) -> StepInputs:
        schedule = self._experiment.schedule
        ema = self._experiment.ema
        clock = self._job.clock
        decay = ema.decay_at(step, clock) if ema else 0.0
        warmup = self._experiment.optimizer.warmup_at(step, schedule, clock)
        embedding_rate = self._experiment.embedding_schedule.rate(step, clock)
        return StepInputs(
            self._numbers.of(step), schedule.rate(step, clock), decay, warmup, embedding_rate
        )

    def _check_step(self, inputs: StepInputs, metrics: StepMetrics) -> float:
        """Records a finished step and returns its loss, or raises if it has diverged."""
        progress = self.progress
        recovery = self._experiment.recovery
        progress.step += 1
        terms = {name: float(value) for name, value in metrics.terms.items()}
        loss = sum(terms.values())
        squares = metrics.gradient_squares.astype(np.float64)
        norm = math.sqrt(squares.sum())
        self._latest = {"learning_rate": inputs.learning_rate, "l2_grads": norm}
        if self._train_step.sparse:
            self._latest["embedding_learning_rate"] = inputs.embedding_rate

        fault = recovery.divergence_in(loss, progress.step, self._job.clock)
        overflowed = not math.isfinite(loss + norm)
        if self._experiment.train.scaling:
            if not math.isfinite(loss) and not recovery.max_retries:
                fault = None  # With rollbacks off, this is just one more skipped step.
            fault = self._count_overflow(overflowed, float(metrics.loss_scale)) or fault
        elif overflowed:
            fault = fault or "A gradient is not finite"
        if fault:
            paths = zip(sorted(self._train_step.trained_shapes), squares, strict=True)
            bad = [path for path, square in paths if not math.isfinite(square)]
            raise self._diverged(fault, terms, bad)
        progress.meter.add(terms)
        progress.meter.add_scores(metrics.scores)
        return loss

    def _count_overflow(self, overflowed: bool, scale: float) -> str | None:
        """Updates the overflow counts, and describes the fault if there are too many in a row."""
        progress = self.progress
        if overflowed:
            progress.overflows += 1
            progress.overflows_in_a_row += 1
        else:
            progress.overflows_in_a_row = 0
        self._latest |= {"loss_scale": scale, "overflows": progress.overflows}
        if progress.overflows_in_a_row == 1:
            logger.info(
                "Step %d overflowed at loss scale %g, and is skipped.", progress.step, scale
            )
        if progress.overflows_in_a_row >= MAX_OVERFLOWS_IN_A_ROW:
            return f"float16 has overflowed {progress.overflows_in_a_row} times in a row, last"
        return None

    def _diverged(self, finding: str, terms: dict[str, float], bad: list[str]) -> DivergedError:
        step = self.progress.step
        records = self._job.loader.records_of(self._numbers.of(step - 1))
        examples = [self._job.source.place(int(index)) for index in records]
        return DivergedError(Divergence(step, finding, examples, terms, bad))
