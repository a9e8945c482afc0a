"""The report panels of a classifier: what it confuses, how confident it is, and its mistakes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from seedbed.data import Source
from seedbed.errors import RunError, UnreadableRecordError
from seedbed.metrics.classes import ClassCounts
from seedbed.metrics.multi_label import BINS, PrecisionRecall
from seedbed.task import Panel, ScoredSplit, panels
from seedbed.task.panels import CalibrationBins, Caption

_MAX_TABLE_ROWS = 30
_MAX_MISTAKES = 12
_FRAMES_PER_VIDEO = 4
_SPARE = "(spare output)"


class LabelledBatch(NamedTuple):
    """The rows of a batch that are real and have a label."""

    ids: np.ndarray
    labels: np.ndarray
    """Class ids, or one row of booleans per example if there can be several labels."""
    logits: np.ndarray
    probabilities: np.ndarray


def classifier_panels(
    split: ScoredSplit, names: Sequence[str], multi_label: bool
) -> Iterator[Panel]:
    """Runs a classifier of images or videos on the split, and yields its panels."""
    make_panels = multi_label_panels if multi_label else single_label_panels
    return make_panels(_labelled_batches(split), names, split.source)


def single_label_panels(
    batches: Iterable[LabelledBatch], names: Sequence[str], source: Source
) -> Iterator[Panel]:
    """Yields the confusion matrix, the reliability diagram, the class scores and the mistakes."""

    def reduce(batch: LabelledBatch) -> tuple[np.ndarray, ...]:
        of_true_class = batch.probabilities[np.arange(len(batch.ids)), batch.labels]
        # The spare outputs of a wider head count as one more class.
        guesses = np.minimum(batch.logits.argmax(1), len(names))
        return batch.ids, batch.labels, guesses, batch.probabilities.max(1), of_true_class

    ids, actual, predicted, confidence, true_probability = _columns(map(reduce, batches))
    if predicted.max() == len(names):
        names = [*names, _SPARE]
    is_right = actual == predicted
    bins = CalibrationBins.of(confidence, is_right)
    counts = (np.bincount(x, minlength=len(names)) for x in (actual, predicted, actual[is_right]))
    per_class = dict(zip(names, ClassCounts(*counts).compute(), strict=True))
    present = {name: row for name, row in per_class.items() if row["examples"]}
    macro_f1 = float(np.mean([row["f1"] or 0 for row in present.values()]))

    yield panels.KeyScores({"top1": float(is_right.mean()), "macro_f1": macro_f1, "ece": bins.ece})
    matrix = panels.ConfusionMatrix(actual, predicted, names)
    yield panels.Row([matrix, panels.ReliabilityDiagram(bins, "confidence", "accuracy")])
    yield _class_table(present, "f1")

    wrong = np.flatnonzero(~is_right)
    order = np.lexsort((true_probability[wrong], -confidence[wrong]))
    captions = {}
    for row in wrong[order][:_MAX_MISTAKES]:
        captions[int(ids[row])] = [
            Caption("predicted", names[predicted[row]], confidence[row]),
            Caption("actual", names[actual[row]], true_probability[row]),
        ]
    yield from _mistakes(captions, len(wrong), source)


def multi_label_panels(
    batches: Iterable[LabelledBatch], names: Sequence[str], source: Source
) -> Iterator[Panel]:
    """Yields precision-recall curves, the reliability diagram, class scores and the mistakes."""
    count_outcomes = jax.jit(PrecisionRecall.of)
    counts = np.zeros((), int)

    def reduce(batch: LabelledBatch) -> tuple[np.ndarray, ...]:
        nonlocal counts
        probabilities, labels = batch.probabilities, batch.labels
        rows = np.arange(len(batch.ids))
        outcomes = count_outcomes(probabilities, labels, np.ones(len(rows), bool))
        counts = counts + np.asarray(outcomes.counts)
        top = batch.logits.argmax(1)
        worst = np.abs(probabilities - labels).argmax(1)
        at_top = probabilities[rows, top], labels[rows, top]
        at_worst = probabilities[rows, worst], labels[rows, worst]
        return batch.ids, worst, *at_top, *at_worst

    ids, worst_class, confidence, is_right, probability, is_true = _columns(map(reduce, batches))
    bins = CalibrationBins.of(confidence, is_right)
    scores = PrecisionRecall(counts).compute()
    yield panels.KeyScores({**scores, "top1": float(is_right.mean()), "ece": bins.ece})

    examples = counts[1].sum(1)[: len(names)]
    present = [n for n in np.argsort(-examples, kind="stable") if examples[n]]
    curves = [_curve("all classes", panels.GREY, counts.sum(1))] if present else []
    for colour, class_id in enumerate(present[: panels.COLOUR_COUNT]):
        curves.append(_curve(names[class_id], colour, counts[:, class_id]))
    chart = panels.Chart("Precision and recall", "recall", "precision", curves, unit_square=True)
    diagram = panels.ReliabilityDiagram(bins, "confidence in the top class", "accuracy")
    yield panels.Row([chart, diagram])
    if present:
        yield _class_table({names[n]: _outcomes(counts[:, n]) for n in sorted(present)}, "ap")

    errors = np.abs(probability - is_true)
    wrong = np.flatnonzero((probability >= 0.5) != is_true)
    captions = {}
    for row in wrong[np.argsort(-errors[wrong], kind="stable")][:_MAX_MISTAKES]:
        name = names[worst_class[row]] if worst_class[row] < len(names) else _SPARE
        prefix = "missed" if is_true[row] else "predicted"
        captions[int(ids[row])] = [Caption(prefix, name, probability[row])]
    yield from _mistakes(captions, len(wrong), source)


def _labelled_batches(split: ScoredSplit) -> Iterator[LabelledBatch]:
    for batch, predictions in split.predictions():
        labels, logits = batch["label"], predictions["logits"]
        kept = batch["valid"] & (labels.ndim == 2 or labels >= 0)
        if not np.isfinite(logits[kept]).all():
            raise RunError("The logits are not finite. Try an earlier checkpoint, with --step.")
        probabilities = predictions["probabilities"]
        yield LabelledBatch(batch["id"][kept], labels[kept], logits[kept], probabilities[kept])


def _columns(parts: Iterable[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    """Joins batches that were reduced first, as all the logits of 21,000 classes would not fit."""
    columns = [np.concatenate(each) for each in zip(*parts, strict=True)]
    if not len(columns[0]):
        raise RunError("No example has a label. Give --data with labelled ones.")
    return columns


def _class_table(scores: Mapping[str, Mapping[str, float | None]], sort_by: str) -> panels.Table:
    """Lists the scores of every class, or of only the worst if there are too many."""
    names, title = list(scores), "Scores by class"
    if len(names) > _MAX_TABLE_ROWS:
        title = f"The {_MAX_TABLE_ROWS} of {len(names):,} classes with the lowest {sort_by}"
        names = sorted(names, key=lambda name: scores[name][sort_by] or 0)[:_MAX_TABLE_ROWS]
    rows = [(name, *scores[name].values()) for name in names]
    return panels.Table(title, ("class", *scores[names[0]]), rows, collapsed=True)


def _curve(name: str, colour: int, counts: np.ndarray) -> panels.Curve:
    """Makes a precision-recall curve from the negatives and positives in each probability bin."""
    negatives, positives = counts[:, counts.any(0)][:, ::-1].cumsum(1)
    recall = positives / positives[-1]
    precision = positives / (positives + negatives)
    # It is drawn as steps, so that the area under it is the average precision.
    x = np.repeat([0, *recall], 2)[1:-1]
    return panels.Curve(f"{name}, ap {_outcomes(counts)['ap']:.4f}", x, precision.repeat(2), colour)


def _outcomes(counts: np.ndarray) -> dict[str, float | None]:
    """Returns one class's average precision, and its outcomes at a threshold of 0.5."""
    (_, false_positives), (missed, found) = counts.reshape(2, 2, BINS // 2).sum(2).tolist()
    ap = PrecisionRecall(counts[:, None]).compute()["micro_ap"]
    return {"ap": ap, "found at 0.5": found, "missed": missed, "false positives": false_positives}


def _mistakes(captions: Mapping[int, list[Caption]], total: int, source: Source) -> Iterator[Panel]:
    yield panels.Heading("Worst mistakes")
    if not total:
        yield panels.Note("There are none.")
        return
    yield panels.Note(
        f"{len(captions)} of {total:,}, the most confident first, with the model's probabilities."
    )
    yield panels.Gallery(
        panels.Card(_picture(source, index), panels.record_name(source, index), lines)
        for index, lines in captions.items()
    )


def _picture(source: Source, index: int) -> np.ndarray | list[np.ndarray] | str:
    """Returns a record's image, a few frames of its video, or why they cannot be read."""
    record = source.read(index)
    if "video" not in record:
        return np.asarray(record["image"])
    video = record["video"]
    positions = np.unique((np.arange(_FRAMES_PER_VIDEO) + 0.5) * len(video) // _FRAMES_PER_VIDEO)
    try:
        return list(video.frames(positions.astype(int).tolist()))
    except UnreadableRecordError as error:  # The model saw other frames.
        return f"It {error}."
