"""A detector: COCO's precision-recall curves, and what it finds in a few images."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from matplotlib.colors import to_rgb

from seedbed.data import Record
from seedbed.data.objects import masks
from seedbed.inference.evaluation import Evaluation
from seedbed.reports.charts import COLOURS, Line, in_unit_square
from seedbed.reports.markup import Html, folded, note, picture, shrunk, table, tag, tiles
from seedbed.reports.records import name_of
from seedbed.runs import Run
from seedbed.scores import Scores
from seedbed.tasks.detection.classes import Classes
from seedbed.tasks.detection.config import DetectionConfig
from seedbed.tasks.detection.outputs import worth_showing
from seedbed.tasks.detection.results import detections_in
from seedbed.tasks.detection.scoring import Scorer

PICTURES, _LONGEST_SIDE, _MASK_OPACITY = 9, 640, 0.45
_RECALLS = np.linspace(0, 1, 101)
_OVERLAPS = {"IoU 0.5": slice(0, 1), "IoU 0.75": slice(5, 6), "IoU 0.5 to 0.95": slice(None)}


class CurveScorer(Scorer):
    """Keeps the precision by IoU, recall and class that its scores are the means of."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.precision: dict[str, np.ndarray] = {}

    def curves(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        precision, recall = super().curves(kind)
        self.precision["Boxes" if kind == "bbox" else "Masks"] = precision[..., 0]
        return precision, recall


def panel(run: Run, evaluator: Evaluation) -> Iterator[Html]:
    task, source, names = run.config.task, evaluator.source, run.labels
    assert isinstance(task, DetectionConfig)
    limit = task.for_scoring(source).detections.limit
    scorer = CurveScorer(names, bool(task.stored_mask_size), limit)
    classes, shown = Classes(names, task.category_ids), {}
    wanted = np.linspace(0, len(source) - 1, PICTURES).round()
    for index, found in _detections(run, evaluator):
        record = source.read(index)
        ids = [classes.index(category) or 0 for category in record["objects"].categories]
        scorer.add(record["image"].shape[:2], record["objects"], ids, found)
        if index in wanted:
            shown[index] = worth_showing(found, None) or found[:3]

    scores = scorer.scores()
    per_class = scores.pop("per_class")
    by_count = sorted(range(len(names)), key=lambda n: -per_class[names[n]]["objects"])
    colours = {n: COLOURS[rank % len(COLOURS)] for rank, n in enumerate(by_count)}
    yield tiles({name: x for name, x in scores.items() if "_" not in name.removeprefix("mask_")})
    pairs = (_charts(kind, each, names, colours) for kind, each in scorer.precision.items())
    yield tag("div.charts", *(chart for pair in pairs for chart in pair))
    rows = ((name, *row.values()) for name, row in per_class.items() if row["objects"])
    yield folded("Scores by class", table(("class", *per_class[names[0]]), rows))

    yield tag("h3", "Detections")
    yield note("Those that score 0.5 or more, or else the best three. The truth is dashed.")
    figures = (
        tag("figure", drawn(source.read(n), found, names, colours), note(name_of(source, n)))
        for n, found in shown.items()
    )
    yield tag("div.scenes", *figures)


def mean_curve(name: str, colour: str, precision: np.ndarray) -> list[Line]:
    """Over the IoUs and the classes that have objects, so that its mean is their AP."""
    present = precision[..., (precision >= 0).all((0, 1))]
    if not present.size:
        return []
    curve = present.mean((0, 2))
    return [Line(f"{name}, ap {curve.mean():.4f}", colour, _RECALLS, curve)]


def drawn(
    record: Record, found: Sequence[Scores], names: Sequence[str], colours: Mapping[int, str]
) -> Html:
    """The boxes lie over the picture as HTML, so that their names are text in any script."""
    height, width = size = record["image"].shape[:2]
    pixels = shrunk(record["image"], _LONGEST_SIDE).astype(np.float32)

    def frame(x: float, y: float, across: float, down: float) -> str:
        shares = {"left": x / width, "top": y / height}
        shares |= {"width": across / width, "height": down / height}
        return "".join(f"{side}:{share:.2%};" for side, share in shares.items())

    truth = record["objects"].boxes.tolist()
    boxes = [tag("i.truth", style=frame(x, y, x1 - x, y1 - y)) for y, x, y1, x1 in truth]
    for each in reversed(found):
        colour, (x, _, across, _) = colours[each["class_id"]], each["bbox"]
        if "segmentation" in each:
            mask = masks.decode(each["segmentation"], size).astype(np.float32)
            cover = cv2.resize(mask, pixels.shape[1::-1], interpolation=cv2.INTER_AREA)[..., None]
            pixels += _MASK_OPACITY * cover * (255 * np.array(to_rgb(colour)) - pixels)
        side = "span.right" if x + across / 2 > width / 2 else "span"  # It stays in the picture.
        caption = tag(side, tag("b", names[each["class_id"]]), f" {each['score']:.2f}")
        boxes.append(tag("i", caption, style=f"{frame(*each['bbox'])}--colour:{colour}"))
    return tag("div.scene", picture(pixels.astype(np.uint8), "An image of the set"), *boxes)


def _detections(run: Run, evaluator: Evaluation) -> Iterator[tuple[int, list[Scores]]]:
    """By record, the best first."""
    for batch, predictions in evaluator.predictions():
        for row in np.flatnonzero(batch["valid"]):
            found = detections_in({name: column[row] for name, column in predictions.items()})
            yield int(batch["id"][row]), sorted(found, key=lambda each: -each["score"])


def _charts(
    kind: str, precision: np.ndarray, names: Sequence[str], colours: Mapping[int, str]
) -> Iterator[Html]:
    """`colours` starts with the commonest classes."""
    overlaps = zip(_OVERLAPS.items(), COLOURS, strict=False)
    lines = [
        x for (name, ious), colour in overlaps for x in mean_curve(name, colour, precision[ious])
    ]
    yield in_unit_square(f"{kind}: precision and recall", "recall", "precision", lines)
    lines = [x for n in colours for x in mean_curve(names[n], colours[n], precision[:1, :, [n]])]
    if len(lines) > 1:
        which = f"the {len(COLOURS)} commonest classes" if len(lines) > len(COLOURS) else "by class"
        title = f"{kind} at IoU 0.5, {which}"
        yield in_unit_square(title, "recall", "precision", lines[: len(COLOURS)])
