"""The best checkpoint, worked out from the log, so that no restart can forget it."""

import math
import re
from collections.abc import Collection, Iterable

from seedbed.errors import ConfigError, did_you_mean
from seedbed.scores import Scores
from seedbed.training.experiment import Experiment

_HIGHEST = re.compile(
    r"top[0-9]+|macro_(recall|f1)|(mask_|micro_|macro_)?ap[0-9]*|auc|accuracy"
    r"|(mask_)?(ap_(small|medium|large)|ar)"
)
_LOWEST = re.compile(r"loss|log_loss|nll|brier|ece|aurc|bits_per_token|mae|r?mse")


class Best:
    """Follows one score of one evaluation set. Of equal scores, the earlier is the best."""

    def __init__(self, experiment: Experiment) -> None:
        config, sets = experiment.checkpoint, experiment.eval_sets()
        named, _, self.score_name = (config.best or "").rpartition("/")
        held_out = [name for name, each in sets.items() if each.split != "train"]
        usual = [name for name in held_out if sets[name].split == "validation"] or held_out
        self.set_name = named or next(iter([*usual, *sets]), "")
        if not sets:
            raise ConfigError("checkpoint.best needs an evaluation set. Set data.validation.")
        if self.set_name not in sets:
            hint = did_you_mean(self.set_name, sets)
            raise ConfigError(f"checkpoint.best: there is no set {self.set_name}. {hint}")
        self.direction = config.best_is or _usual_direction(self.score_name)
        self._patience = config.patience
        self.step: int | None = None
        self.score = math.nan
        self._evaluations_since = 0

    def replay(self, rows: Iterable[Scores], saved: Collection[int]) -> None:
        """Starts again from a log. A step whose checkpoint is gone cannot be the best."""
        self.step, self._evaluations_since = None, 0
        for row in rows:
            self.add(row, row["step"] in saved)

    def add(self, row: Scores, eligible: bool = True) -> None:
        if row["split"] != self.set_name:
            return
        score, sign = row.get(self.score_name), 1 if self.direction == "highest" else -1
        self._evaluations_since += 1
        if not (eligible and isinstance(score, int | float) and math.isfinite(score)):
            return
        if self.step is None or sign * score > sign * self.score:
            self.step, self.score, self._evaluations_since = row["step"], score, 0

    @property
    def is_out_of_patience(self) -> bool:
        return self.step is not None and self._evaluations_since >= (self._patience or math.inf)

    def __str__(self) -> str:
        return f"{self.set_name}/{self.score_name} was best at step {self.step} ({self.score:.4f})"


def _usual_direction(name: str) -> str | None:
    return "highest" if _HIGHEST.fullmatch(name) else "lowest" if _LOWEST.fullmatch(name) else None
