"""Converts one image's detections to COCO's format, in the pixels of the original image."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from seedbed.data.objects import masks
from seedbed.scores import Scores

SHOWN_SCORE = 0.5
"""The lowest score that text and pictures show, unless another threshold is given."""


def detections_in(row: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """Lists the detections in a row of predictions, except boxes that lie wholly in the padding."""
    height, width = row["size"].tolist()
    found = []
    for index in np.flatnonzero(row["scores"] > 0):
        box = row["boxes"][index].astype(np.float64)
        top, left, bottom, right = np.clip(box, 0, [height, width] * 2).tolist()
        if not (bottom > top and right > left):
            continue
        detection = {
            "class_id": int(row["classes"][index]),
            "score": float(row["scores"][index]),
            "bbox": [left, top, right - left, bottom - top],
        }
        if "masks" in row:
            pasted = paste(row["masks"][index] / 255, box, (height, width))
            detection["segmentation"] = masks.run_lengths(pasted, (height, width))
        found.append(detection)
    return found


def worth_showing(detections: list[Scores], min_score: float | None) -> list[Scores]:
    """Returns the detections above `min_score`, or else those confident enough to show."""
    threshold = SHOWN_SCORE if min_score is None else min_score
    return [each for each in detections if each["score"] >= threshold]


def paste(
    mask: Float[np.ndarray, "side side"], box: Float[np.ndarray, " 4"], size: tuple[int, int]
) -> UInt8[np.ndarray, "height width"]:
    """Resizes a mask to its box, and pastes it into an empty image.

    It follows Detectron, as published scores do: the mask gets a border of zeros, and the box is
    rounded to whole pixels.
    """
    centre = (box[:2] + box[2:]) / 2
    half = (box[2:] - box[:2]) / 2 * (len(mask) + 2) / len(mask)
    start = (centre - half).astype(int)
    stop = (centre + half).astype(int) + 1
    height, width = np.maximum(stop - start, 1).tolist()
    inside = cv2.resize(np.pad(mask.astype(np.float32), 1), (width, height)) > 0.5
    (top, left), (bottom, right) = np.clip([start, stop], 0, size)
    pasted = np.zeros(size, np.uint8, "F")
    if bottom > top and right > left:
        visible = inside[top - start[0] :, left - start[1] :]
        pasted[top:bottom, left:right] = visible[: bottom - top, : right - left]
    return pasted
