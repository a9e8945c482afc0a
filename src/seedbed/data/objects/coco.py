"""Reads COCO's JSON format, with polygons, both kinds of RLE masks, crowds and any ids."""

import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from seedbed.data.catalogue import Category
from seedbed.data.images import MAX_PIXELS
from seedbed.data.objects import masks, shapes, units
from seedbed.data.objects.annotation_files import AnnotationFormat, Contents, StatedImage, file_name
from seedbed.data.objects.annotations import Annotation, Size, polygons_in_pixels
from seedbed.data.objects.documents import explained, read_json, reading_entry
from seedbed.errors import DataError

_VIDEO_KEYS = ("video_id", "sequence_id", "seq_id")


class Coco(AnnotationFormat):
    """Boxes and masks in COCO's JSON format."""

    @classmethod
    def matches(cls, file: Path, text: str) -> bool:
        # Any two are enough, so that a file that is cut short is reported and not skipped.
        marks = ('"images"', '"annotations"', '"categories"', '"category_id"', '"file_name"')
        return sum(mark in text for mark in marks) > 1

    def read(self, file: Path) -> Contents:
        tree = read_json(file)
        categories = _categories(file, tree)
        images = images_in(file, tree)
        found: dict[Any, list[Annotation]] = {key: [] for key in images}
        values, sizes = [], []
        for number, entry in enumerate(_section(file, tree, "annotations")):
            place = f"annotation {entry['id']}" if "id" in entry else f"annotations[{number}]"
            with reading_entry(file, place):
                owner, category = _id(entry["image_id"]), _id(entry["category_id"])
                if owner not in images or category not in categories:
                    field = "category_id" if owner in images else "image_id"
                    raise ValueError(f"its {field} {entry[field]!r} is not listed in the file")
                each = _annotation(entry, categories[category], images[owner][1], place)
                found[owner].append(each)
                top, left, bottom, right = each.box
                values.append((left, top, right - left, bottom - top))
                sizes.append(images[owner][1])
        units.refuse_another_format(np.array(values, np.float64).reshape(-1, 4), sizes, file)
        stated = [
            StatedImage(name, size, found[key], video=_video_of(entry))
            for entry, (key, (name, size)) in zip(tree["images"], images.items(), strict=True)
        ]
        return Contents(stated, categories.values())


def images_in(file: Path, tree: Any) -> dict[int | str, tuple[str, Size | None]]:
    """Returns each image's file name and stated size, keyed by its id."""
    images: dict[int | str, tuple[str, Size | None]] = {}
    for number, entry in enumerate(_section(file, tree, "images")):
        with explained(file, f"images[{number}]"):
            key = _id(entry["id"])
            if key in images:
                raise ValueError(f"another image has the id {key!r} too")
            size = shapes.size_of(entry.get("height"), entry.get("width"))
            images[key] = file_name(entry["file_name"]), size
    return images


def _video_of(image: dict[str, Any]) -> int | str | None:
    """Returns the id of the image's recording. Converters write -1 for a still image."""
    stated = (_id(image[key]) for key in _VIDEO_KEYS if image.get(key) not in (None, "", -1))
    return next(stated, None)


def _categories(file: Path, tree: Any) -> dict[int | str, Category]:
    categories: dict[int | str, Category] = {}
    for number, entry in enumerate(_section(file, tree, "categories")):
        with explained(file, f"categories[{number}]"):
            key = _id(entry["id"])
            if not isinstance(key, int):
                raise ValueError("its id must be a whole number")
            name = "" if entry.get("name") is None else str(entry["name"]).strip()
            category = Category(key, unicodedata.normalize("NFC", name) or None)
            if categories.setdefault(key, category) != category:
                raise ValueError(f"another category has the id {key} too")
    return categories


def _annotation(
    entry: dict[str, Any], category: Category, size: Size | None, place: str
) -> Annotation:
    mask = _mask(entry["segmentation"], size) if entry.get("segmentation") else None
    if mask is not None and entry.get("bbox") in (None, [], [0, 0, 0, 0]):
        box = _box_around(mask)
    else:
        box = _box(entry)
        if size and max(box[2] - box[0], box[3] - box[1]) > 2:
            mask = polygons_in_pixels(mask, size)
    is_crowd = shapes.is_set(entry.get("iscrowd")) or shapes.is_set(entry.get("ignore"))
    return Annotation(box, category, is_crowd, float(entry.get("area") or np.nan), mask, place)


def _box(entry: dict[str, Any]) -> tuple[float, float, float, float]:
    """Returns the upright box, after Detectron2's `bbox_mode` and CVAT's rotation."""
    try:
        x, y, width, height = map(float, entry["bbox"])
    except (TypeError, ValueError):
        raise ValueError("its bbox must be four numbers: x, y, width and height") from None
    mode = entry.get("bbox_mode", 1)
    if mode == 0:
        width, height = width - x, height - y
    elif mode != 1:
        raise ValueError(f"its bbox_mode {mode!r} is neither 0 (corners) nor 1 (corner and size)")
    attributes = entry.get("attributes")
    stated = attributes if isinstance(attributes, dict) and "rotation" in attributes else entry
    return shapes.rectangle(x, y, width, height, float(stated.get("rotation") or 0))


def _box_around(mask: Any) -> tuple[float, float, float, float]:
    if isinstance(mask, dict):
        return masks.box_of(mask)
    return shapes.around(np.concatenate(mask).reshape(-1, 2))


def _mask(stated: Any, size: Size | None) -> Any:
    if isinstance(stated, dict):
        return _run_lengths(stated["counts"], tuple(map(_id, stated["size"])), size)
    try:
        polygons = stated if type(stated[0]) is list else [stated]
        parts = [np.array(polygon, np.float64) for polygon in polygons]
    except (TypeError, ValueError):
        raise ValueError("its segmentation is neither polygons nor run lengths") from None
    limit = shapes.MAX_COORDINATE
    if any(x.ndim != 1 or x.size % 2 or not (abs(x) <= limit).all() for x in parts):
        raise ValueError(f"a polygon must be x, y pairs within {limit:,} pixels")
    return [part for part in parts if part.size >= 6] or None


def _run_lengths(counts: Any, mask_size: Any, size: Size | None) -> masks.Rle:
    if mask_size != size or size is None or size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"its mask's size {list(mask_size)} is not its image's height and width")
    try:
        if not isinstance(counts, str):
            counts = [_id(count) for count in counts]
            if min(counts) < 0 or sum(counts) != size[0] * size[1]:
                raise ValueError
        rle = masks.run_lengths({"size": list(size), "counts": counts}, size)
        masks.decode(rle, size)
    except (RuntimeError, TypeError, ValueError):
        raise ValueError("its mask's run lengths do not add up to its image") from None
    return rle


def _id(value: Any) -> int | str:
    """Normalises an id, so that 7, 7.0 and "7" are equal."""
    text = str(value)
    return int(text.partition(".")[0]) if re.fullmatch(r"-?[0-9]{1,18}(\.0)?", text) else text


def _section(file: Path, tree: Any, name: str) -> list[dict[str, Any]]:
    entries = tree.get(name) if isinstance(tree, dict) else None
    if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
        raise DataError(
            f"{file}: has no list of {name}. COCO's format has images, annotations and categories."
        )
    return entries
