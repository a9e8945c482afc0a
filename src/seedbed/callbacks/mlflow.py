"""Mirrors a run to MLflow. A thread does the talking, so that training never waits on a server."""

import contextlib
import json
import logging
import threading
import time
import urllib.parse
from collections.abc import Iterator
from typing import Any

from seedbed.callbacks.base import Callback, CallbackConfig, LiveRun
from seedbed.config import setting
from seedbed.credentials import redact, redact_tree
from seedbed.errors import InputError, RunError
from seedbed.scores import Scores
from seedbed.storage import read_bytes, write_text

logger = logging.getLogger(__name__)

_STATUS_BY_STATE = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_MAX_PARAMETER_LENGTH = 500
_SECONDS_TO_WAIT_AT_THE_END = 3.0
_SECONDS_BETWEEN_ATTEMPTS = 10.0


class Mlflow(CallbackConfig):
    """Logs the config and the metrics. A resumed run goes on in the same MLflow run."""

    tracking_uri: str | None = setting(
        "Such as sqlite:///mlflow.db. Unset: MLflow's own default, or MLFLOW_TRACKING_URI.",
        default=None,
    )
    experiment: str = setting("Made if it does not exist.", default="seedbed", min_length=1)
    run_name: str | None = setting("Unset: the run folder's name.", default=None)

    def build(self) -> Callback:
        try:
            import mlflow
        except ImportError:
            raise InputError("The mlflow callback needs: pip install 'seedbed[mlflow]'") from None
        return _Mirror(self, mlflow)


class _Mirror(Callback):
    """Queues the log's rows, and sends them from a thread until the run ends."""

    def __init__(self, config: Mlflow, mlflow: Any) -> None:
        self._config, self._mlflow = config, mlflow
        self._rows: list[Scores] = []
        self._final_state: str | None = None
        self._changed = threading.Condition()
        self._has_warned = self._is_delivered = False

    def on_start(self, run: LiveRun) -> None:
        self._tracked = _TrackedRun(self._config, self._mlflow, run)
        uri = self._config.tracking_uri or self._mlflow.get_tracking_uri()
        self._is_local = _is_local(uri)
        if self._is_local:  # A file has no outages, so a failure is a mistake in the config.
            try:
                self._tracked.connect()
            except Exception as error:  # Each of MLflow's stores has errors of its own.
                cause = redact(str(error))
                raise RunError(f"MLflow: {cause}\nCheck the callback's tracking_uri.") from error
        self._rows = list(_logged_rows(run))  # MLflow may have missed some of them.
        self._sender = threading.Thread(target=self._send, name="seedbed-mlflow", daemon=True)
        self._sender.start()

    def on_log(self, run: LiveRun, row: Scores) -> None:
        with self._changed:
            self._rows.append({"time": time.time()} | row | {"step": run.step})
            self._changed.notify()

    def on_evaluation(self, run: LiveRun, scores: Scores) -> None:
        self.on_log(run, scores)

    def on_end(self, run: LiveRun, state: str) -> None:
        with self._changed:
            self._final_state = state
            self._changed.notify()
        self._sender.join(None if self._is_local else _SECONDS_TO_WAIT_AT_THE_END)
        self._tracked.is_abandoned = True
        if not self._is_delivered:
            logger.warning(
                "MLflow did not receive the whole log, which is in metrics.jsonl. "
                "Once MLflow answers, run the same command again to send the rest."
            )

    def _send(self) -> None:
        while not (self._is_delivered or self._tracked.is_abandoned):
            with self._changed:
                rows, state = self._rows[:], self._final_state
            try:
                self._tracked.connect()
                self._tracked.log(rows)
                if state:
                    self._tracked.end(state)
            except Exception as error:
                self._warn_once(error)
                if state:
                    return
                with self._changed:
                    self._changed.wait_for(lambda: self._final_state, _SECONDS_BETWEEN_ATTEMPTS)
            else:
                self._is_delivered = state is not None
                with self._changed:
                    del self._rows[: len(rows)]
                    self._changed.wait_for(lambda: self._rows or self._final_state)

    def _warn_once(self, error: Exception) -> None:
        if not (self._has_warned or self._tracked.is_abandoned):
            self._has_warned = True
            logger.warning(
                "MLflow failed, and training goes on while it is tried again: %s",
                redact(str(error)),
            )


class _TrackedRun:
    """The run's counterpart in MLflow. Every method may block for as long as the server likes."""

    def __init__(self, config: Mlflow, mlflow: Any, run: LiveRun) -> None:
        self._config, self._mlflow, self._run = config, mlflow, run
        self._id: str | None = None
        self._is_connected = False
        self._last_steps: dict[str, int] = {}
        self.is_abandoned = False
        """Training has ended, and no longer holds the lock on the run folder."""

    def connect(self) -> None:
        if self._is_connected:
            return
        self._client = self._mlflow.MlflowClient(self._config.tracking_uri)
        self._id = self._id or self._earlier_run() or self._new_run()
        self._client.update_run(self._id, "RUNNING", self._config.run_name)
        known = self._client.get_run(self._id).data
        self._keys_with_history = set(known.metrics)
        self._log_config(known.params)
        self._is_connected = True

    def log(self, rows: list[Scores]) -> None:
        """MLflow cannot forget a point, so the steps that a resumed run repeats are left out."""
        points, last_steps = [], dict[str, int]()
        for row in rows:
            step, milliseconds = row["step"], int(row["time"] * 1000)
            for name, value in row.items():
                if name in ("step", "time") or not isinstance(value, int | float):
                    continue
                key = f"{row['split']}/{name}"
                if step > last_steps.get(key, self._last_step(key)):
                    points.append(self._mlflow.entities.Metric(key, value, milliseconds, step))
                    last_steps[key] = step
        try:
            if points:
                self._client.log_batch(self._id, points)
        except self._mlflow.MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            # Sending these again would fail again, and hold up all later rows.
            logger.warning("MLflow refused some metrics: %s", redact(str(error)))
        self._last_steps |= last_steps

    def end(self, state: str) -> None:
        self._client.set_terminated(self._id, _STATUS_BY_STATE[state])

    def _earlier_run(self) -> str | None:
        try:
            run_id = str(json.loads(read_bytes(self._run.path / "mlflow.json"))["run_id"])
            info = self._client.get_run(run_id).info
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        except self._mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        same = self._client.get_experiment(info.experiment_id).name == self._config.experiment
        return run_id if same and info.lifecycle_stage == "active" else None

    def _new_run(self) -> str:
        name, folder = self._config.experiment, self._run.path
        known = self._client.get_experiment_by_name(name)
        experiment_id = known.experiment_id if known else self._client.create_experiment(name)
        made = self._client.create_run(experiment_id, run_name=folder.name or None)
        if not self.is_abandoned:
            write_text(folder / "mlflow.json", json.dumps({"run_id": made.info.run_id}))
        return str(made.info.run_id)

    def _log_config(self, known: dict[str, str]) -> None:
        """MLflow's parameters cannot change, so a value that has changed becomes a tag."""
        tree, entities = redact_tree(self._run.config.to_tree()), self._mlflow.entities
        settings = dict(_flattened({k: v for k, v in tree.items() if k != "callbacks"}))
        new = [entities.Param(key, text) for key, text in settings.items() if key not in known]
        changed = [
            entities.RunTag(f"changed.{key}", text)
            for key, text in settings.items()
            if known.get(key, text) != text
        ]
        self._client.log_batch(self._id, params=new, tags=changed)

    def _last_step(self, key: str) -> int:
        if key not in self._last_steps:
            has_history = key in self._keys_with_history
            history = self._client.get_metric_history(self._id, key) if has_history else []
            self._last_steps[key] = max((point.step for point in history), default=-1)
        return self._last_steps[key]


def _is_local(uri: str) -> bool:
    """Whether the store is a folder or an SQLite file, rather than a server."""
    if uri.startswith("databricks"):
        return False
    try:
        parts = urllib.parse.urlsplit(uri)
    except ValueError:
        return False
    return not parts.netloc and not parts.scheme.startswith(("postgres", "mysql", "mssql"))


def _logged_rows(run: LiveRun) -> Iterator[Scores]:
    with contextlib.suppress(FileNotFoundError):
        for line in read_bytes(run.path / "metrics.jsonl").splitlines():
            with contextlib.suppress(ValueError, KeyError, TypeError):
                if (row := json.loads(line))["step"] <= run.step and "split" in row:
                    yield {"time": time.time()} | row


def _flattened(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in tree.items():
        if isinstance(value, dict) and value and all(str(key).isidentifier() for key in value):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            yield f"{prefix}{name}", text[:_MAX_PARAMETER_LENGTH]
