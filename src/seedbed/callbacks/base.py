"""What a callback is, and what it sees."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from seedbed.config import Choice
from seedbed.scores import Scores
from seedbed.storage import Location


@dataclasses.dataclass
class LiveRun:
    """The run in progress, as a callback sees it."""

    path: Location
    config: Any
    """The `Experiment`."""
    step: int
    stop_reason: str | None = None

    def stop(self, reason: str = "a callback asked for it") -> None:
        """Saves and stops, on all hosts, before the next step. The same command resumes."""
        self.stop_reason = self.stop_reason or reason or "a callback asked for it"


class Callback:
    """Hooks that run between steps on the lead host. After a kill or a roll-back, steps repeat."""

    def on_start(self, run: LiveRun) -> None:
        """Is called before the first step, also when a run resumes."""

    def on_log(self, run: LiveRun, row: Scores) -> None:
        """Is called with each training row that is added to `metrics.jsonl`."""

    def on_evaluation(self, run: LiveRun, scores: Scores) -> None:
        """Is called with the scores of each evaluation set."""

    def on_checkpoint(self, run: LiveRun, step: int) -> None:
        """Is called when a checkpoint is complete, which may be some steps after `step`."""

    def on_end(self, run: LiveRun, state: str) -> None:
        """Is called when training ends. `state` is finished, stopped or failed."""


class CallbackConfig(Choice):
    """The settings of a callback, which an entry of `callbacks` selects by its `type`."""

    types: ClassVar[Mapping[str, str]] = {"mlflow": "seedbed.callbacks.mlflow:Mlflow"}

    @abc.abstractmethod
    def build(self) -> Callback:
        """Creates the callback, on the lead host only."""
