"""The best checkpoint, worked out from the log, so that no restart can forget it."""

import math
import re
from collections.abc import Collection, Iterable

from seedbed.errors import ConfigError, InputError, did_you_mean
from seedbed.experiment.config import Experiment
from seedbed.scores import Scores

_HIGHEST = re.compile(
    r"top[0-9]+|macro_(recall|f1)|(mask_|micro_|macro_)?ap[0-9]*|(group_)?auc|accuracy|ndcg|mrr"
    r"|(mask_)?(ap_(small|medium|large)|ar)"
)
_LOWEST = re.compile(r"loss|log_loss|nll|brier|ece|aurc|bits_per_(token|byte)|perplexity|mae|r?mse")


class Best:
    """Follows one score of one evaluation set. Of equal scores, the earlier is the best.

    Scores of different data are never compared: when the set's content changes, the contest starts
    again. Scores of the test split do not enter it.
    """

    step: int | None
    score: float
    _evaluations_since: int

    def __init__(self, experiment: Experiment) -> None:
        config, sets = experiment.checkpoint, experiment.eval_sets()
        if not sets:
            raise ConfigError(
                "checkpoint.best needs an evaluation set. Set data.validation or data.holdout, or "
                "set checkpoint.best=null."
            )
        named, _, self.score_name = (config.best or "").rpartition("/")
        preference = {"validation": 0, "test": 2, "train": 3}
        self.set_name = named or min(sets, key=lambda name: preference.get(sets[name].split, 1))
        if self.set_name not in sets:
            hint = did_you_mean(self.set_name, sets)
            raise ConfigError(f"checkpoint.best: there is no set {self.set_name}. {hint}")
        self.is_on_test = sets[self.set_name].split == "test"
        self.direction = config.best_is or _usual_direction(self.score_name)
        self._patience = config.patience
        self._earlier_winners: list[int] = []
        self._content: str | None = None
        self._start_contest()

    def replay(self, rows: Iterable[Scores], saved: Collection[int]) -> None:
        """Starts again from a log. A step whose checkpoint is gone cannot be the best."""
        self._earlier_winners, self._content = [], None
        self._start_contest()
        saved = set(saved)
        for row in rows:
            self.add(row, row["step"] in saved)

    def add(self, row: Scores, eligible: bool = True) -> None:
        """Takes the next row of the log."""
        if row["split"] != self.set_name:
            return
        # Seedbed 0.1 let the test split choose, and its choice still opens. Its rows have no total.
        if self.is_on_test and "total" in row:
            return
        if content := row.get("content"):
            if self._content not in (None, content):
                self._earlier_winners = self.winners
                self._start_contest()
            self._content = content
        self._evaluations_since += 1
        score = row.get(self.score_name)
        if not (isinstance(score, int | float) and math.isfinite(score)):
            return
        self._scores[row["step"]] = score
        if eligible and (self.step is None or self._sign * score > self._sign * self.score):
            self.step, self.score, self._evaluations_since = row["step"], score, 0

    def score_at(self, step: int) -> float | None:
        """Returns a step's score, if it has one that can be compared with the best."""
        return self._scores.get(step)

    def beats(self, score: float) -> bool:
        """Says whether the best score is better than this one."""
        return self._sign * self.score > self._sign * score

    @property
    def rule(self) -> tuple[str, str, str | None]:
        """What decides the contest: the set, the score and its direction."""
        return self.set_name, self.score_name, self.direction

    @property
    def winners(self) -> list[int]:
        """The best step for each content that the set has had."""
        return [step for step in (*self._earlier_winners, self.step) if step is not None]

    @property
    def is_out_of_patience(self) -> bool:
        """Whether `checkpoint.patience` evaluations have passed without a new best."""
        return self.step is not None and self._evaluations_since >= (self._patience or math.inf)

    def __str__(self) -> str:
        return f"{self.set_name}/{self.score_name} was best at step {self.step} ({self.score:.4f})"

    @property
    def _sign(self) -> int:
        return 1 if self.direction == "highest" else -1

    def _start_contest(self) -> None:
        self.step = None
        self.score = math.nan
        self._scores: dict[int, float] = {}
        self._evaluations_since = 0


def best_step(
    run: str, experiment: Experiment, rows: Iterable[Scores], saved: Collection[int]
) -> int:
    """Returns the step that `--step best` selects, or raises an error that says why none is."""
    if not experiment.checkpoint.best:
        raise InputError(
            f"{run}: was trained without checkpoint.best, so no checkpoint is the best. "
            "Use the last, or a step's number."
        )
    best = Best(experiment)
    best.replay(rows, saved)
    if best.step is None:
        raise InputError(f"{run}: none of its checkpoints has been evaluated yet.")
    return best.step


def _usual_direction(name: str) -> str | None:
    if _HIGHEST.fullmatch(name):
        return "highest"
    return "lowest" if _LOWEST.fullmatch(name) else None
