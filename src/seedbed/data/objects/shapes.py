"""Turns the shapes that annotation tools draw into upright boxes, and outlines into masks."""

import math
import unicodedata
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from seedbed.data.catalogue import Category
from seedbed.data.images import MAX_PIXELS
from seedbed.data.objects import masks
from seedbed.data.objects.annotations import Annotation, Size

MAX_COORDINATE = 100_000
UNNAMED = Category(None, "object")
"""The one class of a data set whose annotations name none."""

_ELLIPSE_POINTS = 64

Points = Float[np.ndarray, "n 2"]
"""Rows of x and y."""


def named(label: Any) -> Category:
    """Returns the category with this name. Raises ValueError if there is no name."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if not isinstance(label, str | int) or not str(label).strip():
        raise ValueError("it has no class name")
    return Category(None, unicodedata.normalize("NFC", str(label).strip()))


def is_set(flag: Any) -> bool:
    """Returns whether a flag such as `iscrowd` is on, however the file spells it."""
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def size_of(height: Any, width: Any) -> Size | None:
    """Returns an image's stated size, or None if it is missing or zero."""
    size = int(float(height or 0)), int(float(width or 0))
    return size if min(size) > 0 else None


def points_of(values: Any) -> Points:
    """Returns points from a list of pairs, or from a flat list of x and y in turn."""
    try:
        points = np.array(values, np.float64).reshape(-1, 2)
    except (TypeError, ValueError):
        raise ValueError("its points must be pairs of numbers") from None
    if not len(points) or not (abs(points) <= MAX_COORDINATE).all():
        raise ValueError(f"its points must be x, y pairs within {MAX_COORDINATE:,} pixels")
    return points


def around(points: Points) -> tuple[float, float, float, float]:
    """Returns the smallest upright box (y0, x0, y1, x1) that holds the points."""
    (left, top), (right, bottom) = points.min(0).tolist(), points.max(0).tolist()
    return top, left, bottom, right


def rectangle(
    x: float, y: float, width: float, height: float, degrees: float = 0, on_corner: bool = False
) -> tuple[float, float, float, float]:
    """Returns the upright box around a rectangle that may be rotated clockwise.

    It turns around its centre, or with `on_corner` around its top left corner.
    """
    if degrees % 360 == 0 or min(width, height) < 0:
        return y, x, y + height, x + width
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (width, height) + (x, y)
    return around(_rotated(corners, degrees, corners[0] if on_corner else corners.mean(0)))


def polygon(points: Points, category: Category) -> Annotation:
    """Returns an object with this outline as its mask."""
    return Annotation(around(points), category, mask=[points.ravel()] if len(points) > 2 else None)


def ellipse(
    centre: Sequence[float], radii: Sequence[float], degrees: float, category: Category
) -> Annotation:
    """Returns an object whose mask is an ellipse, rotated clockwise around its centre."""
    middle, axes = points_of([centre, radii])
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)
    outline = middle + axes * np.stack([np.cos(angles), np.sin(angles)], 1)
    return polygon(points_of(_rotated(outline, degrees, middle)), category)


def bitmap(patch: np.ndarray, top: int, left: int, size: Size, category: Category) -> Annotation:
    """Returns an object whose mask is a patch of pixels at a place in the image."""
    rows, columns = np.nonzero(patch)
    rows, columns = rows + top, columns + left
    is_inside = (rows >= 0) & (rows < size[0]) & (columns >= 0) & (columns < size[1])
    pixels = np.zeros(size, np.uint8)
    pixels[rows[is_inside], columns[is_inside]] = 1
    rle = masks.run_lengths(pixels, size)
    return Annotation(masks.box_of(rle), category, mask=rle)


def size_for_bitmaps(size: Size | None) -> Size:
    """Returns the image's size. Raises ValueError if no mask of that size can be made."""
    if size is None or size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"a mask needs its image's size, of at most {MAX_PIXELS:,} pixels")
    return size


def joined(
    found: Sequence[tuple[Hashable | None, Annotation]], size: Size | None
) -> list[Annotation]:
    """Joins the outlines that have one group and one class, as the parts of a hidden object do.

    A plain box stays an object of its own.
    """
    parts: dict[Hashable, list[Annotation]] = {}
    for index, (group, each) in enumerate(found):
        is_part = group is not None and each.mask is not None
        parts.setdefault((group, each.category) if is_part else index, []).append(each)
    return [each[0] if len(each) == 1 else _union(each, size) for each in parts.values()]


def _union(parts: list[Annotation], size: Size | None) -> Annotation:
    boxes = np.array([part.box for part in parts])
    box = (*boxes[:, :2].min(0), *boxes[:, 2:].max(0))
    mask: Any
    if all(isinstance(part.mask, list) for part in parts):
        mask = [outline for part in parts for outline in part.mask]
    else:
        mask = masks.union([part.mask for part in parts], size_for_bitmaps(size))
    return parts[0]._replace(box=box, mask=mask)


def _rotated(points: np.ndarray, degrees: float, pivot: np.ndarray) -> Points:
    if not math.isfinite(degrees):
        raise ValueError("its rotation is not a number")
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    # Rounding makes a quarter turn exact.
    return np.round((points - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot, 9)
