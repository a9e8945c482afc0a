"""Tells which annotation format a file has, from its suffix and its text."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from seedbed.config.text import read_text
from seedbed.data.listing import visible_entries
from seedbed.data.objects import unread
from seedbed.data.objects.annotation_files import AnnotationFormat
from seedbed.data.objects.box_csv import BoxCsv
from seedbed.data.objects.coco import Coco
from seedbed.data.objects.createml import CreateMl
from seedbed.data.objects.cvat import Cvat
from seedbed.data.objects.documents import MAX_MIB
from seedbed.data.objects.hub_objects import HubObjects
from seedbed.data.objects.image_finder import ANNOTATION_FOLDER, IMAGE_FOLDER, data_set_of
from seedbed.data.objects.label_studio import LabelStudio
from seedbed.data.objects.labelme import LabelMe
from seedbed.data.objects.split_folders import holds_images
from seedbed.data.objects.via import Via
from seedbed.data.objects.voc import Voc
from seedbed.data.text_stream import TextStream
from seedbed.errors import InputError, LimitError

Format = type[AnnotationFormat] | type[Voc]

# COCO comes last, since it takes a file with any two of its keys.
_FORMATS = (LabelMe, Via, LabelStudio, CreateMl, HubObjects, Cvat, BoxCsv, Coco)
_SUFFIXES = (".json", ".jsonl", ".xml", ".csv", ".tsv", ".txt", ".odgt", ".manifest", ".ndjson")
_OTHER_COCO_TASKS = re.compile("captions|keypoints|panoptic|stuff|image_info|results")
_OFFICIAL_NAME = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info)_.+\.json")
_FILES_TO_TRY = 32
_FOLDERS_TO_TRY = 64
_LEVELS_TO_TRY = 3
_LINES_TO_TRY = 1000


def format_of(file: Path) -> Format | str | None:
    """Returns a file's format, the name of a format that is not read, or None."""
    try:
        status = file.stat()
    except OSError:
        return None
    return _format_of(file, status.st_mtime_ns, status.st_size)


def annotation_files(
    folder: Path, suffixes: Iterable[str] | None = None
) -> dict[Path, Format | str]:
    """Returns the format of the annotation files directly in a folder.

    Of many files with one suffix only some are opened, since there is then one for each image.
    """
    entries = [entry for entry in visible_entries(folder) if not entry.is_dir()]
    found: dict[Path, Format | str] = {}
    for suffix in suffixes or _SUFFIXES:
        files = [Path(entry.path) for entry in entries if entry.name.lower().endswith(suffix)]
        # Those that are named with words come first, as a list may lie among numbered files.
        files.sort(key=lambda file: sum(map(str.isdigit, file.stem)))
        found |= {file: kind for file in files[:_FILES_TO_TRY] if (kind := format_of(file))}
    return found


def annotation_files_below(path: Path) -> dict[Path, Format | str]:
    """Returns the annotation files in the first folders of the first few levels."""
    folders = itertools.islice(_folders_by_level(path), _FOLDERS_TO_TRY)
    return {file: kind for folder in folders for file, kind in annotation_files(folder).items()}


def _folders_by_level(path: Path) -> Iterator[Path]:
    level: Iterable[Path] = [path]
    for _ in range(_LEVELS_TO_TRY + 1):
        below = []
        for folder in level:
            yield folder
            below += [Path(entry.path) for entry in visible_entries(folder) if entry.is_dir()]
        level = below


@functools.lru_cache(maxsize=1024)
def _format_of(file: Path, *version: int) -> Format | str | None:
    """`version` is only a part of the cache's key, so that a changed file is read again."""
    suffix = file.suffix.lower()
    if suffix not in _SUFFIXES:
        return None
    if match := _OFFICIAL_NAME.fullmatch(file.name):  # These are too large to read for nothing.
        return f"COCO's {match[1]}"
    try:
        text = read_text(file, MAX_MIB) if suffix in (".json", ".xml") else _first_lines(file)
    except LimitError:
        return Voc if suffix == ".xml" else Coco  # Opening it states the limit.
    except InputError:
        # An XML file may declare any encoding, so only its parser can tell.
        return Voc if suffix == ".xml" else _by_name(file)
    if suffix == ".xml" and re.search(r"(?i)<(\w+:)?annotation[\s>/]", text):
        return Voc
    if name := unread.format_of(file, text):
        return name
    for kind in _FORMATS:
        if suffix in kind.suffixes and kind.matches(file, text):
            return None if kind is Coco and _OTHER_COCO_TASKS.search(file.name) else kind
    return _by_name(file)


def _first_lines(file: Path) -> str:
    return "".join(itertools.islice(TextStream(file).lines(), _LINES_TO_TRY))


def _by_name(file: Path) -> Format | None:
    """Takes a damaged file for COCO if it is named so, so that it is not left out silently."""
    is_named = re.search(r"(?i)(instances|coco)(?![a-z]).*\.json$", file.name)
    return Coco if is_named and not _OTHER_COCO_TASKS.search(file.name) else None


def is_near_images(path: Path) -> bool:
    """Returns whether a path's data set has images, so that it is no plain table or corpus."""
    return holds_images(data_set_of(path))


def keeps_labels_apart(path: Path) -> bool:
    """Returns whether a folder, or one of the first in it, has folders like images and labels.

    Such folders are no classes, even where a classifier could read them so.
    """
    for folder in (path, *itertools.islice(sub_folders(path).values(), _FOLDERS_TO_TRY)):
        names = [name.rstrip("_0123456789") for name in sub_folders(folder)]  # KITTI has image_2.
        if any(map(IMAGE_FOLDER.fullmatch, names)) and any(map(ANNOTATION_FOLDER.fullmatch, names)):
            return True
    return False


def names_images(file: Path) -> bool:
    """Returns whether a file's first lines name images, wherever those may be."""
    try:
        return re.search(r"(?i)\.(jpe?g|png)\b", _first_lines(file)) is not None
    except InputError:
        return False


def with_annotation_folders(path: Path) -> list[Path]:
    """Returns a folder, and then those in it that are named like `annotations`."""
    return [path, *(x for x in sub_folders(path).values() if ANNOTATION_FOLDER.fullmatch(x.name))]


def sub_folders(path: Path) -> dict[str, Path]:
    """Returns the sub-folders of a path by their lower-case names."""
    entries = visible_entries(path) if path.is_dir() else []
    return {entry.name.lower(): Path(entry.path) for entry in entries if entry.is_dir()}
