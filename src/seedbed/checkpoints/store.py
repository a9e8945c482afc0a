"""A run's checkpoints, on a disk or in an object store."""

import abc
import contextlib
import logging
import re
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Sequence
from pathlib import Path

from upath import UPath

from seedbed.checkpoints import layout
from seedbed.checkpoints.layout import MANIFEST, Checkpoint, DamagedCheckpointError
from seedbed.errors import InputError, RunError, explained, some_of
from seedbed.storage import Location, durable
from seedbed.storage.location import delete, download, files_in, upload

logger = logging.getLogger(__name__)

_STEP = r"0|[1-9][0-9]*"


def open_store(folder: Location) -> "CheckpointStore":
    """Returns the store for a local folder or for one in an object store."""
    return _DiskStore(folder) if isinstance(folder, Path) else _ObjectStore(folder)


class CheckpointStore(abc.ABC):
    """A run's checkpoints. Every listed step is complete, even after an interrupted save.

    The same holds after an interrupted removal.
    """

    folder: Location

    @abc.abstractmethod
    def steps(self) -> list[int]:
        """Returns the stored steps in ascending order."""

    @abc.abstractmethod
    def remove(self, step: int) -> None:
        """Deletes the checkpoint of one step."""

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes a checkpoint. If that fails, the older ones are left as they were."""
        try:
            self._write(checkpoint)
        except Exception as error:
            # TensorStore reports a full disk as a ValueError.
            if not (isinstance(error, ValueError) or explained(error)):
                raise
            first_line = re.split(r"\n| \[[a-z_]+[ =]", str(error))[0]
            cause = getattr(error, "strerror", None) or first_line.rpartition('": ')[2][:300]
            raise RunError(
                f"{self.folder / str(checkpoint.step)}: could not be saved: {cause}.\nOlder "
                "checkpoints are kept. Check the free space, then run the same command again."
            ) from error

    def read(self, step: int) -> Checkpoint:
        """Reads and verifies the checkpoint of one step."""
        steps = self.steps()
        if step not in steps:
            held = some_of([str(step) for step in steps], 20) or "none"
            raise InputError(f"{self.folder}: has no step {step}. It holds: {held}.")
        return self._read(step)

    def newest(self) -> Checkpoint | None:
        """Returns the newest undamaged checkpoint, or None if there is no checkpoint at all."""
        steps = self.steps()
        for step in reversed(steps):
            try:
                return self._read(step)
            except DamagedCheckpointError as error:
                logger.warning("%s. It is passed over.", error)
        if steps:
            raise RunError(
                f"{self.folder}: every checkpoint is damaged. Restore one from a copy, or train "
                "into a new folder."
            )
        return None

    def set_aside_after(self, step: int) -> None:
        """Renames the damaged checkpoints that a resumed run skipped, so that it can save again."""
        for later in self.steps():
            if later > step:
                self._move(later, f"{later}.damaged-{uuid.uuid4().hex[:8]}")

    @abc.abstractmethod
    def _write(self, checkpoint: Checkpoint) -> None: ...

    @abc.abstractmethod
    def _read(self, step: int) -> Checkpoint: ...

    @abc.abstractmethod
    def _move(self, step: int, name: str) -> None: ...


class _DiskStore(CheckpointStore):
    """Stores checkpoints on a disk, where an atomic rename adds or removes a step."""

    folder: Path

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._scratch = folder / ".partial"

    def steps(self) -> list[int]:
        names = [path.name for path in self.folder.glob("*/")]
        return sorted(int(name) for name in names if re.fullmatch(_STEP, name))

    def remove(self, step: int) -> None:
        self._clear_scratch()
        (self.folder / str(step)).rename(self._scratch)
        self._clear_scratch()

    def _write(self, checkpoint: Checkpoint) -> None:
        self._clear_scratch()
        try:
            layout.write(self._scratch, checkpoint)
            durable.rename(self._scratch, self.folder / str(checkpoint.step))
        finally:
            self._clear_scratch()

    def _read(self, step: int) -> Checkpoint:
        return layout.read(self.folder / str(step), str(self.folder / str(step)))

    def _move(self, step: int, name: str) -> None:
        (self.folder / str(step)).rename(self.folder / name)

    def _clear_scratch(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)


class _ObjectStore(CheckpointStore):
    """Stores checkpoints in a bucket, writing the manifest last and deleting it first.

    That order stands in for the atomic rename which object stores lack.
    """

    folder: UPath

    def __init__(self, folder: UPath) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        found = [re.fullmatch(f"({_STEP})/{MANIFEST}", name) for name in files_in(self.folder)]
        return sorted(int(match[1]) for match in found if match)

    def remove(self, step: int) -> None:
        names = files_in(self.folder / str(step))
        delete(self.folder / str(step), sorted(names, key=lambda name: name != MANIFEST))

    def _write(self, checkpoint: Checkpoint) -> None:
        for step in self._unfinished():
            self.remove(step)
        with tempfile.TemporaryDirectory() as scratch:
            staged = Path(scratch, "checkpoint")
            layout.write(staged, checkpoint)
            names = sorted(files_in(staged), key=lambda name: name == MANIFEST)
            upload(staged, self.folder / str(checkpoint.step), names)

    def _read(self, step: int) -> Checkpoint:
        source = self.folder / str(step)
        with contextlib.ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            with contextlib.suppress(FileNotFoundError):  # Its checksums will name what is gone.
                download(source, scratch, files_in(source))
            checkpoint = layout.read(scratch, str(source))
            if tables := checkpoint.chunked:
                _close_after(stack.pop_all(), [table.read for table in tables.values()])
            return checkpoint

    def _move(self, step: int, name: str) -> None:
        source = self.folder / str(step)
        for file in files_in(source):
            source.fs.cp_file((source / file).path, (self.folder / name / file).path)
        self.remove(step)

    def _unfinished(self) -> set[int]:
        folders = {name.partition("/")[0] for name in files_in(self.folder)}
        return {int(name) for name in folders if re.fullmatch(_STEP, name)} - set(self.steps())


def _close_after(stack: contextlib.ExitStack, users: Sequence[object]) -> None:
    """Closes the stack once all of its users have been garbage collected."""
    left = set(range(len(users)))

    def release(number: int) -> None:
        left.discard(number)
        if not left:
            stack.close()

    for number, user in enumerate(users):
        weakref.finalize(user, release, number)
