"""A click model: its ROC curve, its precision and recall, and its calibration."""

from collections.abc import Iterator

import numpy as np

from seedbed.errors import RunError
from seedbed.inference.evaluation import Evaluation
from seedbed.reports.charts import COLOURS, Bins, Line, in_unit_square, reliability
from seedbed.reports.markup import Html, note, tag, tiles
from seedbed.runs import Run


def panel(run: Run, evaluator: Evaluation) -> Iterator[Html]:
    parts = [
        (batch["label"][batch["valid"]] > 0, found["score"][batch["valid"]])
        for batch, found in evaluator.predictions()
    ]
    clicked, chances = map(np.concatenate, zip(*parts, strict=True))
    if not np.isfinite(chances).all():
        raise RunError("The scores are not finite. Try an earlier checkpoint, with --step.")
    scores = evaluator.scores()  # Its AUC ranks the logits, or by `task.auc_thresholds`.
    yield tiles({k: scores[k] for k in ("auc", "log_loss", "ece", "calibration", "positive_rate")})
    diagram = reliability(Bins.of(chances, clicked), "predicted chance", "observed rate")
    if clicked.all() or not clicked.any():
        yield note("There is no ROC curve, as all the labels are the same.")
        yield tag("div.charts", diagram)
        return
    false_alarms, recall, precision = operating_points(clicked, chances)
    roc = Line(f"auc {scores['auc']:.4f}", COLOURS[0], np.r_[0, false_alarms], np.r_[0, recall])
    ap = f"average precision {np.diff(recall, prepend=0) @ precision:.4f}"
    trade = Line(ap, COLOURS[0], recall, precision)
    yield tag(
        "div.charts",
        in_unit_square("ROC curve", "false positive rate", "true positive rate", [roc], True),
        in_unit_square("Precision and recall", "recall", "precision", [trade]),
        diagram,
    )


def operating_points(clicked: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, ...]:
    """The false positive rate, recall and precision at each distinct score, from the highest."""
    _, places, sizes = np.unique(-chances, return_inverse=True, return_counts=True)
    hits, called = np.bincount(places, clicked).cumsum(), sizes.cumsum()
    return (called - hits) / (called - hits)[-1], hits / hits[-1], hits / called
