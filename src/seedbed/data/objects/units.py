"""Tells from a whole split's numbers what its boxes are measured in, and how they are laid out."""

import logging
from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float

from seedbed.data import findings
from seedbed.data.objects.annotations import LARGEST_FRACTION, Size
from seedbed.errors import DataError

logger = logging.getLogger(__name__)

BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
"""Two corners; the top left corner and the size; or the centre and the size."""

Rows = Float[np.ndarray, "n 4"]

_SLACK = 0.02  # The share of its image by which a box may stick out and still fit.
_FEW = 0.1  # The share of boxes that may be faulty in a file that is read the right way.
_ENOUGH_TO_TELL = 3


def corners_of(values: Rows, box_format: BoxFormat) -> Rows:
    """Returns boxes as (y0, x0, y1, x1)."""
    first, second = values[:, [1, 0]], values[:, [3, 2]]
    if box_format == "xyxy":
        return np.hstack([first, second])
    start = first - second / 2 if box_format == "cxcywh" else first
    return np.hstack([start, start + second])


def are_fractions(values: Rows) -> bool:
    """Returns whether all the boxes would lie within the first pixel or so of their images."""
    finite = values[np.isfinite(values).all(1)]
    return bool(len(finite)) and abs(finite).max() <= LARGEST_FRACTION and (finite % 1 != 0).any()


def note_fractions(where: object) -> None:
    """Says that a format which is defined in pixels is read as fractions."""
    message = f"{where}: every box is smaller than a pixel, so they are read as fractions."
    findings.add([findings.Finding("bad_box", message, [str(where)])])
    logger.warning("%s", message)


def refuse_mixed_units(boxes: Rows, places: Sequence[str], where: object) -> None:
    """Refuses boxes in pixels among which several are fractions, as after a careless merge."""
    is_in_first_pixel = ((boxes >= 0) & (boxes <= 1)).all(1) & (boxes[:, 2:] > boxes[:, :2]).all(1)
    rows = np.flatnonzero(is_in_first_pixel)
    rows = rows[(boxes[rows] % 1 != 0).any(1)]
    if len(rows) >= _ENOUGH_TO_TELL:
        fault = "seems to be in fractions of the image, while other boxes are in pixels"
        messages = [f"{where}: {places[row]}: {fault}." for row in rows]
        findings.refuse("bad_box", messages, "Give all boxes in pixels.")


def fitting_formats(
    values: Rows, sizes: Sequence[Size | None], options: Sequence[BoxFormat]
) -> list[BoxFormat]:
    """Returns the formats in which nearly all boxes have an area, and lie inside their images."""
    return [x for x in options if _misfits(values, sizes, x) <= _FEW * len(values)]


def refuse_another_format(values: Rows, sizes: Sequence[Size | None], where: object) -> None:
    """Refuses boxes that should be x, y, width and height, but fit their images only otherwise."""
    misfits = _misfits(values, sizes, "xywh")
    if misfits < _ENOUGH_TO_TELL or misfits <= _FEW * len(values):
        return
    meanings: dict[BoxFormat, str] = {"xyxy": "two corners", "cxcywh": "a centre and a size"}
    fitting = [text for x, text in meanings.items() if not _misfits(values, sizes, x)]
    if fitting:
        raise DataError(
            f"{where}: {misfits:,} of {len(values):,} boxes reach outside their images, but all "
            f"would fit as {' or as '.join(fitting)}. Write each as the x and y of its top left "
            "corner, then its width and height."
        )


def _misfits(values: Rows, sizes: Sequence[Size | None], box_format: BoxFormat) -> int:
    is_finite = np.isfinite(values).all(1)
    if are_fractions(values):
        limits = np.ones((len(values), 2))
    else:
        limits = np.array([size or (np.inf, np.inf) for size in sizes], float).reshape(-1, 2)
    boxes, limits = corners_of(values[is_finite], box_format), limits[is_finite]
    slack = np.where(np.isfinite(limits), _SLACK * limits, 1)
    starts, ends = boxes[:, :2], boxes[:, 2:]
    return int(((ends <= starts) | (starts < -slack) | (ends > limits + slack)).any(1).sum())
