"""A run's folder: its files, and the lock that keeps a second trainer out."""

import contextlib
import datetime
import json
import os
import re
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import filelock

from seedbed.checkpoints import Checkpoint, open_store
from seedbed.config.validation import validate
from seedbed.config.yaml_io import read_yaml
from seedbed.errors import InputError, explained
from seedbed.scores import to_json
from seedbed.storage import Location, locate, read_bytes, write_text
from seedbed.storage.lease import Lease
from seedbed.training.best import Best
from seedbed.training.experiment import Experiment
from seedbed.training.history import METRICS, TENSORBOARD, read_rows
from seedbed.training.recovery import Recovery

Step = int | Literal["last", "best"]


class RunFolder:
    def __init__(self, path: str | Location) -> None:
        self.path = locate(path)
        self.config_file = self.path / "config.yaml"
        self.metrics_file = self.path / METRICS
        self.checkpoints = open_store(self.path / "checkpoints")
        self._environment_file = self.path / "environment.json"
        self._recoveries_file = self.path / "recoveries.json"
        self._status_file = self.path / "status.json"
        self._lock_file = self.path / ".lock"
        self._lease: Lease | None = None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            try:
                self._refuse_to_overwrite()
                is_ours = self._acquire(stack)
            except Exception as error:
                if isinstance(error, InputError) or not explained(error):
                    raise
                raise InputError(
                    f"{self.path}: cannot be used as a run folder: "
                    f"{getattr(error, 'strerror', None) or error}. Choose another --out, or check "
                    "its permissions."
                ) from error
            if not is_ours:
                status = self.read_status()
                owner = f" (process {status['pid']} on {status['host']})" if "pid" in status else ""
                raise InputError(
                    f"{self.path}: another trainer is running here{owner}. "
                    "Wait for it, stop it, or choose another --out."
                )
            yield

    def check_lock(self) -> None:
        """A lease, unlike a lock on a disk, can be lost while its holder is stalled."""
        if self._lease:
            self._lease.check()

    def read_config(self, overrides: Sequence[str] = ()) -> Experiment:
        if not self.config_file.is_file():
            raise InputError(
                f"{self.path}: is not a run folder, as it has no config.yaml. "
                "Give the folder that `seedbed train` had as --out."
            )
        return validate(read_yaml(cast(Path, self.config_file)), Experiment, overrides)

    def write_config(self, experiment: Experiment) -> None:
        write_text(self.config_file, experiment.to_yaml())

    def read_checkpoint(self, step: Step) -> Checkpoint:
        if step == "best":
            step = self._best_step()
        checkpoint = self.checkpoints.newest() if step == "last" else self.checkpoints.read(step)
        if checkpoint is None:
            raise InputError(f"{self.path}: has no checkpoint yet. Let it train until it saves.")
        return checkpoint

    def read_status(self) -> dict[str, Any]:
        return _read_json(self._status_file)

    def write_status(self, state: str, **details: Any) -> None:
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        owner = {"pid": os.getpid(), "host": socket.gethostname(), "updated": now}
        _write_json(self._status_file, {"state": state, **details, **owner})

    def write_environment(self, new: dict[str, Any]) -> list[str]:
        """Returns what differs from the environment that was recorded before."""
        old = _read_json(self._environment_file)
        _write_json(self._environment_file, new)
        return [
            f"{key} {old[key]} -> {new[key]}" for key in new if old.get(key, new[key]) != new[key]
        ]

    def read_recoveries(self) -> list[Recovery]:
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
        if recoveries or self._recoveries_file.exists():
            _write_json(self._recoveries_file, {"recoveries": [x._asdict() for x in recoveries]})

    def _best_step(self) -> int:
        config = self.read_config()
        if not config.checkpoint.best:
            raise InputError(
                f"{self.path}: was trained without checkpoint.best, so no checkpoint is the best. "
                "Use the last, or a step's number."
            )
        best = Best(config)
        best.replay(read_rows(self.metrics_file), self.checkpoints.steps())
        if best.step is None:
            raise InputError(f"{self.path}: none of its checkpoints has been evaluated yet.")
        return best.step

    def _acquire(self, stack: contextlib.ExitStack) -> bool:
        if not isinstance(self._lock_file, Path):
            self._lease = Lease(self._lock_file)
            if is_ours := self._lease.acquire():
                stack.callback(self._lease.release)
            return is_ours
        self.path.mkdir(parents=True, exist_ok=True)
        try:  # The operating system holds the lock, and so frees it when its process dies.
            stack.enter_context(filelock.FileLock(self._lock_file, blocking=False))
        except filelock.Timeout:
            return False
        return True

    def _refuse_to_overwrite(self) -> None:
        if self._lock_file.exists() or "state" in self.read_status():
            return
        store = self.checkpoints
        if any((store.folder / str(step) / "manifest.json").exists() for step in store.steps()):
            return
        files = (self.config_file, self.metrics_file, self._status_file, self._environment_file)
        for path in (*files, self._recoveries_file, self.path / TENSORBOARD, store.folder):
            if path.exists():
                raise InputError(
                    f"{self.path}: is not a run folder, and training would overwrite its "
                    f"{path.name}. Choose another --out."
                )


class Origin(NamedTuple):
    """The run and the step that `--from` or `init.weights` names."""

    folder: RunFolder
    step: Step

    @classmethod
    def parse(cls, text: str | Location) -> "Origin":
        match = re.fullmatch(r"(.+):([0-9]{1,18}|best|last)", str(text), re.DOTALL)
        if not match or os.path.isdir(str(text)):
            return cls(RunFolder(text), "last")
        step: Step = (
            int(match[2]) if match[2].isdigit() else "best" if match[2] == "best" else "last"
        )
        return cls(RunFolder(match[1]), step)

    @property
    def name(self) -> str:
        path = self.folder.path
        return str(path.resolve() if isinstance(path, Path) else path)


def _read_json(path: Location) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        return dict(json.loads(read_bytes(path)))
    return {}


def _write_json(path: Location, content: dict[str, Any]) -> None:
    write_text(path, to_json(content, indent=2) + "\n")
