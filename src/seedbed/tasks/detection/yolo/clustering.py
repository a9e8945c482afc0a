"""Fits the shapes of the anchors to a split's boxes."""

import contextlib
import logging

import numpy as np
from jaxtyping import Float

from seedbed.data import Source
from seedbed.errors import DataError, UnreadableRecordError
from seedbed.seeding import generator
from seedbed.tasks.detection.yolo.framing import Size, View

logger = logging.getLogger(__name__)

Shapes = Float[np.ndarray, "_ 2"]
"""Widths and heights in pixels."""

_IMAGES = 1024
_TRIES = 8
_ROUNDS = 100


def fitted_anchors(source: Source, count: int, frame: Size, letterbox: bool) -> list[list[float]]:
    """Clusters a split's boxes into `count` anchors. The result does not depend on the seed."""
    sides = _sides_in(source, frame, letterbox)
    anchors = np.maximum(k_means(sides, count).round(1), 0.1)
    logger.info(
        "Fitted task.anchors to %s boxes, with a mean IoU of %.2f: %s",
        f"{len(sides):,}",
        shape_iou(sides, anchors).max(1).mean(),
        anchors.tolist(),
    )
    return anchors.tolist()


def k_means(sides: Shapes, count: int) -> Shapes:
    """Returns cluster centres by ascending area, from the best of several tries.

    The distance between two shapes is 1 - IoU.
    """
    rng = generator(0, "anchors")
    tries = [_refined(sides, _initial_centres(sides, count, rng)) for _ in range(_TRIES)]
    best = max(tries, key=lambda centres: shape_iou(sides, centres).max(1).mean())
    return best[np.argsort(best.prod(1), kind="stable")]


def shape_iou(a: Shapes, b: Shapes) -> Float[np.ndarray, "a b"]:
    """Returns the IoU of every pair of shapes, as if they had the same centre."""
    shared = np.minimum(a[:, None], b).prod(-1)
    return shared / (a.prod(1)[:, None] + b.prod(1) - shared)


def _initial_centres(sides: Shapes, count: int, rng: np.random.Generator) -> Shapes:
    """Chooses initial centres by k-means++. With too few distinct shapes, some are repeated."""
    centres = sides[rng.integers(len(sides), size=1)]
    while len(centres) < count:
        weights = (1 - shape_iou(sides, centres).max(1)) ** 2 + 1e-12
        centres = np.vstack([centres, sides[rng.choice(len(sides), p=weights / weights.sum())]])
    return centres


def _refined(sides: Shapes, centres: Shapes) -> Shapes:
    """Runs Lloyd's iterations until the centres stop moving."""
    for _ in range(_ROUNDS):
        nearest = shape_iou(sides, centres).argmax(1)
        before = centres.copy()
        for cluster in np.unique(nearest):
            centres[cluster] = sides[nearest == cluster].mean(0)
        if (centres == before).all():
            break
    return centres


def _sides_in(source: Source, frame: Size, letterbox: bool) -> Shapes:
    """Returns the box sizes that the model sees, in a fixed sample of the images with objects."""
    indices = np.flatnonzero(source.catalogue.counts if source.catalogue else [])
    found = []
    for index in generator(0, "anchor sample").permutation(indices)[:_IMAGES].tolist():
        with contextlib.suppress(UnreadableRecordError):  # The loader reports it.
            record = source.read(index)
            boxes = record["objects"].boxes[~record["objects"].is_crowd]
            scale = View.whole(record["image"].shape[:2], frame, letterbox).scale
            found += ((boxes[:, 2:] - boxes[:, :2]) * scale)[:, ::-1].tolist()
    if not found:
        raise DataError(
            f"The split of {source.place(0)} has no readable image with an object, to fit the "
            "anchors to. Fix the data, or set task.anchors."
        )
    return np.array(found)
