"""Reads LabelMe's format, which has one JSON file of shapes for each image."""

import base64
import io
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from seedbed.data.objects import shapes
from seedbed.data.objects.annotation_files import AnnotationFormat, Contents, StatedImage, file_name
from seedbed.data.objects.annotations import Annotation, Size
from seedbed.data.objects.documents import explained, read_json, reading_entry
from seedbed.errors import DataError

_BOXES = ("rectangle", "rotation", "oriented_rectangle")
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_NO_CLASSES = ("__ignore__", "_background_")


class LabelMe(AnnotationFormat):
    """Boxes and masks in LabelMe's JSON files."""

    marks: ClassVar[tuple[str, ...]] = ('"shapes"', '"imagePath"')
    may_be_per_image: ClassVar[bool] = True

    def read(self, file: Path) -> Contents:
        tree = read_json(file)
        if not isinstance(tree, dict) or not isinstance(tree.get("shapes"), list):
            raise DataError(f"{file}: has no list of shapes, as LabelMe's files do. Move it away.")
        with explained(file, "the file"):
            name = file_name(tree.get("imagePath") or "")
            size = shapes.size_of(tree.get("imageHeight"), tree.get("imageWidth"))
        found, skipped = [], []
        for number, shape in enumerate(tree["shapes"], 1):
            place = f"shape {number}"
            with reading_entry(file, place):
                if shape.get("shape_type") in _WITHOUT_AREA or shape["label"] in _NO_CLASSES:
                    skipped.append(place)
                    continue
                group = None if shape.get("group_id") is None else str(shape["group_id"])
                is_difficult = shapes.is_set(shape.get("difficult"))
                annotation = _annotation(shape, size)._replace(place=place, is_crowd=is_difficult)
                found.append((group, annotation))
        return Contents([StatedImage(name, size, shapes.joined(found, size), skipped)])


def _annotation(shape: dict[str, Any], size: Size | None) -> Annotation:
    category, points = shapes.named(shape["label"]), shapes.points_of(shape["points"])
    kind = shape.get("shape_type") or "polygon"  # Early versions drew nothing else.
    if kind in _BOXES:
        return Annotation(shapes.around(points), category)
    if kind == "polygon":
        return shapes.polygon(points, category)
    if kind == "circle":
        radius = float(np.linalg.norm(points[1] - points[0]))
        return shapes.ellipse(points[0].tolist(), (radius, radius), 0, category)
    if kind == "mask":
        size = shapes.size_for_bitmaps(size)
        left, top = map(int, points.min(0))
        return shapes.bitmap(_patch(shape["mask"], size), top, left, size, category)
    raise ValueError(f"its shape_type {kind!r} is not one that Seedbed reads")


def _patch(encoded: str, size: Size) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]) as image:
            if image.height <= size[0] + 1 and image.width <= size[1] + 1:
                return np.asarray(image.convert("L"))
    except Exception:  # Pillow's decoders raise many kinds on damaged input.
        raise ValueError("its mask is not a PNG image in base64") from None
    raise ValueError("its mask is larger than its image")
