"""Computes COCO's average precision with faster-coco-eval."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from seedbed.data.objects import masks
from seedbed.data.objects.annotations import Objects, Size
from seedbed.scores import Scores
from seedbed.tasks.detection.nms import COCO_LIMIT

NAMES = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large", "ar")
_IOUS = 10
_RECALLS = 101
_SIZES = 4

Entry = dict[str, Any]


class Collected(NamedTuple):
    """A metric state that keeps every example's predictions, because AP is not a sum."""

    batches: tuple[dict[str, Any], ...]

    def merge(self, other: "Collected") -> "Collected":
        """Returns a state with the batches of both."""
        # States arrive in 64 bits, in which COCO's masks would take 3 GB.
        batches = list(self.batches)
        for batch in other.batches:
            if "masks" in batch:
                batch = batch | {"masks": batch["masks"].astype(np.uint8)}
            batches.append(batch)
        return Collected(tuple(batches))

    def compute(self) -> Iterator[dict[str, np.ndarray]]:
        """Yields the predictions of each example that is not padding."""
        for batch in self.batches:
            for row in np.flatnonzero(batch["valid"]):
                yield {name: column[row] for name, column in batch.items()}


class Scorer:
    """Collects the objects and detections of a split, and scores them.

    It numbers images, objects and classes itself, so that the data's ids cannot affect a score.
    """

    def __init__(self, labels: Sequence[str], with_masks: bool, cap: int) -> None:
        self._labels = labels
        self._with_masks = with_masks
        self._cap = max(cap, COCO_LIMIT)
        self._images: list[Entry] = []
        self._truth: list[Entry] = []
        self._found: list[Entry] = []

    def add(self, size: Size, truth: Objects, classes: Sequence[int], found: list[Entry]) -> None:
        """Adds one image, with its objects' class ids and the result of `detections_in`."""
        image = len(self._images) + 1
        self._images.append({"id": image, "height": size[0], "width": size[1]})
        for box, _, is_crowd, area, mask, class_id in zip(*truth, classes, strict=True):
            top, left, bottom, right = box.tolist()
            entry: Entry = {
                "image_id": image,
                "category_id": class_id + 1,
                "iscrowd": int(is_crowd),
            }
            entry["bbox"] = [left, top, right - left, bottom - top]
            entry["area"] = float(area) if area > 0 else (right - left) * (bottom - top)
            if self._with_masks:
                entry["has_mask"] = mask is not None
                outline = masks.of_box(box) if mask is None else mask
                entry["segmentation"] = masks.run_lengths(outline, size)
            self._truth.append(entry)
        for detection in found:
            ids = {"image_id": image, "category_id": detection["class_id"] + 1}
            self._found.append(detection | ids)

    def scores(self) -> Scores:
        """Returns COCO's scores, overall and per class. A score without any objects is None."""
        counted = [each["category_id"] - 1 for each in self._truth if not each["iscrowd"]]
        counts = np.bincount(np.array(counted, int), minlength=len(self._labels)).tolist()
        per_class = {name: {"objects": n} for name, n in zip(self._labels, counts, strict=True)}
        scores: Scores = {}
        kinds = {"": "bbox"}
        if self._with_masks:
            kinds["mask_"] = "segm"
        for prefix, kind in kinds.items():
            precision, recall = self.curves(kind)
            all_sizes = precision[..., 0]
            by_size = np.moveaxis(precision[..., 1:], -1, 0)
            # IoU thresholds 0 and 5 are 0.5 and 0.75.
            parts = (all_sizes, all_sizes[0], all_sizes[5], *by_size, recall)
            for name, part in zip(NAMES, parts, strict=True):
                scores[prefix + name] = _mean(part)
            for index, row in enumerate(per_class.values()):
                row[f"{prefix}ap"] = _mean(all_sizes[..., index])
                row[f"{prefix}ap50"] = _mean(all_sizes[0, :, index])
        return scores | {"per_class": per_class}

    def curves(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the precision and the recall for the `kind` "bbox" or "segm".

        Precision is indexed by IoU, recall, class and size, and recall by IoU and class. -1 marks
        an undefined value.
        """
        truth, found = self._truth, self._found
        if kind == "segm":
            # An object without a mask is neither missed nor found, like a crowd.
            truth = [each if each["has_mask"] else each | {"iscrowd": 1} for each in truth]
            found = [each | {"area": masks.area(each["segmentation"])} for each in found]
        else:
            found = [each | {"area": each["bbox"][2] * each["bbox"][3]} for each in found]
        precision = np.full((_IOUS, _RECALLS, len(self._labels), _SIZES), -1.0)
        recall = np.full((_IOUS, len(self._labels)), -1.0)
        # The library visits every pair of an image and a class. Classes are scored independently,
        # so each is given alone, with only the images in which it is labelled or detected.
        found_by_class = _by_category(found)
        for category, objects in _by_category(truth).items():
            curves = self._class_curves(category, objects, found_by_class[category], kind)
            precision[:, :, category - 1], recall[:, category - 1] = curves
        return precision, recall

    def _class_curves(
        self, category: int, truth: list[Entry], found: list[Entry], kind: str
    ) -> tuple[np.ndarray, np.ndarray]:
        numbers = sorted({each["image_id"] for each in (*truth, *found)})
        images = [self._images[number - 1] for number in numbers]
        data_sets = (_data_set(images, category, entries) for entries in (truth, found))
        scorer = COCOeval_faster(*data_sets, kind)
        scorer.params.maxDets = [self._cap]
        scorer.evaluate()
        scorer.accumulate()
        return scorer.eval["precision"][:, :, 0, :, 0], scorer.eval["recall"][:, 0, 0, 0]


def _by_category(entries: list[Entry]) -> dict[int, list[Entry]]:
    grouped = collections.defaultdict(list)
    for entry in entries:
        grouped[entry["category_id"]].append(entry)
    return grouped


def _data_set(images: list[Entry], category: int, entries: list[Entry]) -> COCO:
    annotations = [{"iscrowd": 0, **each, "id": n} for n, each in enumerate(entries, 1)]
    categories = [{"id": category, "name": str(category)}]
    return COCO({"images": images, "categories": categories, "annotations": annotations})


def _mean(values: np.ndarray) -> float | None:
    """Returns the mean of the defined values, or None if there are none."""
    return float(values[values >= 0].mean()) if (values >= 0).any() else None
