"""Pictures of what a detector found."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from seedbed.data.objects import masks
from seedbed.scores import Scores

_MASK_OPACITY = 0.45
_GOLDEN_TURN = 0.618  # Keeps neighbouring classes' hues apart.


def draw(pixels: np.ndarray, detections: Sequence[Scores]) -> Image.Image:
    """`detections` are as `predict` reports them, best first."""
    tinted, height, width = pixels.astype(np.float32), *pixels.shape[:2]
    for each in reversed(detections):
        if "segmentation" in each:
            inside = masks.decode(each["segmentation"], (height, width)) > 0
            tinted[inside] += _MASK_OPACITY * (_colour(each["class_id"]) - tinted[inside])
    picture, unit = Image.fromarray(tinted.astype(np.uint8)), max(max(height, width) // 300, 1)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(8 + 3 * unit)
    for each in reversed(detections):
        (x, y, across, down), colour = each["bbox"], _colour(each["class_id"])
        pen.rectangle((x, y, x + across, y + down), outline=colour, width=unit)
        caption = " ".join([*each["label"].split(), f"{each['score']:.2f}"])
        pen.rectangle(pen.textbbox((x, y), caption, font, "lt"), fill=colour)
        pen.text((x, y), caption, "black", font, "lt")
    return picture


def _colour(class_id: int) -> tuple[int, ...]:
    return tuple(int(255 * x) for x in colorsys.hsv_to_rgb(class_id * _GOLDEN_TURN % 1, 0.7, 1))
