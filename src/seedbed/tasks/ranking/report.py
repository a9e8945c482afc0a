"""The report panels of a click model: its ROC curve, precision and recall, and calibration."""

from collections.abc import Iterator

import numpy as np

from seedbed.errors import RunError
from seedbed.metrics.binary import RocCurve
from seedbed.task import Panel, ScoredSplit, panels

_KEY_SCORES = ("auc", "log_loss", "ece", "calibration", "positive_rate")


def ranker_panels(split: ScoredSplit) -> Iterator[Panel]:
    """Runs a click model on the split, and yields its scores and curves."""
    clicked, probabilities = _labels_and_probabilities(split)
    scores = split.scores()  # Its AUC ranks the logits, or follows `task.auc_thresholds`.
    yield panels.KeyScores({name: scores[name] for name in _KEY_SCORES})

    bins = panels.CalibrationBins.of(probabilities, clicked)
    diagram = panels.ReliabilityDiagram(bins, "predicted probability", "observed rate")
    if clicked.all() or not clicked.any():
        yield panels.Note("There is no ROC curve, as all the labels are the same.")
        yield panels.Row([diagram])
        return

    points = RocCurve.of(probabilities[clicked], probabilities[~clicked])
    x, y = np.r_[0, points.false_positive_rate], np.r_[0, points.recall]
    roc_curve = panels.Curve(f"auc {scores['auc']:.4f}", x, y)
    axes = ("false positive rate", "true positive rate")
    roc = panels.Chart("ROC curve", *axes, [roc_curve], unit_square=True, diagonal=True)
    name = f"average precision {points.average_precision():.4f}"
    pr_curve = panels.Curve(name, points.recall, points.precision)
    pr = panels.Chart("Precision and recall", "recall", "precision", [pr_curve], unit_square=True)
    yield panels.Row([roc, pr, diagram])


def _labels_and_probabilities(split: ScoredSplit) -> tuple[np.ndarray, np.ndarray]:
    labels, scores = [], []
    for batch, predictions in split.predictions():
        labels.append(batch["label"][batch["valid"]] > 0)
        scores.append(predictions["score"][batch["valid"]])
    probabilities = np.concatenate(scores)
    if not np.isfinite(probabilities).all():
        raise RunError("The scores are not finite. Try an earlier checkpoint, with --step.")
    return np.concatenate(labels), probabilities
