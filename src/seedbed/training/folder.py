"""A run's folder: its files, and the lock that keeps a second trainer out."""

import contextlib
import datetime
import importlib.metadata
import json
import os
import platform
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import jax

from seedbed.checkpoints import CheckpointStore, durable
from seedbed.config.validation import validate
from seedbed.config.yaml_io import read_yaml
from seedbed.errors import InputError
from seedbed.training.experiment import Experiment

_PACKAGES = ("seedbed", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")
_IMAGE_PACKAGES = ("pillow", "opencv-python-headless")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        if "://" in str(path):
            raise InputError(f"{path}: a run folder must be a local path.")
        self.path = Path(os.path.expanduser(path))
        self.config_file = self.path / "config.yaml"
        self.metrics_file = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = CheckpointStore(self.path / "checkpoints")
        self._environment_file = self.path / "environment.json"
        self._status_file = self.path / "status.json"
        self._lock_file = self.path / ".lock"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, and so frees it when its process dies."""
        self._refuse_to_overwrite()
        lock = filelock.FileLock(self._lock_file, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            status = _read_json(self._status_file)
            owner = f" (process {status['pid']} on {status['host']})" if "pid" in status else ""
            raise InputError(
                f"{self.path}: another trainer is running here{owner}. "
                "Wait for it, stop it, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(
                f"{self.path}: cannot be used as a run folder: {error.strerror}. "
                "Choose another --out."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def read_config(self, overrides: Sequence[str] = ()) -> Experiment:
        if not self.config_file.is_file():
            raise InputError(
                f"{self.path}: is not a run folder, as it has no config.yaml. "
                "Give the folder that `seedbed train` had as --out."
            )
        return validate(read_yaml(self.config_file), Experiment, overrides)

    def write_config(self, experiment: Experiment) -> None:
        durable.write_text(self.config_file, experiment.to_yaml())

    def write_status(self, state: str, **details: Any) -> None:
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        owner = {"pid": os.getpid(), "host": socket.gethostname(), "updated": now}
        _write_json(self._status_file, {"state": state, **details, **owner})

    def write_environment(self) -> list[str]:
        """Returns what differs from the environment that was recorded before."""
        old, new = _read_json(self._environment_file), _environment()
        _write_json(self._environment_file, new)
        return [
            f"{key} {old[key]} -> {new[key]}" for key in new if old.get(key, new[key]) != new[key]
        ]

    def _refuse_to_overwrite(self) -> None:
        is_run = self._lock_file.exists() or "state" in _read_json(self._status_file)
        if is_run or any(self.checkpoints.folder.glob("*/manifest.json")):
            return
        files = (self.config_file, self.metrics_file, self._status_file, self._environment_file)
        for path in (*files, self.tensorboard, self.checkpoints.folder):
            if path.exists():
                raise InputError(
                    f"{self.path}: is not a run folder, and training would overwrite its "
                    f"{path.name}. Choose another --out."
                )


def _environment() -> dict[str, Any]:
    versions = {}
    for package in (*_PACKAGES, *_IMAGE_PACKAGES):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "device": jax.devices()[0].device_kind,
        **versions,
    }


def _read_json(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _write_json(path: Path, content: dict[str, Any]) -> None:
    durable.write_text(path, json.dumps(content, indent=2) + "\n")
