"""A run's checkpoints. A folder named by its step is complete; any other is work in progress."""

import logging
import re
import shutil
import tempfile
from pathlib import Path

from seedbed.checkpoints import durable, layout
from seedbed.checkpoints.layout import Checkpoint, DamagedCheckpointError
from seedbed.config import Clock, Config, Interval, setting
from seedbed.errors import InputError, RunError, some_of

logger = logging.getLogger(__name__)

_SCRATCH = ".partial"


class CheckpointConfig(Config):
    every: Interval | None = setting("Unset: only when the run ends or stops.", default="10%")
    keep_last: int = setting("How many of the newest to keep.", default=2, gt=0)
    keep_every: Interval | None = setting("Also save and keep its multiples.", default=None)

    def is_due(self, step: int, clock: Clock) -> bool:
        return clock.strikes(self.every, step) or clock.strikes(self.keep_every, step)

    def expired(self, steps: list[int], clock: Clock) -> list[int]:
        return [s for s in steps[: -self.keep_last] if not clock.strikes(self.keep_every, s)]


class CheckpointStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        names = [path.name for path in self.folder.glob("*/")]
        return sorted(int(name) for name in names if re.fullmatch(r"0|[1-9][0-9]*", name))

    def save(self, checkpoint: Checkpoint) -> None:
        target = self.folder / str(checkpoint.step)
        try:
            layout.write(self._empty_scratch(), checkpoint)
            durable.rename(self.folder / _SCRATCH, target)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            self._empty_scratch()
            cause = str(error).partition("\n")[0][:300]
            raise RunError(
                f"{target}: could not be saved: {cause}\nOlder checkpoints are kept. Check the "
                "disk's free space, then run the same command again."
            ) from error

    def remove(self, step: int) -> None:
        (self.folder / str(step)).rename(self._empty_scratch())
        self._empty_scratch()

    def read(self, step: int) -> Checkpoint:
        if step not in (steps := self.steps()):
            held = some_of([str(step) for step in steps], 20) or "none"
            raise InputError(f"{self.folder}: has no step {step}. It holds: {held}.")
        return layout.read(self.folder / str(step))

    def newest(self) -> Checkpoint | None:
        """The newest that is sound. None only when there is no checkpoint at all."""
        steps = self.steps()
        for step in reversed(steps):
            try:
                return layout.read(self.folder / str(step))
            except DamagedCheckpointError as error:
                logger.warning("%s. It is passed over.", error)
        if steps:
            raise RunError(
                f"{self.folder}: every checkpoint is damaged. Restore one from a copy, or train "
                "into a new folder."
            )
        return None

    def set_aside_after(self, step: int) -> None:
        """Frees the names of the damaged checkpoints that a resumed run passed over."""
        for later in (s for s in self.steps() if s > step):
            grave = tempfile.mkdtemp(prefix=f"{later}.damaged-", dir=self.folder)
            (self.folder / str(later)).rename(Path(grave) / str(later))

    def _empty_scratch(self) -> Path:
        shutil.rmtree(self.folder / _SCRATCH, ignore_errors=True)
        return self.folder / _SCRATCH
