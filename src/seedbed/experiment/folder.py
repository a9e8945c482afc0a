"""A run's folder: its files, and the lock that keeps a second trainer out."""

import contextlib
import datetime
import errno
import hashlib
import json
import logging
import os
import re
import socket
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import filelock

from seedbed.checkpoints import Checkpoint, open_store
from seedbed.config import assets
from seedbed.config.text import read_text
from seedbed.config.yaml_io import MAX_STORED_MIB
from seedbed.credentials import redact
from seedbed.errors import InputError, explained
from seedbed.experiment.best import best_step
from seedbed.experiment.config import Experiment
from seedbed.experiment.conversion import Conversion
from seedbed.experiment.history import METRICS, TENSORBOARD, read_rows
from seedbed.experiment.recovery import Recovery
from seedbed.experiment.stored_config import config_for_display, config_for_model
from seedbed.scores import to_json
from seedbed.storage import Location, locate, read_bytes, write_bytes, write_text
from seedbed.storage.lease import Lease
from seedbed.task import HasAssets

logger = logging.getLogger(__name__)

Step = int | Literal["last", "best"]

_KEYS_OF_A_STATUS = {"state", "step", "pid", "host", "updated"}


class RunInUseError(InputError):
    """Another trainer holds the run's lock."""


class RunFolder:
    """Reads and writes the files of one run, on a disk or in an object store."""

    def __init__(self, path: str | Location) -> None:
        self.path = locate(path)
        self.config_file = self.path / "config.yaml"
        self.metrics_file = self.path / METRICS
        self.checkpoints = open_store(self.path / "checkpoints")
        self._environment_file = self.path / "environment.json"
        self._recoveries_file = self.path / "recoveries.json"
        self._conversion_file = self.path / "conversion.json"
        self._status_file = self.path / "status.json"
        self._lock_file = self.path / ".lock"
        self._lease: Lease | None = None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other trainers out. It refuses a folder whose files training would overwrite."""
        with contextlib.ExitStack() as stack:
            with self._explaining_failures():
                self._refuse_a_foreign_folder()
                is_ours = self._acquire(stack)
            if not is_ours:
                status = self.read_status()
                owner = f" (process {status['pid']} on {status['host']})" if "pid" in status else ""
                raise RunInUseError(
                    f"{self.path}: another trainer is running here{owner}. "
                    "Wait for it, stop it, or choose another --out."
                )
            self._protect_a_run_without_checkpoints()
            yield

    def check_access(self) -> None:
        """Refuses a folder that cannot even be listed, such as one in a missing bucket."""
        with self._explaining_failures():
            self.checkpoints.steps()

    def check_lock(self) -> None:
        """Raises if the lock was lost, as a lease can be during a stall."""
        if self._lease:
            self._lease.check()

    def read_config(self) -> Experiment:
        """Returns the config for display, with no types imported and credentials masked."""
        return config_for_display(self.read_config_text(), str(self.config_file))

    def read_model_config(self) -> Experiment:
        """Returns the config with the types that the model needs, if their modules are trusted."""
        local = self.path if isinstance(self.path, Path) else None
        return config_for_model(self.read_config_text(), str(self.config_file), local)

    def read_config_text(self) -> str:
        """Returns `config.yaml`, which may be far larger than a config that users write."""
        if not self.config_file.is_file():
            raise InputError(
                f"{self.path}: is not a run folder, as it has no config.yaml. "
                "Give the folder that `seedbed train` had as --out."
            )
        text = read_text(cast(Path, self.config_file), MAX_STORED_MIB)
        assets.keep_those_of_run(self.path, text)
        return text

    def write_config(self, experiment: Experiment) -> None:
        """Stores the complete config, with the files that belong to it."""
        if not self._status_file.exists():  # The status is what marks the folder as a run's.
            self.write_status("running", step=0)
        if isinstance(experiment.task, HasAssets):
            for name, text in experiment.task.assets().items():
                if isinstance(self.path, Path):
                    (self.path / assets.FOLDER).mkdir(exist_ok=True)
                write_bytes(self.path / assets.FOLDER / name, text.encode())
        write_text(self.config_file, experiment.to_yaml())

    def read_checkpoint(self, step: Step) -> Checkpoint:
        """Verifies the checkpoint of a step, the last or the best. Its arrays stay in its files."""
        if step == "best":
            rows = read_rows(self.metrics_file)
            step = best_step(str(self.path), self.read_config(), rows, self.checkpoints.steps())
        store = self.checkpoints
        checkpoint = store.open_newest() if step == "last" else store.open(step)
        if checkpoint is None:
            raise InputError(f"{self.path}: has no checkpoint yet. Let it train until it saves.")
        return checkpoint

    def read_status(self) -> dict[str, Any]:
        """Returns the content of `status.json`, or nothing if it is absent or damaged."""
        return _read_json(self._status_file)

    def write_status(self, state: str, **details: Any) -> None:
        """Stores the run's state, with the process that is training it."""
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        owner = {"pid": os.getpid(), "host": socket.gethostname(), "updated": now}
        if isinstance(details.get("reason"), str):
            details["reason"] = redact(details["reason"])
        _write_json(self._status_file, {"state": state, **details, **owner})

    def write_environment(self, new: dict[str, Any]) -> list[str]:
        """Stores the environment, and returns how it differs from the one before."""
        old = _read_json(self._environment_file)
        _write_json(self._environment_file, new)
        return [
            f"{key} {old[key]} -> {new[key]}" for key in new if old.get(key, new[key]) != new[key]
        ]

    def read_recoveries(self) -> list[Recovery]:
        """Returns the roll-backs so far, which decide the batches that are skipped."""
        if not self._recoveries_file.exists():
            return []
        try:
            stored = _read_json(self._recoveries_file)["recoveries"]
            return [Recovery(int(x["back_to"]), int(x["skipped"]), x["cause"]) for x in stored]
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"{self._recoveries_file}: is corrupt. Restore it from a copy, or delete it to "
                "train on the batches that were skipped."
            ) from None

    def write_recoveries(self, recoveries: Sequence[Recovery]) -> None:
        """Stores the roll-backs. A run that has had none gets no file."""
        if recoveries or self._recoveries_file.exists():
            _write_json(self._recoveries_file, {"recoveries": [x._asdict() for x in recoveries]})

    def read_conversion(self) -> Conversion | None:
        """Returns how the run was made from another trainer's checkpoint, if it was."""
        if not self._conversion_file.exists():
            return None
        try:
            return Conversion(**_read_json(self._conversion_file))
        except TypeError:
            raise InputError(
                f"{self._conversion_file}: is corrupt. Restore it from a copy, or convert again."
            ) from None

    def write_conversion(self, conversion: Conversion) -> None:
        """Stores how the run was made from another trainer's checkpoint."""
        _write_json(self._conversion_file, conversion._asdict())

    @contextlib.contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, InputError) or not explained(error):
                raise
            raise InputError(
                f"{self.path}: cannot be used as a run folder: "
                f"{getattr(error, 'strerror', None) or error}. Choose another --out, or check "
                "its permissions."
            ) from error

    def _acquire(self, stack: contextlib.ExitStack) -> bool:
        if not isinstance(self._lock_file, Path):
            return self._acquire_lease(self._lock_file, stack)
        self.path.mkdir(parents=True, exist_ok=True)
        if not _supports_locks(self._lock_file):
            return self._acquire_lease(self.path / ".lease", stack)
        try:  # The operating system holds the lock, and so frees it when its process dies.
            stack.enter_context(filelock.FileLock(self._lock_file, blocking=False))
        except filelock.Timeout:
            return False
        return True

    def _acquire_lease(self, file: Location, stack: contextlib.ExitStack) -> bool:
        self._lease = Lease(file)
        if is_ours := self._lease.acquire():
            stack.callback(self._lease.release)
        return is_ours

    def _refuse_a_foreign_folder(self) -> None:
        if self.read_status().keys() >= _KEYS_OF_A_STATUS:
            return
        store = self.checkpoints
        if any((store.folder / str(step) / "manifest.json").exists() for step in store.steps()):
            return
        files = [self.config_file, self.metrics_file, self._status_file, self._environment_file]
        files += [self._recoveries_file, self.path / TENSORBOARD, store.folder]
        files += [self.path / "kept.json", self.path / assets.FOLDER, self._conversion_file]
        # A new run may be killed after writing this zip archive, and before its first status.
        hashes = self.path / "examples.hashes"
        if hashes.is_file() and not read_bytes(hashes).startswith(b"PK"):
            files.append(hashes)
        for path in files:
            if path.exists():
                raise InputError(
                    f"{self.path}: is not a run folder, and training would overwrite its "
                    f"{path.name}. Choose another --out."
                )
        if isinstance(self._lock_file, Path) and _has_content(self._lock_file):
            raise InputError(
                f"{self.path}: is not a run folder, and its .lock belongs to another program. "
                "Choose another --out."
            )

    def _protect_a_run_without_checkpoints(self) -> None:
        """Refuses or saves the log and config that a fresh start would replace."""
        status = self.read_status()
        if not status or self.checkpoints.steps():
            return
        if _has_saved(status):
            raise InputError(
                f"{self.path}: holds a run that reached step {status['step']}, but its checkpoints "
                "are gone, and training again would overwrite its log and its config. Restore the "
                "checkpoints, choose another --out, or delete the folder."
            )
        if _has_content(self.metrics_file) and self.config_file.is_file():
            log = read_bytes(self.metrics_file)
            attempt = self.path / "attempts" / hashlib.sha256(log).hexdigest()[:8]
            if isinstance(attempt, Path):
                attempt.mkdir(parents=True, exist_ok=True)
            write_text(attempt / "config.yaml", redact(self.read_config_text()))
            write_bytes(attempt / METRICS, log)
            logger.info("The log and config of the earlier attempt are kept in %s.", attempt)


class Origin(NamedTuple):
    """The run and the step that `--from` or `init.weights` names."""

    folder: RunFolder
    step: Step

    @classmethod
    def parse(cls, text: str | Location) -> "Origin":
        """Reads `RUN` or `RUN:STEP`. A folder whose name has that form is taken as a folder."""
        match = re.fullmatch(r"(.+):([0-9]{1,18}|best|last)", str(text), re.DOTALL)
        if not match or os.path.isdir(str(text)):
            return cls(RunFolder(text), "last")
        if match[2].isdigit():
            return cls(RunFolder(match[1]), int(match[2]))
        return cls(RunFolder(match[1]), "best" if match[2] == "best" else "last")

    @property
    def name(self) -> str:
        """The run's absolute path or URL, which a branch stores."""
        path = self.folder.path
        return str(path.resolve() if isinstance(path, Path) else path)


def _supports_locks(file: Path) -> bool:
    """Returns whether the file system has `flock`, which some Lustre and NFS mounts lack.

    There filelock would fall back to a marker file, which outlives a trainer that is killed.
    """
    if sys.platform != "win32":
        import fcntl

        with file.open("a+b") as opened:
            try:
                fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError as error:
                return error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
    return True


def _has_saved(status: dict[str, Any]) -> bool:
    """Whether a run with this status certainly had a checkpoint.

    While it is running, the step advances only at a checkpoint. A stop saves too, except for a
    second Ctrl-C, which leaves an empty reason.
    """
    if not status.get("step") or status.get("state") == "failed":
        return False
    return status.get("reason") != ""


def _has_content(file: Location) -> bool:
    return file.is_file() and file.stat().st_size > 0


def _read_json(path: Location) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        return dict(json.loads(read_bytes(path)))
    return {}


def _write_json(path: Location, content: dict[str, Any]) -> None:
    write_text(path, to_json(content, indent=2) + "\n")
