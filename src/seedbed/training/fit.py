"""Implements `--fit`, which shrinks a step's memory without changing its batch or schedule."""

import logging
import math

from rich.filesize import decimal

from seedbed.config.inspection import differences
from seedbed.devices import memory
from seedbed.devices.mesh import Layout
from seedbed.errors import ConfigError, RunError
from seedbed.experiment.config import Experiment
from seedbed.nn.ops.platform import target_platform
from seedbed.training.dispatch import CompiledStep, StepTooLargeError
from seedbed.training.step import TrainStep

logger = logging.getLogger(__name__)

_BATCHES_ON_THE_HOST = 4
_FEW_EXAMPLES_FOR_BATCH_NORM = 32


class NothingFitsError(RunError):
    """No choice of microbatches and rematerialisation makes the step fit."""


def fitted(experiment: Experiment, layout: Layout, stored: Experiment | None) -> Experiment:
    """Returns the experiment with the microbatches and rematerialisation that make a step fit.

    `stored` is the config of the run that is being resumed. Its choice is kept if it still fits.
    """
    budget = min(layout.hosts.share(memory.budget()))
    search = FitSearch(experiment, layout, budget)
    train = experiment.train
    start = train.microbatches, train.remat
    if stored and stored.train.batch_size == train.batch_size:
        start = (
            max(stored.train.microbatches, train.microbatches),
            stored.train.remat or train.remat,
        )
    result = search.fitted(*start)
    microbatches, remat = result.train.microbatches, result.train.remat

    needed = decimal(search.needs(microbatches, remat))
    logger.info("Fit: a step needs %s on each device, of %s available.", needed, decimal(budget))
    for change in differences(experiment, result):
        logger.info("Fit: %s", change)
    if microbatches != train.microbatches and search.blueprint.has_batch_norm:
        logger.warning(
            "Batch-norm statistics now cover a microbatch of %d examples, not %d. The rest of the "
            "mathematics is unchanged.",
            train.batch_size // microbatches,
            train.batch_size // train.microbatches,
        )
    return result


class FitSearch:
    """Searches for settings that fit. It compiles few candidates, since each takes seconds."""

    def __init__(
        self,
        experiment: Experiment,
        layout: Layout,
        budget: int,
        as_stated: dict[str, int] | None = None,
    ) -> None:
        """`as_stated` is the memory of the unchanged step, if that has been compiled already."""
        self._experiment = experiment
        self._layout = layout
        self._budget = budget
        self._size = experiment.train.batch_size
        self._measured: dict[tuple[int, bool], dict[str, int]] = {}
        if as_stated:
            self._measured[experiment.train.microbatches, experiment.train.remat] = as_stated
        self.blueprint = TrainStep(experiment, layout).blueprint

    def fitted(self, microbatches: int, remat: bool) -> Experiment:
        """Returns the experiment with settings that fit, starting from the given ones."""
        train = self._experiment.train
        choice = self._choose(microbatches, remat)
        if choice == (train.microbatches, train.remat):
            return self._experiment
        return _with_small_evaluation_batches(self._variant(*choice))

    def _choose(self, microbatches: int, remat: bool) -> tuple[int, bool]:
        """Returns the microbatch count and remat flag that fit, starting from the given ones."""
        can_remat = self.blueprint.has_segments
        # Rematerialisation goes first because it changes no result, while microbatches can.
        for choice in dict.fromkeys([remat, remat or can_remat]):
            if self.needs(microbatches, choice) <= self._budget:
                return microbatches, choice
        count = self._fewest_passes(microbatches, remat)
        is_small = count and self._size // count < _FEW_EXAMPLES_FOR_BATCH_NORM
        if can_remat and (not count or (is_small and self.blueprint.has_batch_norm)):
            fewer = self._fewest_passes(microbatches, True)
            if fewer and fewer < (count or math.inf):
                return fewer, True
        if not count:
            least = min(sum(parts.values()) for parts in self._measured.values())
            raise NothingFitsError(
                f"Even the smallest pass needs {decimal(least)} or more on each device, and "
                f"{decimal(self._budget)} are available. Use more devices with "
                "mesh.fully_sharded=true, or a smaller model, input or batch."
            )
        return count, remat

    def _variant(self, microbatches: int, remat: bool) -> Experiment:
        train = self._experiment.train.replace(microbatches=microbatches, remat=remat)
        return self._experiment.replace(train=train)

    def needs(self, microbatches: int, remat: bool) -> int:
        """Returns the bytes that a step needs on each device."""
        return sum(self._memory(microbatches, remat).values())

    def _fewest_passes(self, count: int, remat: bool) -> int | None:
        """Returns the smallest microbatch count from `count` up that fits, or None."""
        counts = _divisors(self._size)
        even = [n for n in counts if self._size // n % self._layout.data == 0] or counts
        candidates = [n for n in even if n > count]
        while self.needs(count, remat) > self._budget:
            excess = self.needs(count, remat) - self._budget
            scratch = self._memory(count, remat)["scratch"]
            # Scratch memory falls no faster than a pass's size, so fewer than this cannot fit.
            least = count * scratch / (scratch - excess) if scratch > excess else math.inf
            candidates = [n for n in candidates if n >= least] or candidates[-1:]
            while candidates and not self._is_possible(candidates[0], remat):
                candidates.pop(0)
            if not candidates:
                return None
            count = candidates.pop(0)
        return count

    def _is_possible(self, microbatches: int, remat: bool) -> bool:
        try:
            self._memory(microbatches, remat)
        except ConfigError:  # Batch norm's groups do not divide such a pass.
            return False
        return True

    def _memory(self, microbatches: int, remat: bool) -> dict[str, int]:
        if (microbatches, remat) not in self._measured:
            train_step = TrainStep(self._variant(microbatches, remat), self._layout)
            try:
                parts = CompiledStep(train_step, will_run=False).memory()
            except StepTooLargeError:  # All that is known is that it needs more than there is.
                parts = {"scratch": max(memory.capacity(), self._budget + 1)}
            if "weights" in parts and target_platform() == "cpu":
                saving = parts["weights"] + parts["optimizer"] - bytes_of_sparse_tables(train_step)
                parts["host"] = _BATCHES_ON_THE_HOST * parts["batch"] + saving
            self._measured[microbatches, remat] = parts
        return self._measured[microbatches, remat]


def bytes_of_sparse_tables(train_step: TrainStep) -> int:
    """Returns the bytes per device of the sparse tables, which are saved without a copy."""
    state = train_step.state_shapes
    tables = [
        *(state.params[path] for path in train_step.sparse),
        *state.table_statistics,
    ]
    return sum(x.size * x.dtype.itemsize for x in tables) // len(train_step.layout.devices)


def _with_small_evaluation_batches(experiment: Experiment) -> Experiment:
    """Caps evaluation batches at the microbatch size, where a forward pass is sure to fit."""
    limit = experiment.train.batch_size // experiment.train.microbatches

    def capped(size: int | None) -> int | None:
        return min(size, limit) if size else size

    config = experiment.eval
    sets = config.sets
    if sets:
        sets = {
            name: each.replace(batch_size=capped(each.batch_size)) for name, each in sets.items()
        }
    return experiment.replace(eval=config.replace(batch_size=capped(config.batch_size), sets=sets))


def _divisors(number: int) -> list[int]:
    low = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*low, *(number // n for n in low)})
