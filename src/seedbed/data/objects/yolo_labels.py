"""Reads YOLO's text format, in which each image has a file with a line for each object."""

import logging
import math
import os
import re
from pathlib import Path
from typing import ClassVar

import numpy as np

from seedbed.config import setting
from seedbed.config.text import read_text
from seedbed.data import findings
from seedbed.data.catalogue import Category
from seedbed.data.images import is_image, is_image_name
from seedbed.data.listing import files_under, visible_entries
from seedbed.data.objects import left_out, shapes, unread
from seedbed.data.objects.annotations import (
    LARGEST_FRACTION,
    AnnotatedFiles,
    AnnotatedImage,
    Annotation,
    BadBoxes,
    Objects,
    refuse_no_labels,
)
from seedbed.data.objects.image_finder import (
    ANNOTATION_FOLDER,
    IMAGE_FOLDER,
    ImageFinder,
    default_root,
)
from seedbed.data.paths import LocalPath
from seedbed.data.source import Source, SourceConfig
from seedbed.errors import DataError, some_of

logger = logging.getLogger(__name__)

MAX_CLASSES = 2**16
NAME_FILE = re.compile(r"(?i)_?classes\.txt|labels\.txt|.+\.names|_darknet\.labels")
_MAX_MIB = 16
MAX_LIST_MIB = 256
_FORMAT_HINT = (
    "Write the class's number, then x, y, width and height, or the x and y of each point of an "
    "outline, as fractions of the image."
)


class YoloLabels(SourceConfig):
    """Boxes and outlines in YOLO's text format.

    The objects of `images/a.jpg` are in `labels/a.txt`, or else in `images/a.txt`.
    """

    data_kind: ClassVar[str] = "boxes"
    default_recipe: ClassVar[str] = "finetune_detector"

    images: tuple[LocalPath, ...] = setting(
        "Images, folders of images, or text files with one image path per line.", min_length=1
    )
    names: tuple[str, ...] | None = setting(
        "The class names, starting with class 0. Unset: classes are known by their numbers.",
        default=None,
        min_length=1,
        max_length=MAX_CLASSES,
    )
    keypoint_values: int = setting(
        "How many numbers follow each box in a pose data set. They are not used.", default=0, ge=0
    )
    root: LocalPath | None = setting(
        "The folder in which a list's images are searched for. Unset: that of the list if it has "
        "images, and else the one above.",
        default=None,
    )

    def open(self) -> Source:
        images = list(
            dict.fromkeys(x for place in self.images for x in self._images_in(Path(place)))
        )
        finder = _LabelFinder()
        files = {image: finder.label_file(image) for image in images}
        bad = BadBoxes()
        objects = []
        for file in files.values():
            lines = {}
            with findings.recording_errors("unreadable"):
                lines = self._read(file) if file else {}
            objects.append(Objects.of(list(lines.values())))
            places = [f"{os.path.basename(file or '')}:{number}" for number in lines]
            bad.add_fractions(objects[-1].boxes, places)
        bad.report(self.images[0])
        hint = "The labels of images/a.jpg belong in labels/a.txt, or else in images/a.txt."
        refuse_no_labels(objects, self.images[0], hint)
        _report_missing_labels(files)
        if all(map(os.path.isdir, self.images)):
            summary = "Label files that have no image are left out"
            left_out.report(finder.unused(), "is a label file without an image", summary)
        root = os.path.commonpath(list(map(os.path.dirname, images)))
        annotated = [
            AnnotatedImage(Path(os.path.relpath(image, root)).as_posix(), image, None, each)
            for image, each in zip(images, objects, strict=True)
        ]
        listed = [Category(None, name) for name in self.names] if self.names else None
        return AnnotatedFiles(annotated, listed, in_fractions=True)

    def _images_in(self, place: Path) -> list[str]:
        if place.is_dir():
            found = [
                x for x in files_under(place) if not x.lower().endswith(".txt") and is_image(x)
            ]
        elif place.is_file() and is_image_name(place.name):
            found = [str(place)]
        elif place.is_file():
            lines = read_text(place, MAX_LIST_MIB).replace("\\", "/").split("\n")
            root = Path(self.root) if self.root else default_root(place)
            finder = ImageFinder(place, [place.parent, root], root)
            found = finder.find([[line.strip()] for line in lines if line.strip()])
        else:
            raise DataError(f"{place}: no such folder or list of images. Correct the path.")
        if not found:
            raise DataError(f"{place}: has no images. Add some, or name another folder or list.")
        return found

    def _read(self, file: str) -> dict[int, Annotation]:
        """Returns the annotations by line number, with boxes as fractions."""
        lines = read_text(Path(file), _MAX_MIB).split("\n")
        filled = (n for n, line in enumerate(lines, 1) if line.strip(" \t\xa0,;"))
        return findings.read_each(
            "bad_label", filled, lambda n: self._parsed(lines[n - 1], f"{file}:{n}")
        )

    def _parsed(self, line: str, place: str) -> Annotation:
        # A comma separates the fields, unless it is their decimal mark.
        fields = [x.strip(",").replace(",", ".") for x in line.replace(";", " ").split()]
        if len(fields) == 1:
            fields = re.findall(r"[^\s;,]+", line)
        if len(fields) > 8 and (name := unread.format_of_line(line)):
            raise unread.refusal(place, name)
        number, *values = (_number(field, place) for field in fields)
        values = _without_keypoints(values, self.keypoint_values, place)
        count = len(self.names) if self.names else MAX_CLASSES
        if not (number.is_integer() and 0 <= number < count):
            raise DataError(
                f"{place}: there is no class {fields[0][:40]}; they go from 0 to {count - 1}. "
                "Correct the line, or add the class to the names."
            )
        if max(values) > LARGEST_FRACTION:
            raise DataError(f"{place}: the box seems to be in pixels. Divide by the image's size.")
        index = int(number)
        category = Category(None, self.names[index]) if self.names else Category(index, None)
        if len(values) > 4:
            if min(values) < -LARGEST_FRACTION:
                raise DataError(f"{place}: a point lies far outside the image. Correct it.")
            return shapes.polygon(np.reshape(values, (-1, 2)), category)
        x, y, width, height = values
        return Annotation((y - height / 2, x - width / 2, y + height / 2, x + width / 2), category)


def _without_keypoints(values: list[float], keypoint_values: int, place: str) -> list[float]:
    """Returns the numbers of a line's box or outline. Raises DataError if they are neither."""
    count = len(values)
    if count == 4 or (keypoint_values and count == 4 + keypoint_values):
        return values[:4]
    if keypoint_values:
        raise DataError(
            f"{place}: has {count + 1} fields, but kpt_shape calls for {5 + keypoint_values}. "
            "Correct either."
        )
    visibilities = set(values[6::3])
    is_pose = count > 4 and count % 3 == 1 and visibilities <= {0, 1, 2}
    if is_pose and (count % 2 or 2 in visibilities):
        raise DataError(
            f"{place}: seems to be a box with the keypoints of a pose. To train on the boxes, "
            f"add `kpt_shape: [{(count - 4) // 3}, 3]` to data.yaml."
        )
    if count < 4 or count % 2:
        hint = " Remove any confidence or track id from its end." if count > 4 else ""
        raise DataError(f"{place}: has {count + 1} fields, not 5. {_FORMAT_HINT}{hint}")
    return values


def _report_missing_labels(files: dict[str, str | None]) -> None:
    """Says how many images are background, and warns of folders in which all are."""
    unlabelled = [image for image, file in files.items() if file is None]
    labelled_folders = {os.path.dirname(image) for image, file in files.items() if file}
    if folders := sorted(set(map(os.path.dirname, unlabelled)) - labelled_folders):
        findings.note("bad_label", folders, "has no label file, so its images are background")
        logger.warning(
            "No image in %s has a label file, so they all count as background. If that is right, "
            "give one of them an empty label file.",
            some_of(folders),
        )
    elif unlabelled:
        count = f"{len(unlabelled):,} of {len(files):,}"
        logger.info("%s images have no label file, and count as background.", count)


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
        return sorted(x for x in files if not NAME_FILE.fullmatch(os.path.basename(x)))


def labels_for(images: Path) -> Path | None:
    """Returns the path with `labels` in place of its last `images`, in any letter case.

    Either may have another usual name, such as `JPEGImages` or `label`.
    """
    for folder in (images, *images.parents):
        if IMAGE_FOLDER.fullmatch(folder.name) and folder.parent.is_dir():
            beside = [x for x in visible_entries(folder.parent) if x.is_dir()]
            inner = images.relative_to(folder)
            found = [Path(x.path, inner) for x in beside if x.name.lower() == "labels"]
            if not found:
                others = (
                    Path(x.path, inner) for x in beside if ANNOTATION_FOLDER.fullmatch(x.name)
                )
                found = [each for each in others if _has_texts_for(each, images)]
            if len(found) > 1:
                raise DataError(
                    f"{images}: its labels could be in {found[0]} or {found[1]}. Keep one, and "
                    "name it labels."
                )
            if found or folder.name.lower() == "images":
                return found[0] if found else None
    return None


def _has_texts_for(labels: Path, images: Path) -> bool:
    """Returns whether a folder has a text file that is named like one of the images."""
    if not (labels.is_dir() and images.is_dir()):
        return False
    stems = {Path(file).stem for file in files_under(labels) if file.lower().endswith(".txt")}
    return bool(stems) and any(Path(file).stem in stems for file in files_under(images))


def _texts_in(folder: str | Path | None) -> list[str]:
    entries = visible_entries(folder) if folder and os.path.isdir(folder) else []
    return [entry.path for entry in entries if entry.name.lower().endswith(".txt")]


def _number(field: str, place: str) -> float:
    try:
        value = float(field)
        if math.isfinite(value):
            return value
    except ValueError:
        pass
    raise DataError(f"{place}: {field[:40]!r} is not a number. {_FORMAT_HINT}")
