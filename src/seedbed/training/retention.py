"""Tracks the checkpoints that a run must keep, whatever its later settings say."""

import json
import logging
from collections.abc import Iterator, Sequence

from seedbed.errors import InputError, some_of
from seedbed.experiment.best import Best
from seedbed.experiment.config import Experiment
from seedbed.experiment.folder import RunFolder
from seedbed.experiment.history import read_rows
from seedbed.storage import read_bytes, write_text

logger = logging.getLogger(__name__)


class KeptCheckpoints:
    """The steps in a run's `kept.json`, which are never pruned.

    A step stays listed when a roll-back sets its checkpoint aside, so its replacement is kept too.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._file = folder.path / "kept.json"
        self.steps = self._read()

    def carry_over(self, experiment: Experiment) -> None:
        """Records what the stored config kept and `experiment` would not.

        Call it before the stored config and status are overwritten.
        """
        saved = self._folder.checkpoints.steps()
        if not saved:  # The run starts afresh.
            self._write(frozenset())
            return
        promised = set(self._promised(experiment, saved)).intersection(saved)
        policy = experiment.checkpoint
        clock = experiment.clock()
        new = [step for step in sorted(promised - self.steps) if not policy.keeps(step, clock)]
        if new:
            listed = some_of(list(map(str, new)), 10)
            logger.info("These checkpoints stay, as the earlier settings kept them: %s.", listed)
        self._write(self.steps | promised)

    def add(self, step: int) -> None:
        """Marks a step as kept. Call it before saving, so a kill cannot leave the step unmarked."""
        self._write(self.steps | {step})

    def _promised(self, new: Experiment, saved: Sequence[int]) -> Iterator[int]:
        """Yields the saved steps that the stored config kept, and that `new` must not prune."""
        old = self._folder.read_config()
        status = self._folder.read_status()
        clock = old.clock()
        yield from (step for step in saved if old.checkpoint.keeps(step, clock))
        if new.checkpoint.keep_last < old.checkpoint.keep_last:
            yield from saved[-old.checkpoint.keep_last :]

        old_best = self._best_under(old, saved)
        new_best = self._best_under(new, saved)
        if old_best and (not new_best or new_best.rule != old_best.rule):
            yield from old_best.winners
        # The status also covers a config.yaml that was edited in place. A killed run's is stale.
        best_step = status.get("best_step") if status.get("state") != "running" else None
        if isinstance(best_step, int) and not (new_best and new_best.step == best_step):
            yield best_step

        has_finished = status.get("state") == "finished" and status.get("step") == saved[-1]
        is_out_of_patience = new_best and new_best.is_out_of_patience
        continues = saved[-1] < new.clock().total_steps and not is_out_of_patience
        if continues and (has_finished or saved[-1] == clock.total_steps):
            yield saved[-1]

    def _best_under(self, experiment: Experiment, saved: Sequence[int]) -> Best | None:
        if not experiment.checkpoint.best:
            return None
        best = Best(experiment)
        best.replay(read_rows(self._folder.metrics_file), saved)
        return best

    def _read(self) -> frozenset[int]:
        if not self._file.exists():
            return frozenset()
        try:
            return frozenset(map(int, json.loads(read_bytes(self._file))["steps"]))
        except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
            raise InputError(
                f"{self._file}: is corrupt, so the checkpoints to keep are not known. Restore it "
                "from a copy, or delete it to keep only what the stored config keeps."
            ) from None

    def _write(self, steps: frozenset[int]) -> None:
        if steps != self.steps:
            write_text(self._file, json.dumps({"steps": sorted(steps)}) + "\n")
            self.steps = steps
