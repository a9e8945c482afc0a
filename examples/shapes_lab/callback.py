"""A callback: the steps that a run needed to reach each level of a score."""

import json
from typing import Any

from seedbed.callbacks import Callback, CallbackConfig, LiveRun
from seedbed.config import setting


class Milestones(CallbackConfig):
    score: str = setting("One that rises as the model learns.", default="top1")
    split: str = setting("The evaluation set to follow.", default="validation")
    levels: tuple[float, ...] = setting("The values to wait for.", min_length=1)

    def build(self) -> Callback:
        return _Milestones(self)


class _Milestones(Callback):
    def __init__(self, config: Milestones) -> None:
        self.config = config

    def on_evaluation(self, run: LiveRun, scores: dict[str, Any]) -> None:
        if scores["split"] != self.config.split:
            return
        # A callback is not in the checkpoint, so what must outlive a restart goes in a file.
        file = run.path / "milestones.json"
        earlier = json.loads(file.read_text()) if file.exists() else {}
        reached = {str(x): run.step for x in self.config.levels if scores[self.config.score] >= x}
        file.write_text(json.dumps(reached | earlier))
