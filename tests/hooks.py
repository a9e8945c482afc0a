"""Callbacks as a user's own package would define them, and a task with scripted scores."""

import os
import resource
import signal
import time

import outside

from seedbed.callbacks import Callback, CallbackConfig

EVENTS = []
SCORES = []


class Recorder(CallbackConfig):
    stop_on: str | None = None
    stop_at: int = 0

    def build(self):
        return _Recorder(self)


class _Recorder(Callback):
    def __init__(self, config):
        self.config = config

    def note(self, run, *event):
        EVENTS.append(event)
        if event[0] == self.config.stop_on and run.step == self.config.stop_at:
            run.stop("enough")

    def on_start(self, run):
        self.note(run, "start", run.step)

    def on_log(self, run, row):
        self.note(run, "log", row["step"])

    def on_evaluation(self, run, scores):
        self.note(run, "evaluation", scores["step"], scores["split"])

    def on_checkpoint(self, run, step):
        assert (run.path / "checkpoints" / str(step) / "manifest.json").exists()
        self.note(run, "checkpoint", step)

    def on_end(self, run, state):
        self.note(run, "end", state)


class Mishap(CallbackConfig):
    """Strikes its own process when the step is logged."""

    step: int
    kind: str

    def build(self):
        return _Mishap(self)


class _Mishap(Callback):
    def __init__(self, config):
        self.config = config

    def on_log(self, run, row):
        if run.step != self.config.step:
            return
        if self.config.kind == "full disk":  # The kernel then refuses every write past 40 kB.
            while not (run.path / "checkpoints" / str(run.step // 10 * 10)).exists():
                time.sleep(0.01)  # The save before may still be under way.
            resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, resource.RLIM_INFINITY))
        elif self.config.kind == "bug":
            raise ZeroDivisionError("a bug of the user's")
        else:
            os.kill(os.getpid(), signal.SIGKILL)


class Scripted(outside.RatingConfig):
    """Each evaluation takes its `accuracy` from SCORES."""

    def build(self):
        task = super().build()
        task.scores = lambda metrics: {
            "accuracy": SCORES.pop(0) if metrics["mae"].weight > 1 else 0.0,
            "oddness": 0.0,
        }
        return task
