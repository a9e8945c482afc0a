"""The report panels of a model of tables: its curves, and the importance of each column."""

from collections.abc import Iterator

import numpy as np

from seedbed.data.tables.schema import Schema
from seedbed.errors import RunError
from seedbed.metrics.binary import RocCurve
from seedbed.task import Panel, ScoredSplit, panels
from seedbed.tasks.ranking.importance import SHUFFLES, permutation_importance
from seedbed.tasks.ranking.objectives import Objective
from seedbed.tasks.ranking.uncertainty import scored_rows

_KEY_SCORES = {
    "binary": ("auc", "log_loss", "ece", "calibration", "positive_rate"),
    "classes": ("accuracy", "log_loss", "ece"),
    "number": ("rmse", "mae"),
}
_GROUP_SCORES = ("ndcg", "mrr", "group_auc")
_QUANTILES = 20


def ranker_panels(split: ScoredSplit, schema: Schema, objective: Objective) -> Iterator[Panel]:
    """Runs the model on the split, and yields its scores, curves and column importances."""
    rows, predictions = scored_rows(split)
    if not all(np.isfinite(x).all() for x in predictions.values()):
        raise RunError("The scores are not finite. Try an earlier checkpoint, with --step.")
    labels, target = rows["label"], schema.target
    scores = split.scores()  # Its AUC ranks the logits, or follows `task.auc_thresholds`.
    names = (*_KEY_SCORES[target.type], *_GROUP_SCORES)
    yield panels.KeyScores({name: scores[name] for name in names if name in scores})
    if schema.weight:
        yield panels.Note(f"The scores are weighted by {schema.weight}, and the charts are not.")
    if target.type == "binary":
        yield from _binary_panels(labels > 0, predictions["score"], scores["auc"])
    elif target.type == "classes":
        yield _multi_class_panel(
            labels.astype(np.int64), predictions["probabilities"], target.classes
        )
    else:
        yield _regression_panel(labels, predictions["score"])

    importances, count = permutation_importance(split, schema, objective)
    header = ("column", f"rise in {objective.error_name}", "deviation")
    yield panels.Table("Permutation importance", header, importances)
    yield panels.Note(
        f"Each column was shuffled {SHUFFLES} times among {count:,} rows. Columns that say the "
        "same thing share their importance."
    )


def _binary_panels(
    is_positive: np.ndarray, probabilities: np.ndarray, auc: float
) -> Iterator[Panel]:
    bins = panels.CalibrationBins.of(probabilities, is_positive)
    diagram = panels.ReliabilityDiagram(bins, "predicted probability", "observed rate")
    if is_positive.all() or not is_positive.any():
        yield panels.Note("There is no ROC curve, as all the labels are the same.")
        yield panels.Row([diagram])
        return

    points = RocCurve.of(probabilities[is_positive], probabilities[~is_positive])
    x, y = np.r_[0, points.false_positive_rate], np.r_[0, points.recall]
    roc_curve = panels.Curve(f"auc {auc:.4f}", x, y)
    axes = ("false positive rate", "true positive rate")
    roc = panels.Chart("ROC curve", *axes, [roc_curve], unit_square=True, diagonal=True)
    name = f"average precision {points.average_precision():.4f}"
    pr_curve = panels.Curve(name, points.recall, points.precision)
    pr = panels.Chart("Precision and recall", "recall", "precision", [pr_curve], unit_square=True)
    yield panels.Row([roc, pr, diagram])


def _multi_class_panel(ids: np.ndarray, probabilities: np.ndarray, names: tuple[str, ...]) -> Panel:
    predicted = probabilities.argmax(1)
    bins = panels.CalibrationBins.of(probabilities.max(1), predicted == ids)
    diagram = panels.ReliabilityDiagram(bins, "confidence", "accuracy")
    return panels.Row([panels.ConfusionMatrix(ids, predicted, names), diagram])


def _regression_panel(labels: np.ndarray, predicted: np.ndarray) -> Panel:
    """Charts the labels of rows with like predictions, which should lie on the diagonal."""
    parts = np.array_split(np.argsort(predicted), min(_QUANTILES, len(labels)))
    x = np.array([predicted[part].mean() for part in parts])
    low, high = np.array([np.quantile(labels[part], (0.1, 0.9)) for part in parts]).T
    curves = [
        panels.Curve("mean", x, np.array([labels[part].mean() for part in parts])),
        panels.Curve("10th percentile", x, low),
        panels.Curve("90th percentile", x, high),
        panels.Curve("as predicted", x, x, panels.GREY),
    ]
    return panels.Row([panels.Chart("Labels by prediction", "predicted", "label", curves)])
