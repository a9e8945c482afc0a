"""Averages the train step's losses and scores between two lines of the log."""

import dataclasses
import math
from collections.abc import Mapping

from seedbed.metrics import Mean


@dataclasses.dataclass
class Meter:
    """Running sums of losses and scores. Checkpoints hold them, so a resumed run logs the same."""

    sums: dict[str, float] = dataclasses.field(default_factory=dict)
    steps: int = 0
    scores: dict[str, Mean] = dataclasses.field(default_factory=dict)

    def add(self, terms: Mapping[str, float]) -> None:
        """Adds one step's loss terms, unless their sum is not finite."""
        named = {f"loss/{name}": x for name, x in terms.items()} if len(terms) > 1 else {}
        losses = {"loss": sum(terms.values()), **named}
        if math.isfinite(losses["loss"]):  # Otherwise it is a float16 step that was skipped.
            self.sums = {name: self.sums.get(name, 0.0) + x for name, x in losses.items()}
            self.steps += 1

    def add_scores(self, scores: Mapping[str, Mean]) -> None:
        """Adds those of one step's training scores that are finite."""
        for name, (total, weight) in scores.items():
            score = Mean(float(total), float(weight))
            if math.isfinite(score.total):
                self.scores[name] = self.scores.get(name, Mean(0.0, 0.0)).merge(score)

    def drain(self) -> dict[str, float]:
        """Returns the means since the previous call, and resets the sums."""
        means = {name: total / self.steps for name, total in self.sums.items()}
        means |= {name: score.compute() for name, score in self.scores.items()}
        self.sums = {}
        self.steps = 0
        self.scores = {}
        return {"loss": math.nan} | means
