"""Takes a run back to the moment before the step at which it diverged."""

import functools
import logging
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from seedbed.checkpoints import Checkpoint
from seedbed.data import Batch
from seedbed.errors import InputError
from seedbed.experiment.folder import RunFolder
from seedbed.experiment.recovery import DivergedError, Recovery
from seedbed.seeding import key_data
from seedbed.training.dispatch import unstacked
from seedbed.training.job import Job
from seedbed.training.stepper import Stepper

logger = logging.getLogger(__name__)


class PastDivergence(NamedTuple):
    """A run's latest divergence, and what is needed to get there again."""

    step: int
    checkpoint: Checkpoint | None
    """The newest checkpoint on the way to it, or None to start from the initial weights."""
    recoveries: list[Recovery]
    """The rollbacks that came before it."""

    @classmethod
    def of(cls, folder: RunFolder) -> "PastDivergence":
        """Returns the divergence that ended the run, or else the last that it recovered from."""
        recoveries = folder.read_recoveries()
        ending = folder.read_status().get("divergence")
        if ending:
            step = _step_of(ending, folder)
            newest = step - 1
        elif recoveries:
            last = recoveries.pop()
            step, newest = _step_of(last.cause, folder), last.back_to
        else:
            raise InputError(
                f"{folder.path}: has not diverged, so there is no step to replay. To look at the "
                "values in a step, train with --eager."
            )
        if earlier := [saved for saved in folder.checkpoints.steps() if saved <= newest]:
            return cls(step, folder.read_checkpoint(earlier[-1]), recoveries)
        if folder.read_conversion() or _is_a_branch(folder):
            raise InputError(
                f"{folder.path}: began at another run's checkpoint, and keeps none from before "
                f"step {step}. Train it again with recovery.max_retries=0, and debug that run."
            )
        return cls(step, None, recoveries)


class Replay:
    """Holds the state just before one step, which it can take any number of times."""

    def __init__(self, job: Job, past: PastDivergence) -> None:
        self.job = job
        self._past = past
        self.key = key_data(job.experiment.seed, "model")
        begin = past.checkpoint.step if past.checkpoint else 0
        logger.info("Replaying from step %d up to step %d.", begin, past.step)
        stepper, failed = self._advance(past.step - 1, checks_state=False)
        # A bad update shows only in a later step's loss, or when the state is saved.
        if failed or job.train_step.not_finite(stepper.state):
            del stepper  # The devices may not have room for two states.
            failed = self._advance(past.step - 1, checks_state=True)[1]
            stepper = self._advance((failed or past.step) - 1, checks_state=False)[0]
        self.step = failed or past.step
        """The first step that fails, counted from 1."""
        self.state = stepper.state
        self.inputs = stepper.inputs_at(self.step - 1)

    @functools.cached_property
    def batch(self) -> Batch:
        """The step's own batch."""
        return self._batch(self.inputs.batch_number)

    def other_batches(self) -> Iterator[Batch]:
        """Yields the two batches that would have come next."""
        return (self._batch(self.inputs.batch_number + later) for later in (1, 2))

    def places(self, rows: list[int]) -> list[str]:
        """Returns where to find the records in these rows of the step's batch."""
        records = self.job.loader.records_of(self.inputs.batch_number)
        return list(dict.fromkeys(self.job.source.place(int(records[row])) for row in rows))

    def fault_with(self, batch: Batch) -> str | None:
        """Takes the compiled step on `batch`, and describes what is wrong with its results."""
        job = self.job
        # The step overwrites the state that it is given.
        copy: Any = jax.tree.map(jnp.copy, self.state)
        state, pending = job.step.launch(copy, [job.step.place(batch)], self.key, [self.inputs])
        (metrics,) = unstacked(pending.result(), 1)
        loss = sum(float(term) for term in metrics.terms.values())
        norm = math.sqrt(metrics.gradient_squares.astype(np.float64).sum())
        if fault := job.experiment.recovery.divergence_in(loss, self.step, job.clock, norm):
            return fault
        if not_finite := job.train_step.not_finite(state):
            return f"The updated {not_finite[0]} is not finite"
        return None

    def _advance(self, last: int, checks_state: bool) -> tuple[Stepper, int | None]:
        """Trains up to step `last`. Also returns the step at which that failed, if one did."""
        stepper = Stepper(self.job, self._past.checkpoint, self._past.recoveries)
        with stepper.feeding(last):
            while stepper.progress.step < last:
                try:
                    stepper.settle(stepper.launch(1, for_the_log=False))
                except DivergedError:
                    return stepper, stepper.progress.step
                if checks_state and self.job.train_step.not_finite(stepper.state):
                    return stepper, stepper.progress.step
        return stepper, None

    def _batch(self, number: int) -> Batch:
        size = self.job.experiment.train.batch_size
        with self.job.batches([number], self.state) as batches:
            return {name: np.array(x[:size]) for name, x in next(batches).batch.items()}


def _step_of(divergence: Any, folder: RunFolder) -> int:
    step = divergence.get("step") if isinstance(divergence, dict) else None
    if not isinstance(step, int) or step < 1:
        raise InputError(
            f"{folder.path}: its record of the divergence names no step. Run the same train "
            "command again, which writes a new one."
        )
    return step


def _is_a_branch(folder: RunFolder) -> bool:
    return bool(folder.checkpoints.steps() and folder.read_checkpoint("last").notes.get("origin"))
