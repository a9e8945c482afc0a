"""The report panels that show what a detector gets wrong at one threshold."""

import collections
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from seedbed.data import Source
from seedbed.plurals import counted
from seedbed.task import Panel, panels
from seedbed.tasks.detection.operating_point import MIN_IOU, MatchedImage, OperatingCurve

_MAX_MATRIX_CLASSES = 12
_WORST_COUNT = 6
_MAX_LABELS = 5
_CORRECT, _FALSE_ALARM, _MISSED = 5, 3, 1  # Red and green would look alike to many readers.
_BACKGROUND, _OTHERS = "(background)", "(others)"


def threshold_chart(curve: OperatingCurve, threshold: float) -> panels.Chart:
    """Returns precision, recall and F1 against the threshold, with a mark at `threshold`."""
    curves = []
    for name, values in curve.curves().items():
        is_defined = ~np.isnan(values)
        curves.append(panels.Curve(name, curve.thresholds[is_defined], values[is_defined]))
    title = f"Boxes at IoU {MIN_IOU}, by threshold"
    return panels.Chart(title, "threshold", "", curves, unit_square=True, marked_x=threshold)


def confusion_panels(
    images: Sequence[MatchedImage], names: Sequence[str], threshold: float
) -> Iterator[Panel]:
    """Yields the confusion matrix of the classes that occur, beside the most common mistakes."""
    background = len(names)
    pairs = [pair for image in images for pair in image.confusions(threshold, background)]
    if not pairs:
        return
    counts = collections.Counter(n for pair in pairs for n in pair if n != background)
    shown = sorted(n for n, _ in counts.most_common(_MAX_MATRIX_CLASSES))
    labels = [names[n] for n in shown]
    note = "The last column has the missed objects, and the last row the false alarms."
    if len(shown) < len(counts):
        labels.append(_OTHERS)
        note += " The rarer classes are pooled, which hides the confusions among them."
    places = np.full(background + 1, len(shown))
    places[shown], places[background] = range(len(shown)), len(labels)
    actual, predicted = places[np.array(pairs)].T
    matrix = panels.ConfusionMatrix(actual, predicted, [*labels, _BACKGROUND], True, note)

    named = [*names, _BACKGROUND]
    mistakes = collections.Counter(pair for pair in pairs if pair[0] != pair[1])
    rows = [(named[a], named[b], times) for (a, b), times in mistakes.most_common(10)]
    table = panels.Table("Most common mistakes", ("true class", "predicted", "times"), rows)
    yield panels.Row([matrix, table] if rows else [matrix])


def worst_image_panels(
    source: Source, images: Mapping[int, MatchedImage], names: Sequence[str], threshold: float
) -> Iterator[Panel]:
    """Yields the images with the most mistakes. `images` are by their index in `source`."""
    outcomes = {index: image.at(threshold) for index, image in images.items()}
    mistakes = {index: len(x.missed) + len(x.false_alarms) for index, x in outcomes.items()}
    faulty = [index for index, count in mistakes.items() if count]
    worst = sorted(faulty, key=lambda index: -mistakes[index])[:_WORST_COUNT]
    yield panels.Heading("Worst images")
    if not faulty:
        yield panels.Note("No image has a miss or a false alarm.")
        return
    yield panels.Note(
        f"{len(worst)} of the {counted(len(faulty), 'image')} with a mistake, those with the most "
        "first. A false alarm that looks right may be an object that nobody labelled."
    )
    yield panels.Scenes(
        (_marked_scene(source, index, images[index], names, threshold) for index in worst),
        legend=[("correct", _CORRECT), ("false alarm", _FALSE_ALARM), ("missed (dashed)", _MISSED)],
        large=True,
    )


def _marked_scene(
    source: Source, index: int, image: MatchedImage, names: Sequence[str], threshold: float
) -> panels.Scene:
    """Labels only the mistakes, and leaves them to the caption where they would hide the image."""
    correct, false_alarms, missed = image.at(threshold)
    misses = [
        panels.Box(box, names[class_id], None, _MISSED, dashed=True)
        for box, class_id in zip(
            image.object_boxes[missed].tolist(), image.object_classes[missed], strict=True
        )
    ]
    alarms = [
        panels.Box(found["bbox"], names[found["class_id"]], found["score"], _FALSE_ALARM)
        for found in (image.detections[n] for n in false_alarms[::-1])
    ]
    caption = f"Missed: {_tally(misses)}. False alarms: {_tally(alarms)}. Correct: {len(correct)}."
    marks = [*misses, *alarms]
    if len(marks) > _MAX_LABELS:
        marks = [box._replace(label="", score=None) for box in marks]
    boxes = [panels.Box(image.detections[n]["bbox"], "", None, _CORRECT) for n in correct]
    name = panels.record_name(source, index)
    return panels.Scene(source.read(index)["image"], name, [*boxes, *marks], caption=caption)


def _tally(boxes: Sequence[panels.Box]) -> str:
    counts = collections.Counter(box.label for box in boxes)
    return ", ".join(f"{label} ({count})" for label, count in counts.most_common()) or "none"
