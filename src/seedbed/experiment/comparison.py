"""Whether a run has a better checkpoint than the one in use."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from seedbed.checkpoints import CheckpointConfig, open_store
from seedbed.experiment.best import Best
from seedbed.experiment.config import Experiment
from seedbed.scores import HEADLINES, Scores
from seedbed.storage import Location


class Comparison(NamedTuple):
    """How the checkpoint in use compares with the run's other checkpoints."""

    message: str
    better_step: int | None = None


def compare_checkpoints(
    experiment: Experiment, rows: Sequence[Scores], saved: Collection[int], step: int
) -> Comparison | None:
    """Judges by `checkpoint.best`, or else by the task's usual score on the validation set.

    Returns None when there is nothing to judge by. The test split never counts.
    """
    best = _contest(experiment, rows)
    if best is None:
        return None
    best.replay(rows, saved)
    if best.step is None:
        return None
    metric, own = f"{best.set_name} {best.score_name}", best.score_at(step)
    if own == best.score:
        return Comparison(f"No saved checkpoint has a better {metric} than step {step}.")
    flag = "--step best" if experiment.checkpoint.best else f"--step {best.step}"
    if own is None:
        return Comparison(
            f"Step {step} has no {metric} to compare. The best saved checkpoint is step "
            f"{best.step}, with {best.score:.4f}; {flag} selects it."
        )
    if not best.beats(own):  # The step was evaluated, but its checkpoint is gone.
        return None
    return Comparison(
        f"Step {best.step} is better than step {step}: its {metric} is {best.score:.4f}, against "
        f"{own:.4f}. {flag} selects it.",
        best.step,
    )


def comparison_message(
    run: Location, experiment: Experiment, rows: Sequence[Scores], step: int
) -> str | None:
    """Compares `step` with the checkpoints that a run folder holds now, in a sentence."""
    if not rows:  # An export or a published model has no log, and no other checkpoints.
        return None
    saved = open_store(run / "checkpoints").steps()
    comparison = compare_checkpoints(experiment, rows, saved, step)
    return comparison.message if comparison else None


def _contest(experiment: Experiment, rows: Sequence[Scores]) -> Best | None:
    if not experiment.eval_sets():
        return None
    best = Best(experiment)
    if best.is_on_test:
        return None
    if experiment.checkpoint.best:
        return best
    if experiment.eval_set(best.set_name).split == "train":
        return None
    latest = next((row for row in reversed(rows) if row["split"] == best.set_name), {})
    name = next((name for name in HEADLINES if latest.get(name) is not None), None)
    return Best(experiment.replace(checkpoint=CheckpointConfig(best=name))) if name else None
