"""Converts instance masks, in any form that a data set stores, to pixels and to COCO's RLE."""

import io
from typing import Any

import numpy as np
from faster_coco_eval.core import mask as coco_masks
from jaxtyping import UInt8
from PIL import Image

from seedbed.data.objects.annotations import Size
from seedbed.errors import UnreadableRecordError

Rle = dict[str, Any]
"""COCO's compressed run lengths: `size` and `counts`."""


def decode(mask: Any, size: Size) -> UInt8[np.ndarray, "height width"]:
    """Returns a mask of zeros and ones from an array, run lengths or a list of polygons."""
    return mask if isinstance(mask, np.ndarray) else coco_masks.decode(run_lengths(mask, size))


def run_lengths(mask: Any, size: Size) -> Rle:
    """Returns compressed run lengths from an array, run lengths or a list of polygons."""
    if isinstance(mask, np.ndarray):
        rle = coco_masks.encode(np.asfortranarray(mask, np.uint8))
    elif isinstance(mask, dict):
        is_compressed = isinstance(mask["counts"], str)
        rle = mask if is_compressed else coco_masks.frPyObjects([mask], *size)[0]
    else:
        rle = coco_masks.merge(coco_masks.frPyObjects([part.tolist() for part in mask], *size))
    counts = rle["counts"]
    return {"size": list(size), "counts": counts if isinstance(counts, str) else counts.decode()}


def area(rle: Rle) -> float:
    """Returns the number of pixels inside a mask."""
    return float(coco_masks.area([rle])[0])


def box_of(rle: Rle) -> tuple[float, float, float, float]:
    """Returns the smallest box (y0, x0, y1, x1) around a mask."""
    x, y, width, height = coco_masks.toBbox([rle])[0].tolist()
    return y, x, y + height, x + width


def union(parts: list[Any], size: Size) -> Rle:
    """Returns the pixels that are inside any of the masks."""
    return run_lengths(np.maximum.reduce([decode(part, size) for part in parts]), size)


def of_box(box: np.ndarray) -> list[np.ndarray]:
    """Returns the polygon that fills a box given as (y0, x0, y1, x1)."""
    return [box[[1, 0, 3, 0, 3, 2, 1, 2]]]


def from_png(encoded: bytes, size: Size) -> Rle:
    """Reads a PNG mask. Any value above 0 is inside, since some writers store 1 and others 255."""
    try:
        with Image.open(io.BytesIO(encoded), formats=["PNG"]) as image:
            fits = (image.height, image.width) == size
            pixels = np.atleast_3d(np.asarray(image))[..., :3].any(-1) if fits else None
    except Exception:  # Pillow's decoders raise many kinds on damaged input.
        raise UnreadableRecordError("has a mask that is not a PNG image") from None
    if pixels is None:
        raise UnreadableRecordError("has a mask of another size than its image")
    return run_lengths(pixels, size)
