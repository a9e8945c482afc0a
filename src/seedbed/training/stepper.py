"""Takes steps: feeds the compiled step, and judges what it measured."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator, Sequence

import numpy as np

from seedbed.checkpoints import Checkpoint
from seedbed.checkpoints.state import gathered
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
    """The run from one checkpoint on, or from its beginning. A roll-back makes a new one."""

    def __init__(self, job: Job, start: Checkpoint | None, recoveries: Sequence[Recovery]) -> None:
        self._job, self._experiment, self._train_step = job, job.experiment, job.train_step
        self._key, self._recoveries = key_data(job.experiment.seed, "model"), recoveries
        self.progress = Progress(job, start)
        if start:
            self.state = self._train_step.restored_state(start.arrays)
        else:
            loaded = initial_weights(job.experiment, self._train_step.blueprint)
            self.state = self._train_step.initial_state(job.experiment.seed, loaded)
        self.unshared_unreadable: dict[int, str] = {}
        self._latest: Scores = {}
        self._throughput = ThroughputMeter()

    @contextlib.contextmanager
    def feeding(self, last_step: int) -> Iterator[None]:
        self._numbers = BatchNumbers(range(self.progress.step, last_step), self._recoveries)
        with self._job.loader.training(self._numbers) as batches:
            self._batches: Iterator[Loaded] = batches
            yield

    def advance(self, count: int) -> list[float]:
        """Takes `count` steps in one dispatch, and returns their losses."""
        started, first = time.perf_counter(), self.progress.step
        turns = [self._turn(step) for step in range(first, first + count)]
        asked = time.perf_counter()
        loaded = [next(self._batches) for _ in turns]
        waiting = time.perf_counter() - asked
        for each in loaded:
            self.unshared_unreadable |= each.unreadable
        batches = [each.batch for each in loaded]
        self.state, found = self._job.step(self.state, batches, self._key, turns)
        losses = [
            self._check_step(turn, measured) for turn, measured in zip(turns, found, strict=True)
        ]
        self._throughput.add(count, time.perf_counter() - started, waiting)
        return losses

    def log_row(self) -> Scores:
        """Losses and scores are means since the last row. The rest is of the latest step."""
        speeds = self._throughput.drain(self._experiment.train.batch_size, self._job.step.flops)
        row = self.progress.meter.drain() | speeds | self._latest
        row["l2_params"] = self._train_step.norm(self.state)
        return {"split": "train", **row, "unreadable": len(self.progress.unreadable.indices)}

    def checkpoint(self) -> Checkpoint:
        """Every host must call it. Only the lead gets the arrays; large tables come as read."""
        if broken := self._train_step.inspect(self.state)[1]:
            raise self._diverged(f"{broken[0]} is found not to be finite", {}, [])
        arrays = gathered(self.state, self._train_step.layout, self._train_step.tables)
        return Checkpoint(self.progress.step, arrays, self.progress.notes())

    def _turn(self, step: int) -> StepInputs:
        schedule, ema, clock = self._experiment.schedule, self._experiment.ema, self._job.clock
        decay = ema.decay_at(step, clock) if ema else 0.0
        warmup = self._experiment.optimizer.warmup_at(step, schedule, clock)
        of_tables = self._experiment.embedding_schedule.rate(step, clock)
        return StepInputs(
            self._numbers.of(step), schedule.rate(step, clock), decay, warmup, of_tables
        )

    def _check_step(self, turn: StepInputs, measured: StepMetrics) -> float:
        progress, recovery = self.progress, self._experiment.recovery
        progress.step += 1
        terms = {name: float(value) for name, value in measured.terms.items()}
        loss, squares = sum(terms.values()), measured.gradient_squares.astype(np.float64)
        norm = math.sqrt(squares.sum())
        self._latest = {"learning_rate": turn.learning_rate, "l2_grads": norm}
        if self._train_step.sparse:
            self._latest["embedding_learning_rate"] = turn.embedding_rate

        fault = recovery.fault_in(loss, progress.step, self._job.clock)
        overflowed = not math.isfinite(loss + norm)
        if self._experiment.train.scaling:
            if not math.isfinite(loss) and not recovery.max_retries:
                fault = None  # With nothing to roll back for, it is one more skipped step.
            fault = self._count_overflow(overflowed, float(measured.loss_scale)) or fault
        elif overflowed:
            fault = fault or "A gradient is not finite"
        if fault:
            paths = zip(sorted(self._train_step.trained_shapes), squares, strict=True)
            bad = [path for path, square in paths if not math.isfinite(square)]
            raise self._diverged(fault, terms, bad)
        progress.meter.add(terms)
        progress.meter.add_scores(measured.scores)
        return loss

    def _count_overflow(self, overflowed: bool, scale: float) -> str | None:
        progress = self.progress
        progress.overflows += overflowed
        progress.overflows_in_a_row = (progress.overflows_in_a_row + 1) * overflowed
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
