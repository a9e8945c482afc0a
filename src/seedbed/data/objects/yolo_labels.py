"""Reads YOLO's text format, in which each image has a file of `class x y width height` lines."""

import logging
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from seedbed.config import setting
from seedbed.config.text import read_text
from seedbed.data import findings
from seedbed.data.catalogue import Category
from seedbed.data.images import is_image, read_image
from seedbed.data.listing import files_under, visible_entries
from seedbed.data.objects.annotations import (
    Annotation,
    BadBoxes,
    Objects,
    ObjectSource,
    refuse_no_labels,
)
from seedbed.data.paths import LocalPath
from seedbed.data.source import Record, Source, SourceConfig
from seedbed.errors import DataError, some_of

logger = logging.getLogger(__name__)

MAX_CLASSES = 2**16
NAME_FILES = ("classes.txt", "obj.names", "_darknet.labels")
_MAX_MIB = 16
_MAX_LIST_MIB = 256
_LARGEST_FRACTION = 1.5  # A box may stick out, but past this its numbers are pixels.
_FORMAT_HINT = "Write the class's number, then x, y, width and height as fractions of the image."


class YoloLabels(SourceConfig):
    """Boxes in YOLO's text format.

    The objects of `images/a.jpg` are in `labels/a.txt`, or else in `images/a.txt`.
    """

    data_kind: ClassVar[str] = "boxes"
    default_recipe: ClassVar[str] = "quick_yolo"

    images: tuple[LocalPath, ...] = setting(
        "Folders of images, or text files with one image path per line.", min_length=1
    )
    names: tuple[str, ...] | None = setting(
        "The class names, starting with class 0. Unset: classes are known by their numbers.",
        default=None,
        min_length=1,
        max_length=MAX_CLASSES,
    )

    def open(self) -> Source:
        images = list(dict.fromkeys(x for place in self.images for x in _images_in(Path(place))))
        finder = _LabelFinder()
        bad = BadBoxes()
        objects = []
        for image in images:
            file = finder.label_file(image)
            lines = {}
            with findings.recording_errors("unreadable"):
                lines = _read(file, self.names) if file else {}
            objects.append(Objects.of(list(lines.values())))
            places = [f"{os.path.basename(file or '')}:{number}" for number in lines]
            bad.add_fractions(objects[-1].boxes, places)
        bad.report(self.images[0])
        hint = "The labels of images/a.jpg belong in labels/a.txt, or else in images/a.txt."
        refuse_no_labels(objects, self.images[0], hint)
        if all(map(os.path.isdir, self.images)) and (orphans := finder.unused()):
            findings.note("left_out", orphans, "is a label file without an image")
            logger.warning(
                "These label files have no image, and are left out: %s.", some_of(orphans)
            )
        return _Labelled(images, objects, self.names)


class _Labelled(ObjectSource):
    def __init__(
        self, images: list[str], objects: list[Objects], names: Sequence[str] | None
    ) -> None:
        listed = [Category(None, name) for name in names] if names else None
        super().__init__([each.within((1, 1)) for each in objects], listed)
        self._images = images
        self._root = os.path.commonpath(list(map(os.path.dirname, images)))

    def read(self, index: int) -> Record:
        image = read_image(self._images[index])
        objects = self._objects[index]
        pixels = objects.boxes * np.tile(image.shape[:2], 2)
        return {"image": image, "objects": objects._replace(boxes=pixels)}

    def key(self, index: int) -> str:
        return Path(os.path.relpath(self._images[index], self._root)).as_posix()

    def place(self, index: int) -> str:
        return self.file(index)

    def file(self, index: int) -> str:
        return self._images[index]


class _LabelFinder:
    """Finds the label file of each image, listing each folder only once."""

    def __init__(self) -> None:
        self.used: set[str] = set()
        self._by_folder: dict[str, dict[str, str]] = {}

    def label_file(self, image: str) -> str | None:
        folder, name = os.path.split(image)
        if folder not in self._by_folder:
            texts = _texts_in(folder) + _texts_in(labels_for(Path(folder)))
            self._by_folder[folder] = {Path(text).stem: text for text in texts}
        if file := self._by_folder[folder].get(os.path.splitext(name)[0]):
            self.used.add(file)
        return file

    def unused(self) -> list[str]:
        files = {x for by_stem in self._by_folder.values() for x in by_stem.values()} - self.used
        return sorted(x for x in files if os.path.basename(x).lower() not in NAME_FILES)


def labels_for(images: Path) -> Path | None:
    """Returns the path with `labels` in place of its last `images`, in any letter case."""
    for folder in (images, *images.parents):
        if folder.name.lower() == "images" and folder.parent.is_dir():
            beside = (x.path for x in visible_entries(folder.parent) if x.name.lower() == "labels")
            return next((Path(each, images.relative_to(folder)) for each in beside), None)
    return None


def _texts_in(folder: str | Path | None) -> list[str]:
    entries = visible_entries(folder) if folder and os.path.isdir(folder) else []
    return [entry.path for entry in entries if entry.name.lower().endswith(".txt")]


def _images_in(place: Path) -> list[str]:
    if place.is_dir():
        found = [x for x in files_under(place) if not x.lower().endswith(".txt") and is_image(x)]
    elif place.is_file():
        found = list(_listed_in(place))
    else:
        raise DataError(f"{place}: no such folder or list of images. Correct the path.")
    if not found:
        raise DataError(f"{place}: has no images. Add some, or name another folder or list.")
    return found


def _listed_in(file: Path) -> Iterator[str]:
    for line in read_text(file, _MAX_LIST_MIB).split("\n"):
        if name := line.strip().replace("\\", "/"):
            # Darknet's lists start from the folder above their own, as in data/obj/a.jpg.
            tries = [os.path.normpath(base / name) for base in (file.parent, file.parent.parent)]
            yield next(filter(os.path.exists, tries), tries[0])


def _read(file: str, names: Sequence[str] | None) -> dict[int, Annotation]:
    """Returns the annotations by line number, with boxes as fractions."""
    lines = read_text(Path(file), _MAX_MIB).split("\n")
    filled = (n for n, line in enumerate(lines, 1) if line.strip(" \t\xa0,;"))
    return findings.read_each(
        "bad_label", filled, lambda n: _parsed(lines[n - 1], names, f"{file}:{n}")
    )


def _parsed(line: str, names: Sequence[str] | None, place: str) -> Annotation:
    # A comma separates the fields, unless it is their decimal mark.
    fields = [x.strip(",").replace(",", ".") for x in line.replace(";", " ").split()]
    if len(fields) == 1:
        fields = re.findall(r"[^\s;,]+", line)
    if len(fields) != 5:
        hint = " Turn outlines into boxes." if len(fields) > 6 else ""
        raise DataError(f"{place}: has {len(fields)} fields, not 5. {_FORMAT_HINT}{hint}")
    number, x, y, width, height = (_number(field, place) for field in fields)
    count = len(names) if names else MAX_CLASSES
    if not (number.is_integer() and 0 <= number < count):
        raise DataError(
            f"{place}: there is no class {fields[0][:40]}; they go from 0 to {count - 1}. Correct "
            "the line, or add the class to the names."
        )
    if max(x, y, width, height) > _LARGEST_FRACTION:
        raise DataError(f"{place}: the box seems to be in pixels. Divide by the image's size.")
    category = Category(None, names[int(number)]) if names else Category(int(number), None)
    return Annotation((y - height / 2, x - width / 2, y + height / 2, x + width / 2), category)


def _number(field: str, place: str) -> float:
    try:
        value = float(field)
        if math.isfinite(value):
            return value
    except ValueError:
        pass
    raise DataError(f"{place}: {field[:40]!r} is not a number. {_FORMAT_HINT}")
