"""A run's checkpoints, on a disk or in an object store."""

import abc
import contextlib
import json
import logging
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from upath import UPath

from seedbed.checkpoints import layout
from seedbed.checkpoints.agreement import failing_together
from seedbed.checkpoints.layout import (
    MANIFEST,
    Checkpoint,
    DamagedCheckpointError,
    Manifest,
    Receipt,
)
from seedbed.checkpoints.pieces import Part, own_parts
from seedbed.checkpoints.reading import in_memory, open_checkpoint
from seedbed.devices.hosts import ALONE, Hosts
from seedbed.errors import InputError, RunError, explained, some_of
from seedbed.storage import Location, durable, read_bytes, write_text
from seedbed.storage.location import delete, files_in, upload

logger = logging.getLogger(__name__)

_STEP = r"0|[1-9][0-9]*"


def open_store(folder: Location) -> "CheckpointStore":
    """Returns the store for a local folder or for one in an object store."""
    return _DiskStore(folder) if isinstance(folder, Path) else _ObjectStore(folder)


def new_token() -> str:
    """Returns a name for one attempt to save, which no process of an earlier job writes to."""
    return uuid.uuid4().hex[:8]


class CheckpointStore(abc.ABC):
    """A run's checkpoints. Every listed step is complete, even after an interrupted save.

    The same holds after an interrupted removal. Only the lead host may remove or move anything.
    """

    folder: Location

    @abc.abstractmethod
    def steps(self) -> list[int]:
        """Returns the stored steps in ascending order."""

    @abc.abstractmethod
    def remove(self, step: int) -> None:
        """Deletes the checkpoint of one step."""

    @abc.abstractmethod
    def clear_unfinished(self) -> None:
        """Deletes what failed or interrupted saves have left. No save may be under way."""

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes a checkpoint from this host alone, a part at a time.

        If that fails, the older ones are left as they were.
        """
        draft = Draft(self, checkpoint, new_token(), ALONE)
        self.clear_unfinished()
        try:
            for part in own_parts(checkpoint.arrays, ALONE):
                draft.write(part)
            draft.commit()
        except BaseException:
            with contextlib.suppress(Exception):  # The storage may be what has failed.
                self.clear_unfinished()
            raise

    def open(self, step: int) -> Checkpoint:
        """Verifies the checkpoint of one step. Its arrays stay in their files until sliced."""
        steps = self.steps()
        if step not in steps:
            held = some_of([str(step) for step in steps], 20) or "none"
            raise InputError(f"{self.folder}: has no step {step}. It holds: {held}.")
        return open_checkpoint(self.folder / str(step), ALONE)

    def open_newest(self, hosts: Hosts = ALONE) -> Checkpoint | None:
        """Opens the newest checkpoint that no host finds damaged. Every host must call it.

        It returns None if there is no checkpoint at all.
        """
        steps = hosts.from_lead(self.steps() if hosts.is_lead else None)
        for step in reversed(steps):
            try:
                with failing_together(hosts):
                    return open_checkpoint(self.folder / str(step), hosts)
            except DamagedCheckpointError as error:
                logger.warning("%s. It is passed over.", error)
        if steps:
            raise RunError(
                f"{self.folder}: every checkpoint is damaged. Restore one from a copy, or train "
                "into a new folder."
            )
        return None

    def read(self, step: int) -> Checkpoint:
        """Verifies the checkpoint of one step, and reads all but its large tables into memory."""
        checkpoint = self.open(step)
        return checkpoint._replace(arrays=in_memory(checkpoint.arrays))

    def newest(self) -> Checkpoint | None:
        """Reads the newest undamaged checkpoint, or returns None if there is none at all."""
        checkpoint = self.open_newest()
        return checkpoint and checkpoint._replace(arrays=in_memory(checkpoint.arrays))

    def set_aside_after(self, step: int) -> None:
        """Renames the damaged checkpoints that a resumed run skipped, so that it can save again."""
        for later in self.steps():
            if later > step:
                self._move(later, f"{later}.damaged-{uuid.uuid4().hex[:8]}")

    @property
    def scratch(self) -> Location:
        """The folder for what is not yet a checkpoint, or no longer one."""
        return self.folder / ".partial"

    @abc.abstractmethod
    def write_part(self, step: int, token: str, name: str, part: Part) -> Receipt:
        """Writes one part of a `Draft`."""

    @abc.abstractmethod
    def publish(self, step: int, token: str, manifest: str) -> None:
        """Makes the written parts of a `Draft` a checkpoint, in one atomic action."""

    @abc.abstractmethod
    def _move(self, step: int, name: str) -> None: ...


class Draft:
    """One host's side of a checkpoint that is being written.

    Each host writes its parts and then leaves a receipt in the store. When the lead has them all,
    it commits. No host calls on another, so all of this can happen on a background thread.
    """

    def __init__(
        self, store: CheckpointStore, checkpoint: Checkpoint, token: str, hosts: Hosts
    ) -> None:
        self._store = store
        self._step = checkpoint.step
        self._description: Manifest = layout.describe(checkpoint)
        self._token = token
        self._hosts = hosts
        self._written: list[Receipt] = []
        self._receipts = store.scratch / f"{token}.receipts"

    def write(self, part: Part) -> None:
        """Writes one of this host's parts."""
        name = f"shards/{self._hosts.index}-{len(self._written)}-{self._token}"
        if part.is_everything:
            name = layout.ONLY_PART
        with self._explaining_failures():
            self._written.append(self._store.write_part(self._step, self._token, name, part))

    def hand_in(self) -> None:
        """Tells the lead that this host's parts are written, and what they hold."""
        receipt, text = self._receipts / f"{self._hosts.index}.json", json.dumps(self._written)
        with self._explaining_failures():
            if not isinstance(receipt, Path):
                write_text(receipt, text)
                return
            # The lead may delete the folder as soon as it sees the receipt, so the renaming comes
            # last. A durable write would go on to sync the folder.
            receipt.parent.mkdir(parents=True, exist_ok=True)
            unfinished = receipt.with_suffix(".partial")
            unfinished.write_text(text, encoding="utf-8")
            unfinished.replace(receipt)

    def awaited(self) -> list[int]:
        """Returns the other hosts whose receipts the lead does not see yet."""
        if self._hosts.count == 1:
            return []
        with self._explaining_failures():
            # A listing is fresh on NFS, which remembers for a while that a name was absent.
            seen = set(files_in(self._receipts))
        return [host for host in range(1, self._hosts.count) if f"{host}.json" not in seen]

    def commit(self) -> None:
        """Makes the checkpoint appear. The lead calls it once no host is `awaited`."""
        with self._explaining_failures():
            receipts = [*self._written]
            for host in range(1, self._hosts.count):
                handed_in = json.loads(read_bytes(self._receipts / f"{host}.json"))
                receipts += [Receipt(*each) for each in handed_in]
            manifest = layout.manifest_text(self._description, receipts)
            self._store.publish(self._step, self._token, manifest)

    def unseen(self, awaited: Sequence[int]) -> RunError:
        """Returns the error for hosts whose receipts never came."""
        return self._failure(
            f"the shards of process {some_of([str(host) for host in awaited])} did not appear",
            "Check that all hosts share this folder",
        )

    @contextlib.contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # TensorStore reports a full disk as a ValueError.
            if not (isinstance(error, ValueError) or explained(error)):
                raise
            first_line = re.split(r"\n| \[[a-z_]+[ =]", str(error))[0]
            cause = getattr(error, "strerror", None) or first_line.rpartition('": ')[2][:300]
            if self._hosts.count > 1:
                cause += f", in process {self._hosts.index}"
            raise self._failure(cause, "Check the free space") from error

    def _failure(self, cause: str, advice: str) -> RunError:
        return RunError(
            f"{self._store.folder / str(self._step)}: could not be saved: {cause}.\nOlder "
            f"checkpoints are kept. {advice}, then run the same command again."
        )


class _DiskStore(CheckpointStore):
    """Stores checkpoints on a disk, where an atomic rename adds or removes a step."""

    folder: Path
    scratch: Path

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        names = [path.name for path in self.folder.glob("*/")]
        return sorted(int(name) for name in names if re.fullmatch(_STEP, name))

    def remove(self, step: int) -> None:
        self.scratch.mkdir(exist_ok=True)
        (self.folder / str(step)).rename(self.scratch / new_token())
        self.clear_unfinished()

    def clear_unfinished(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def write_part(self, step: int, token: str, name: str, part: Part) -> Receipt:
        return layout.write_part(self.scratch / token, name, part)

    def publish(self, step: int, token: str, manifest: str) -> None:
        draft = self.scratch / token
        draft.mkdir(parents=True, exist_ok=True)
        durable.write_text(draft / MANIFEST, manifest)
        durable.rename(draft, self.folder / str(step))
        self.clear_unfinished()

    def _move(self, step: int, name: str) -> None:
        (self.folder / str(step)).rename(self.folder / name)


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

    def clear_unfinished(self) -> None:
        folders = {name.partition("/")[0] for name in files_in(self.folder)}
        begun = {int(name) for name in folders if re.fullmatch(_STEP, name)}
        for step in begun - set(self.steps()):
            self.remove(step)
        delete(self.scratch, files_in(self.scratch))

    def write_part(self, step: int, token: str, name: str, part: Part) -> Receipt:
        with tempfile.TemporaryDirectory() as staged:
            receipt = layout.write_part(Path(staged), name, part)
            upload(Path(staged), self.folder / str(step), receipt.files)
        return receipt

    def publish(self, step: int, token: str, manifest: str) -> None:
        delete(self.scratch, files_in(self.scratch))
        write_text(self.folder / str(step) / MANIFEST, manifest)

    def _move(self, step: int, name: str) -> None:
        source = self.folder / str(step)
        for file in files_in(source):
            source.fs.cp_file((source / file).path, (self.folder / name / file).path)
        self.remove(step)
