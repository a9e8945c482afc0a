"""The report panels of a detector: COCO's curves, its operating point, and annotated images."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from seedbed.data import Record
from seedbed.data.objects import masks
from seedbed.scores import Scores
from seedbed.task import Panel, ScoredSplit, panels
from seedbed.task.panels import COLOUR_COUNT
from seedbed.task.thresholds import BEST_THRESHOLD, Threshold
from seedbed.tasks.detection import mistakes
from seedbed.tasks.detection.classes import Classes
from seedbed.tasks.detection.nms import SelectionConfig
from seedbed.tasks.detection.operating_point import (
    MatchedImage,
    OperatingCurve,
    with_operating_point,
)
from seedbed.tasks.detection.results import SHOWN_SCORE, detections_in, worth_showing
from seedbed.tasks.detection.scoring import Scorer

_SCENE_COUNT = 6
_RECALLS = np.linspace(0, 1, 101)
_IOU_RANGES = {"IoU 0.5": slice(0, 1), "IoU 0.75": slice(5, 6), "IoU 0.5 to 0.95": slice(None)}


class CurveScorer(Scorer):
    """A scorer that keeps the precision by IoU, recall and class, which its scores average."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.precision: dict[str, np.ndarray] = {}

    def curves(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        precision, recall = super().curves(kind)
        self.precision["Boxes" if kind == "bbox" else "Masks"] = precision[..., 0]
        return precision, recall


def detector_panels(
    split: ScoredSplit,
    names: Sequence[str],
    category_ids: Sequence[int] | None,
    has_masks: bool,
    selection: SelectionConfig,
) -> Iterator[Panel]:
    """Runs a detector on the split, and yields its scores, its curves and some detections."""
    source = split.source
    scorer = CurveScorer(names, has_masks, selection.limit)
    classes = Classes(names, category_ids)
    matched = {}
    for index, detections in _detections(split):
        record = source.read(index)
        class_ids = classes.ids_of(record["objects"].categories)
        scorer.add(record["image"].shape[:2], record["objects"], class_ids, detections)
        matched[index] = MatchedImage(record["objects"], class_ids, detections)

    images = list(matched.values())
    curve = OperatingCurve(images, names, selection.min_score)
    point = curve.scores(split.threshold)
    scores = with_operating_point(scorer.scores(), point)
    per_class = scores.pop("per_class")
    by_count = sorted(range(len(names)), key=lambda n: -per_class[names[n]]["objects"])
    colours = {class_id: rank % COLOUR_COUNT for rank, class_id in enumerate(by_count)}
    by_size = ("_small", "_medium", "_large")
    yield panels.KeyScores({name: x for name, x in scores.items() if not name.endswith(by_size)})
    yield panels.Note(_threshold_note(split.threshold, point[BEST_THRESHOLD]))
    threshold = point[BEST_THRESHOLD] or SHOWN_SCORE
    charts = [mistakes.threshold_chart(curve, threshold)]
    for kind, precision in scorer.precision.items():
        charts += _charts(kind, precision, names, colours)
    yield panels.Row(charts)
    yield from mistakes.confusion_panels(images, names, threshold)
    rows = [(name, *row.values()) for name, row in per_class.items() if row["objects"]]
    yield panels.Table("Scores by class", ("class", *per_class[names[0]]), rows, collapsed=True)
    yield from mistakes.worst_image_panels(source, matched, names, threshold)

    yield panels.Heading("Detections")
    has_threshold = point[BEST_THRESHOLD] is not None
    which = "the detections at the threshold" if has_threshold else "its best three detections"
    yield panels.Note(
        f"These images are spread over the set. Each shows {which}. The ground truth is dashed."
    )
    wanted = np.linspace(0, len(source) - 1, _SCENE_COUNT).round()
    shown = {
        index: worth_showing(image.detections, threshold) if has_threshold else image.detections[:3]
        for index, image in matched.items()
        if index in wanted
    }
    yield panels.Scenes(
        scene(source.read(index), panels.record_name(source, index), detections, names, colours)
        for index, detections in shown.items()
    )


def mean_curve(name: str, colour: int, precision: np.ndarray) -> panels.Curve | None:
    """Averages over the IoUs and the classes that have objects, so the curve's mean is their AP."""
    present = precision[..., (precision >= 0).all((0, 1))]
    if not present.size:
        return None
    curve = present.mean((0, 2))
    return panels.Curve(f"{name}, ap {curve.mean():.4f}", _RECALLS, curve, colour)


def scene(
    record: Record,
    name: str,
    detections: Sequence[Scores],
    names: Sequence[str],
    colours: Mapping[int, int],
) -> panels.Scene:
    """Returns a record's image with its true objects and its detections, which come best first."""

    def box(detection: Scores) -> panels.Box:
        class_id, mask = detection["class_id"], None
        if "segmentation" in detection:
            mask = masks.decode(detection["segmentation"], record["image"].shape[:2])
        label, colour = names[class_id], colours[class_id]
        return panels.Box(detection["bbox"], label, detection["score"], colour, mask)

    truth = [(x0, y0, x1 - x0, y1 - y0) for y0, x0, y1, x1 in record["objects"].boxes.tolist()]
    # The boxes are made lazily, so that only one full-size mask is in memory at a time.
    return panels.Scene(record["image"], name, map(box, reversed(detections)), truth)


def _threshold_note(rule: Threshold, threshold: float | None) -> str:
    """Says where the threshold of the panels comes from."""
    if threshold is None:
        return f"No threshold could be chosen on validation, so the figures use {SHOWN_SCORE}."
    if rule == "best":
        return (
            f"The threshold {threshold} gives the highest f1 on these images, so its scores here "
            "are a little optimistic."
        )
    return f"The threshold {threshold} was chosen on validation, and is only applied here."


def _detections(split: ScoredSplit) -> Iterator[tuple[int, list[Scores]]]:
    """Yields each record's index with its detections."""
    for batch, predictions in split.predictions():
        for row in np.flatnonzero(batch["valid"]):
            found = detections_in({name: column[row] for name, column in predictions.items()})
            yield int(batch["id"][row]), found


def _charts(
    kind: str, precision: np.ndarray, names: Sequence[str], colours: Mapping[int, int]
) -> Iterator[panels.Chart]:
    """Yields a chart by IoU and one by class. `colours` lists the most common classes first."""
    by_iou = []
    for colour, (name, ious) in enumerate(_IOU_RANGES.items()):
        if curve := mean_curve(name, colour, precision[ious]):
            by_iou.append(curve)
    title = f"{kind}: precision and recall"
    yield panels.Chart(title, "recall", "precision", by_iou, unit_square=True)

    by_class = []
    for class_id, colour in colours.items():
        if curve := mean_curve(names[class_id], colour, precision[:1, :, [class_id]]):
            by_class.append(curve)
    if len(by_class) > 1:
        title = f"{kind} at IoU 0.5, by class"
        if len(by_class) > COLOUR_COUNT:
            title = f"{kind} at IoU 0.5, {COLOUR_COUNT} main classes"
        yield panels.Chart(title, "recall", "precision", by_class[:COLOUR_COUNT], unit_square=True)
