"""Counts what a detector finds, misses and invents at each threshold on its scores.

Boxes are matched as COCO matches them at an IoU of 0.5. The best detection takes its object first,
so a threshold changes no match above it, and one matching serves every threshold.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from faster_coco_eval.core import mask as coco_masks
from jaxtyping import Bool, Float, Int

from seedbed.data.objects.annotations import Objects
from seedbed.scores import Scores
from seedbed.task.thresholds import BEST_THRESHOLD, Threshold

MIN_IOU = 0.5
# With three decimals, the threshold that is printed is exactly the one that was scored.
_THRESHOLDS = np.arange(1, 1000) / 1000
_UNMATCHED = -1


class Outcome(NamedTuple):
    """What became of an image at one threshold, as indices of its detections and its objects."""

    correct: Int[np.ndarray, " correct"]
    false_alarms: Int[np.ndarray, " false_alarms"]
    missed: Int[np.ndarray, " missed"]


class MatchedImage:
    """The detections of an image, best first, each paired with the object that it found."""

    def __init__(self, truth: Objects, classes: Sequence[int], found: Sequence[Scores]) -> None:
        self.detections = sorted(found, key=lambda each: -each["score"])
        self.scores = np.array([each["score"] for each in self.detections], np.float64)
        self.classes = np.array([each["class_id"] for each in self.detections], int)
        self.object_classes = np.array(classes, int)
        self.is_crowd = truth.is_crowd
        corners = truth.boxes[:, [1, 0, 3, 2]].astype(np.float64)
        self.object_boxes = np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1)

        overlaps = self._overlaps() * (self.classes[:, None] == self.object_classes)
        self._objects = _greedy_matches(overlaps * ~self.is_crowd)
        self.is_correct = self._objects != _UNMATCHED
        is_in_a_crowd = (overlaps[:, self.is_crowd] >= MIN_IOU).any(1)
        self.is_false = ~self.is_correct & ~is_in_a_crowd

    def at(self, threshold: float) -> Outcome:
        """Sorts the detections that score `threshold` or more. One inside a crowd is left out."""
        is_kept = self.scores >= threshold
        is_missed = ~self.is_crowd
        is_missed[self._objects[is_kept & self.is_correct]] = False
        return Outcome(
            np.flatnonzero(is_kept & self.is_correct),
            np.flatnonzero(is_kept & self.is_false),
            np.flatnonzero(is_missed),
        )

    def confusions(self, threshold: float, background: int) -> list[tuple[int, int]]:
        """Returns pairs of a true and a predicted class, of which one may be `background`.

        A false alarm that lies on a missed object of another class makes one pair with it.
        """
        correct, false_alarms, missed = self.at(threshold)
        mistaken = _greedy_matches(self._overlaps()[np.ix_(false_alarms, missed)])
        actual = np.append(self.object_classes[missed], background)[mistaken]
        unseen = np.delete(missed, mistaken[mistaken != _UNMATCHED])
        return [
            *((each, each) for each in self.classes[correct].tolist()),
            *zip(actual.tolist(), self.classes[false_alarms].tolist(), strict=True),
            *((each, background) for each in self.object_classes[unseen].tolist()),
        ]

    def _overlaps(self) -> Float[np.ndarray, "detections objects"]:
        """Returns each pair's IoU, or for a crowd the share of the detection that lies in it."""
        if not (len(self.detections) and len(self.object_boxes)):
            return np.zeros((len(self.detections), len(self.object_boxes)))
        boxes = np.array([each["bbox"] for each in self.detections], np.float64)
        return np.asarray(coco_masks.iou(boxes, self.object_boxes, self.is_crowd.tolist()))


class OperatingCurve:
    """Precision, recall and F1 over all objects of a split, against the threshold.

    The model gave no detections below `min_score`, so the thresholds start there.
    """

    def __init__(
        self, images: Sequence[MatchedImage], labels: Sequence[str], min_score: float
    ) -> None:
        self.thresholds = _THRESHOLDS[min(min_score, _THRESHOLDS[-1]) <= _THRESHOLDS]
        self._labels = labels
        self._correct = _Detections.among(images, [each.is_correct for each in images])
        self._false = _Detections.among(images, [each.is_false for each in images])
        objects = [n for each in images for n in each.object_classes[~each.is_crowd].tolist()]
        self._objects = np.bincount(np.array(objects, int), minlength=len(labels))

    def curves(self) -> dict[str, np.ndarray]:
        """Returns the precision, recall and F1 at each of `thresholds`, or NaN where undefined."""
        correct, false = (x.count_from(self.thresholds) for x in (self._correct, self._false))
        return _ratios(correct, false, np.full(len(correct), self._objects.sum()))

    def best_threshold(self) -> float | None:
        """Returns the threshold with the highest F1, or None if no detection is correct.

        Of a range of equally good thresholds it takes the middle, which has the widest margin.
        """
        f1 = np.nan_to_num(self.curves()["f1"])
        if not f1.any():
            return None
        first = int(f1.argmax())
        length = int(np.cumprod(f1[first:] == f1[first]).sum())
        return float(self.thresholds[first + length // 2])

    def scores(self, threshold: Threshold) -> Scores:
        """Returns the scores at a threshold, overall and `per_class`."""
        chosen = self.best_threshold() if threshold == "best" else threshold
        if chosen is None:
            return {BEST_THRESHOLD: None, **_plain(np.zeros(3)), "per_class": {}}
        correct, false = (
            x.by_class(chosen, len(self._labels)) for x in (self._correct, self._false)
        )
        counts = np.stack([correct, false, self._objects])
        per_class = {name: _plain(counts[:, n]) for n, name in enumerate(self._labels)}
        return {BEST_THRESHOLD: chosen, **_plain(counts.sum(1)), "per_class": per_class}


def with_operating_point(scores: Scores, point: Scores) -> Scores:
    """Joins COCO's scores with those of `OperatingCurve.scores`."""
    more = point["per_class"]
    per_class = {name: row | more.get(name, {}) for name, row in scores["per_class"].items()}
    overall = {name: value for name, value in (scores | point).items() if name != "per_class"}
    return overall | {"per_class": per_class}


class _Detections(NamedTuple):
    """Some of a split's detections."""

    scores: np.ndarray
    classes: np.ndarray

    @classmethod
    def among(
        cls, images: Sequence[MatchedImage], chosen: Sequence[Bool[np.ndarray, "..."]]
    ) -> "_Detections":
        pairs = list(zip(images, chosen, strict=True))
        return cls(
            np.concatenate([np.zeros(0), *(image.scores[rows] for image, rows in pairs)]),
            np.concatenate([np.zeros(0, int), *(image.classes[rows] for image, rows in pairs)]),
        )

    def count_from(self, thresholds: np.ndarray) -> np.ndarray:
        return len(self.scores) - np.searchsorted(np.sort(self.scores), thresholds)

    def by_class(self, threshold: float, count: int) -> np.ndarray:
        return np.bincount(self.classes[self.scores >= threshold], minlength=count)


def _greedy_matches(
    overlaps: Float[np.ndarray, "detections objects"],
) -> Int[np.ndarray, " detections"]:
    """Gives each detection in turn the free object that it overlaps most, if that is enough."""
    matches = np.full(len(overlaps), _UNMATCHED)
    is_free = np.ones(overlaps.shape[1], bool)
    for row in np.flatnonzero((overlaps >= MIN_IOU).any(1)):
        candidates = overlaps[row] * is_free
        best = len(candidates) - 1 - candidates[::-1].argmax()  # In COCO, a tie goes to the last.
        if candidates[best] >= MIN_IOU:
            matches[row], is_free[best] = best, False
    return matches


def _ratios(correct: np.ndarray, false: np.ndarray, objects: np.ndarray) -> dict[str, np.ndarray]:
    with np.errstate(invalid="ignore"):
        return {
            "precision": correct / (correct + false),
            "recall": correct / objects,
            "f1": np.where(objects > 0, 2 * correct / (correct + false + objects), np.nan),
        }


def _plain(counts: np.ndarray) -> Scores:
    return {name: None if np.isnan(x) else float(x) for name, x in _ratios(*counts).items()}
