"""Mirrors a run to MLflow."""

import contextlib
import json
import logging
import time
from collections.abc import Iterator
from typing import Any

from seedbed.callbacks.base import Callback, CallbackConfig, LiveRun
from seedbed.config import setting
from seedbed.errors import InputError, RunError
from seedbed.scores import Scores
from seedbed.storage import write_text

logger = logging.getLogger(__name__)

_STATUS_BY_STATE = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_MAX_PARAMETER_LENGTH = 500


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
    def __init__(self, config: Mlflow, mlflow: Any) -> None:
        self._config, self._mlflow = config, mlflow
        self._last_steps: dict[str, int] = {}

    def on_start(self, run: LiveRun) -> None:
        try:
            self._client = self._mlflow.MlflowClient(self._config.tracking_uri)
            self._id = self._earlier_run(run) or self._new_run(run)
            self._client.update_run(self._id, "RUNNING", self._config.run_name)
            self._log_config(run.config.to_tree())
        except Exception as error:  # Each of MLflow's stores has errors of its own.
            raise RunError(f"MLflow: {error}\nCheck the callback's tracking_uri.") from error

    def on_log(self, run: LiveRun, row: Scores) -> None:
        numbers = {
            f"{row['split']}/{name}": value
            for name, value in row.items()
            if name not in ("step", "time") and isinstance(value, int | float)
        }
        now, metric = int(time.time() * 1000), self._mlflow.entities.Metric
        with _tolerating_an_outage():
            fresh = [key for key in numbers if run.step > self._last_step(key)]
            self._client.log_batch(self._id, [metric(k, numbers[k], now, run.step) for k in fresh])
            self._last_steps |= dict.fromkeys(fresh, run.step)

    def on_evaluation(self, run: LiveRun, scores: Scores) -> None:
        self.on_log(run, scores)

    def on_end(self, run: LiveRun, state: str) -> None:
        with _tolerating_an_outage():
            self._client.set_terminated(self._id, _STATUS_BY_STATE[state])

    def _earlier_run(self, run: LiveRun) -> str | None:
        try:
            run_id = str(json.loads((run.path / "mlflow.json").read_bytes())["run_id"])
            info = self._client.get_run(run_id).info
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        except self._mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        same = self._client.get_experiment(info.experiment_id).name == self._config.experiment
        return run_id if same and info.lifecycle_stage == "active" else None

    def _new_run(self, run: LiveRun) -> str:
        name = self._config.experiment
        known = self._client.get_experiment_by_name(name)
        experiment_id = known.experiment_id if known else self._client.create_experiment(name)
        made = self._client.create_run(experiment_id, run_name=run.path.name or None)
        write_text(run.path / "mlflow.json", json.dumps({"run_id": made.info.run_id}))
        return str(made.info.run_id)

    def _log_config(self, tree: dict[str, Any]) -> None:
        """MLflow's parameters cannot change, so a value that has changed becomes a tag."""
        # A tracking URI can hold a password.
        settings = dict(_flattened({k: v for k, v in tree.items() if k != "callbacks"}))
        known, entities = self._client.get_run(self._id).data.params, self._mlflow.entities
        new = [entities.Param(key, text) for key, text in settings.items() if key not in known]
        changed = [
            entities.RunTag(f"changed.{key}", text)
            for key, text in settings.items()
            if known.get(key, text) != text
        ]
        self._client.log_batch(self._id, params=new, tags=changed)

    def _last_step(self, key: str) -> int:
        """MLflow cannot forget a point, so the steps that a resumed run repeats are left out."""
        if key not in self._last_steps:
            history = self._client.get_metric_history(self._id, key)
            self._last_steps[key] = max((point.step for point in history), default=-1)
        return self._last_steps[key]


def _flattened(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in tree.items():
        if isinstance(value, dict) and value and all(str(key).isidentifier() for key in value):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            yield f"{prefix}{name}", text[:_MAX_PARAMETER_LENGTH]


@contextlib.contextmanager
def _tolerating_an_outage() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logger.warning("MLflow missed an update, and training goes on: %s", error)
