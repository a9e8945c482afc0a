"""Feeds batches to the compiled step, and checks each step's metrics for divergence."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from seedbed.checkpoints import Checkpoint
from seedbed.checkpoints.state import arrays_to_save
from seedbed.data.loader import Loaded
from seedbed.devices.pending import Pending
from seedbed.experiment.recovery import BatchNumbers, DivergedError, Divergence, Recovery
from seedbed.nn import Arrays
from seedbed.optim.norms import squares
from seedbed.scores import Scores
from seedbed.seeding import key_data
from seedbed.training.dispatch import unstacked
from seedbed.training.initial import initial_weights
from seedbed.training.job import Job
from seedbed.training.progress import Progress
from seedbed.training.step import StepInputs, StepMetrics
from seedbed.training.throughput import ThroughputMeter

logger = logging.getLogger(__name__)

MAX_OVERFLOWS_IN_A_ROW = 64


@jax.jit
def _l2_norm(arrays: Arrays) -> jax.Array:
    return jnp.sqrt(squares(arrays).sum()) if arrays else jnp.zeros(())


class Dispatch(NamedTuple):
    """One or several steps that have been queued on the devices. Times are `perf_counter`'s."""

    inputs: list[StepInputs]
    unreadable: dict[int, str]
    """The records of these steps that this host could not read, each with the cause."""
    outcome: Future[tuple[StepMetrics, float]]
    """The steps' stacked metrics, and the time at which the devices finished them."""
    norm: Pending[Any] | None
    """The norm of the parameters after the last step, if the log needs it."""
    started: float
    requested: float
    """When the loader was asked for the batches."""
    arrived: float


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
        self.launched_step = self.progress.step
        """The number of steps that have been queued on the devices. `progress` may lag behind."""
        self._latest: Scores = {}
        self._throughput = ThroughputMeter()
        self._idle_since = 0.0

    @contextlib.contextmanager
    def feeding(self, last_step: int) -> Iterator[None]:
        """Runs the loader, up to `last_step`, for the calls of `launch` in this block."""
        self._numbers = BatchNumbers(range(self.progress.step, last_step), self._recoveries)
        with (
            self._job.batches(self._numbers, self.state) as batches,
            ThreadPoolExecutor(1, "seedbed-results") as self._reader,
        ):
            self._batches: Iterator[Loaded] = batches
            yield

    def launch(self, count: int, for_the_log: bool) -> Dispatch:
        """Places the next `count` batches and queues their steps, without waiting for a result.

        `for_the_log` also queues what a row of the log needs from the state, which the next
        dispatch will overwrite.
        """
        started = time.perf_counter()
        first = self.launched_step
        all_inputs = [self.inputs_at(step) for step in range(first, first + count)]
        requested = time.perf_counter()
        loaded = [next(self._batches) for _ in all_inputs]
        arrived = time.perf_counter()
        placed = [self._job.step.place(each.batch) for each in loaded]
        self.state, metrics = self._job.step.launch(self.state, placed, self._key, all_inputs)
        self.launched_step += count
        return Dispatch(
            inputs=all_inputs,
            unreadable={k: cause for each in loaded for k, cause in each.unreadable.items()},
            outcome=self._read_when_ready(metrics),
            norm=self._parameter_norm() if for_the_log else None,
            started=started,
            requested=requested,
            arrived=arrived,
        )

    def settle(self, dispatch: Dispatch) -> list[float]:
        """Waits for the oldest dispatch, records its steps and returns their losses."""
        stacked, finished = dispatch.outcome.result()
        count = len(dispatch.inputs)
        losses = [
            self._check_step(inputs, metrics)
            for inputs, metrics in zip(dispatch.inputs, unstacked(stacked, count), strict=True)
        ]
        # Waiting for a batch costs nothing while the devices still work on the dispatch before.
        waiting = dispatch.arrived - max(dispatch.requested, self._idle_since)
        seconds = finished - max(dispatch.started, self._idle_since)
        self._throughput.add(count, seconds, max(waiting, 0.0))
        self._idle_since = finished
        return losses

    def log_row(self, dispatch: Dispatch) -> Scores:
        """Returns the next row of the log, which ends with the dispatch that was just settled.

        Losses and scores are means since the previous row. The other values are from the latest
        step.
        """
        assert dispatch.norm is not None
        speeds = self._throughput.drain(self._experiment.train.batch_size, self._job.step.flops)
        row = self.progress.meter.drain() | speeds | self._latest
        row["l2_params"] = float(dispatch.norm.result())
        return {"split": "train", **row, "unreadable": len(self.progress.unreadable.indices)}

    def checkpoint(self) -> Checkpoint:
        """Returns a checkpoint of the current state. Every host must call it.

        Its arrays are the state's own, so it must be saved before the next step reuses them.
        """
        if not_finite := self._train_step.not_finite(self.state):
            raise self._diverged(f"{not_finite[0]} is found not to be finite", {}, [])
        arrays = arrays_to_save(self.state, self._train_step.layout, self._train_step.tables)
        return Checkpoint(self.progress.step, arrays, self.progress.notes())

    def _parameter_norm(self) -> Pending[Any]:
        """Queues the L2 norm of the parameters, leaving out the sparse tables."""
        sparse = self._train_step.sparse
        dense = {path: x for path, x in self.state.params.items() if path not in sparse}
        return Pending(_l2_norm(dense))

    def _read_when_ready(self, metrics: Pending[StepMetrics]) -> Future[tuple[StepMetrics, float]]:
        """Reads the metrics on another thread, which also sees when the devices finish."""

        def read() -> tuple[StepMetrics, float]:
            return metrics.result(), time.perf_counter()

        if not metrics.is_ready():
            return self._reader.submit(read)
        outcome: Future[tuple[StepMetrics, float]] = Future()
        outcome.set_result(read())
        return outcome

    def inputs_at(self, step: int) -> StepInputs:
        """Returns what the host supplies to the step that follows `step` updates."""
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

        overflowed = not math.isfinite(loss + norm)
        if self._experiment.train.scaling:
            fault = recovery.divergence_in(loss, progress.step, self._job.clock)
            if not math.isfinite(loss) and not recovery.max_retries:
                fault = None  # With rollbacks off, this is just one more skipped step.
            fault = self._count_overflow(overflowed, float(metrics.loss_scale)) or fault
        else:
            fault = recovery.divergence_in(loss, progress.step, self._job.clock, norm)
        if fault:
            paths = zip(sorted(self._train_step.trained_shapes), squares, strict=True)
            bad = [path for path, square in paths if not math.isfinite(square)]
            raise self._diverged(fault, terms, bad)
        if not overflowed and norm >= (self._experiment.optimizer.skip_above_norm or math.inf):
            logger.warning(
                "Step %d changes nothing: its gradient norm of %.4g is past "
                "optimizer.skip_above_norm.",
                progress.step,
                norm,
            )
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
