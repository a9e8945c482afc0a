"""Reads COCO's JSON format, with polygons, both kinds of RLE masks, crowds and any ids."""

import contextlib
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from seedbed.config import setting
from seedbed.config.text import read_text
from seedbed.data import findings
from seedbed.data.catalogue import Category
from seedbed.data.images import MAX_PIXELS
from seedbed.data.objects import masks
from seedbed.data.objects.annotations import (
    AnnotatedFiles,
    AnnotatedImage,
    Annotation,
    BadBoxes,
    Objects,
    Size,
    refuse_no_labels,
)
from seedbed.data.paths import PathOrUrl, require_local
from seedbed.data.source import Source, SourceConfig
from seedbed.errors import DataError, some_of

MAX_MIB = 2048
_MAX_COORDINATE = 100_000
_FILES_TO_TRY = 50
_VIDEO_KEYS = ("video_id", "sequence_id", "seq_id")


class Coco(SourceConfig):
    """Boxes and masks in COCO's JSON format."""

    data_kind: ClassVar[str] = "boxes"
    default_recipe: ClassVar[str] = "quick_retinanet"

    annotations: PathOrUrl = setting("The JSON file.")
    images: PathOrUrl | None = setting(
        "The folder that file names are relative to. Unset: it is searched for near the file.",
        default=None,
    )

    def open(self) -> Source:
        require_local(self.annotations)
        require_local(self.images or "")
        file = Path(self.annotations)
        tree = read_json(file)
        categories = _categories(file, tree)
        images = images_in(file, tree)
        found: dict[Any, list[Annotation]] = {key: [] for key in images}
        places: dict[Any, list[str]] = {key: [] for key in images}
        for number, entry in enumerate(_section(file, tree, "annotations")):
            place = f"annotation {entry['id']}" if "id" in entry else f"annotations[{number}]"
            with findings.recording_errors("bad_label"), _explained(file, place):
                owner, category = _id(entry["image_id"]), _id(entry["category_id"])
                if owner not in images or category not in categories:
                    field = "category_id" if owner in images else "image_id"
                    raise ValueError(f"its {field} {entry[field]!r} is not listed in the file")
                found[owner].append(_annotation(entry, categories[category], images[owner][1]))
                places[owner].append(place)

        names = [name for name, _ in images.values()]
        root = self._root(file, names)
        bad = BadBoxes()
        listed = []
        for entry, (key, (name, size)) in zip(tree["images"], images.items(), strict=True):
            objects = Objects.of(found[key])
            bad.add(objects.boxes, size, places[key], name)
            path = os.path.join(root, name)
            listed.append(AnnotatedImage(name, path, size, objects, _video_of(entry)))
        bad.report(file)
        hint = "Export the file again with its annotations, or leave this split out."
        refuse_no_labels([each.objects for each in listed], file, hint)
        return AnnotatedFiles(listed, categories.values())

    def _root(self, file: Path, names: list[str]) -> Path:
        folders = [Path(self.images)] if self.images else _likely_folders(file)
        tried = names[:: max(len(names) // _FILES_TO_TRY, 1)]
        hits = [sum(os.path.isfile(folder / name) for name in tried) for folder in folders]
        if names and not max(hits):
            searched = [str(folder) for folder in folders if folder.is_dir()] or ["it"]
            raise DataError(
                f"{file}: its images, such as {names[0]}, are not in {some_of(searched, 8)}. "
                "Move them there, or set the source's images to their folder."
            )
        return folders[hits.index(max(hits))]


def read_json(file: Path) -> Any:
    """Parses a JSON file. Raises a DataError with the line and column of a syntax error."""
    try:
        return json.loads(read_text(file, MAX_MIB))
    except json.JSONDecodeError as error:
        place = f"{file}:{error.lineno}:{error.colno}"
        raise DataError(f"{place}: is not JSON: {error.msg}. Export it again.") from None
    except (RecursionError, ValueError):
        raise DataError(f"{file}: nests too deeply, or has too long a number, for COCO.") from None


def images_in(file: Path, tree: Any) -> dict[int | str, tuple[str, Size | None]]:
    """Returns each image's file name and stated size, keyed by its id."""
    images: dict[int | str, tuple[str, Size | None]] = {}
    for number, entry in enumerate(_section(file, tree, "images")):
        with _explained(file, f"images[{number}]"):
            height, width = (int(float(entry.get(side) or 0)) for side in ("height", "width"))
            key = _id(entry["id"])
            if key in images:
                raise ValueError(f"another image has the id {key!r} too")
            name = entry["file_name"]
            if not isinstance(name, str) or "\0" in name:
                raise ValueError("its file_name is not a valid file name")
            size = (height, width) if min(height, width) > 0 else None
            images[key] = name.replace("\\", "/"), size
    return images


def _video_of(image: dict[str, Any]) -> int | str | None:
    """Returns the id of the image's recording. Converters write -1 for a still image."""
    stated = (_id(image[key]) for key in _VIDEO_KEYS if image.get(key) not in (None, "", -1))
    return next(stated, None)


def _categories(file: Path, tree: Any) -> dict[int | str, Category]:
    categories: dict[int | str, Category] = {}
    for number, entry in enumerate(_section(file, tree, "categories")):
        with _explained(file, f"categories[{number}]"):
            key = _id(entry["id"])
            if not isinstance(key, int):
                raise ValueError("its id must be a whole number")
            name = "" if entry.get("name") is None else str(entry["name"]).strip()
            category = Category(key, unicodedata.normalize("NFC", name) or None)
            if categories.setdefault(key, category) != category:
                raise ValueError(f"another category has the id {key} too")
    return categories


def _annotation(entry: dict[str, Any], category: Category, size: Size | None) -> Annotation:
    try:
        x, y, width, height = map(float, entry["bbox"])
    except (TypeError, ValueError):
        raise ValueError("its bbox must be four numbers: x, y, width and height") from None
    is_crowd = str(entry.get("iscrowd")).lower() in ("1", "1.0", "true")
    area = float(entry.get("area") or np.nan)
    mask = _mask(entry["segmentation"], size) if entry.get("segmentation") else None
    return Annotation((y, x, y + height, x + width), category, is_crowd, area, mask)


def _mask(stated: Any, size: Size | None) -> Any:
    if isinstance(stated, dict):
        return _run_lengths(stated["counts"], tuple(map(_id, stated["size"])), size)
    try:
        polygons = stated if type(stated[0]) is list else [stated]
        parts = [np.array(polygon, np.float64) for polygon in polygons]
    except (TypeError, ValueError):
        raise ValueError("its segmentation is neither polygons nor run lengths") from None
    if any(x.ndim != 1 or x.size % 2 or not (abs(x) <= _MAX_COORDINATE).all() for x in parts):
        raise ValueError(f"a polygon must be x, y pairs within {_MAX_COORDINATE:,} pixels")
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


@contextlib.contextmanager
def _explained(file: Path, place: str) -> Iterator[None]:
    """Turns an error in one entry of the file into a DataError that names the entry."""
    try:
        yield
    except KeyError as error:
        raise DataError(f"{file}: {place} has no {error.args[0]}. Add it.") from None
    except (OverflowError, TypeError, ValueError) as error:
        raise DataError(f"{file}: {place}: {error}. Correct or remove it.") from None


def _likely_folders(file: Path) -> list[Path]:
    """Returns where the images may be, such as train2017 for instances_train2017.json."""
    names = [file.stem, *re.split("[_.-]", file.stem)[::-1], "images", "data", "JPEGImages", ""]
    roots = [root / part for root in (file.parent, file.parent.parent) for part in ("", "images")]
    return list(dict.fromkeys(root / name for name in names for root in roots))
