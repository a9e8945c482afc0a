"""Draws a detector's boxes and masks on an image."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from seedbed.data.objects import masks
from seedbed.scores import Scores

_MASK_OPACITY = 0.45
_HUE_STEP = 0.618  # The golden ratio keeps neighbouring classes' hues apart.


def draw(pixels: np.ndarray, detections: Sequence[Scores]) -> Image.Image:
    """Returns the image with the detections, which are as `predict` reports them, best first."""
    height, width = pixels.shape[:2]
    tinted = pixels.copy()
    for detection in reversed(detections):
        if "segmentation" in detection:
            inside = masks.decode(detection["segmentation"], (height, width)) > 0
            under = tinted[inside].astype(np.float32)
            tinted[inside] = under + _MASK_OPACITY * (_colour(detection["class_id"]) - under)
    picture = Image.fromarray(tinted)
    line_width = max(max(height, width) // 300, 1)
    pen = ImageDraw.Draw(picture)
    font = ImageFont.load_default(8 + 3 * line_width)
    for detection in reversed(detections):
        x, y, box_width, box_height = detection["bbox"]
        colour = _colour(detection["class_id"])
        pen.rectangle((x, y, x + box_width, y + box_height), outline=colour, width=line_width)
        caption = " ".join([*detection["label"].split(), f"{detection['score']:.2f}"])
        pen.rectangle(pen.textbbox((x, y), caption, font, "lt"), fill=colour)
        pen.text((x, y), caption, "black", font, "lt")
    return picture


def _colour(class_id: int) -> tuple[int, ...]:
    return tuple(int(255 * x) for x in colorsys.hsv_to_rgb(class_id * _HUE_STEP % 1, 0.7, 1))
