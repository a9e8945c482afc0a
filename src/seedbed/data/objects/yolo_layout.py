"""Finds the splits and the class names of a data set in YOLO's text layout."""

import collections
import logging
import re
import unicodedata
from pathlib import Path
from typing import Any

from seedbed.config.text import read_text
from seedbed.config.yaml_io import MAX_MIB, Document, parse_yaml
from seedbed.data.images import is_image
from seedbed.data.listing import files_under, visible_entries
from seedbed.data.objects.yolo_labels import MAX_CLASSES, NAME_FILES, YoloLabels, labels_for
from seedbed.data.source import SourceConfig
from seedbed.data.split_names import split_named
from seedbed.errors import DataError

logger = logging.getLogger(__name__)

Found = dict[str, SourceConfig]
Names = tuple[str, ...]

_CLASSES_KEY = re.compile(r"^(names|nc) *:", re.IGNORECASE | re.MULTILINE)


def described_at(path: Path) -> Found:
    """Returns the splits that a data.yaml describes. `path` is that file or its folder."""
    if not (file := _description_in(path)):
        return {}
    document = _parsed(file)
    found = {}
    for key, value in document.tree.items():
        split = split_named(key)
        if not value or not split:
            continue
        places = [_located(file, document, key, x) for x in _as_list(value)]
        missing = [place for place in places if not place.exists()]
        line = _line(document, key)
        if split == "test" and (missing or not _has_labels(places[0])):
            logger.warning("%s: the test split is left out, as it has no labelled images.", line)
        elif missing:
            raise DataError(f"{line}: {missing[0]} is missing. Correct {key}, or path.")
        else:
            if len(places) > 1:  # A lone one is refused when it is opened.
                _refuse_folders_without_labels(places, line)
            found[split] = YoloLabels(images=tuple(map(str, places)), names=_names(file, document))
    return {**found} or laid_out_at(file.parent)


def laid_out_at(path: Path) -> Found:
    """Returns the splits that the folders show: images/train, train/images, or one split alone."""
    if not path.is_dir():
        return {}
    own = _images_of(path)
    found = {}
    for parent in (path, own):
        for folder in (Path(x.path) for x in visible_entries(parent) if x.is_dir()):
            if (split := split_named(folder.name)) and _has_labels(_images_of(folder)):
                found[split] = _images_of(folder)
    if not found and _has_labels(own):
        found[""] = own
    return {
        split: YoloLabels(images=(str(images),), names=_names_near(images))
        for split, images in found.items()
    }


def _images_of(folder: Path) -> Path:
    inside = (x for x in visible_entries(folder) if x.is_dir() and x.name.lower() == "images")
    return next((Path(entry.path) for entry in inside), folder)


def _has_labels(images: Path) -> bool:
    if not images.is_dir():
        return True  # A list of images is checked when it is opened.
    labels = labels_for(images)
    if labels and labels.is_dir():
        return True
    files = [Path(entry.path) for entry in visible_entries(images)]
    stems = {file.stem for file in files if file.suffix.lower() == ".txt"}
    return any(x.stem in stems and x.suffix.lower() != ".txt" and is_image(str(x)) for x in files)


def _refuse_folders_without_labels(places: list[Path], line: str) -> None:
    for place in places:
        if not (_has_labels(place) or any(x.lower().endswith(".txt") for x in files_under(place))):
            raise DataError(
                f"{line}: {place} has no label files. The labels of images/a.jpg belong in "
                "labels/a.txt or images/a.txt. If all of its images are background, give one of "
                "them an empty label file."
            )


def _description_in(path: Path) -> Path | None:
    files = [Path(x.path) for x in visible_entries(path)] if path.is_dir() else [path]
    files = [file for file in files if file.suffix.lower() in (".yaml", ".yml")]
    if named_data := [file for file in files if file.stem.lower() == "data"]:
        files = named_data
    else:
        files = [file for file in files if _CLASSES_KEY.search(read_text(file, MAX_MIB))]
    if len(files) > 1:
        raise DataError(f"{path}: has {files[0].name} and {files[1].name}. Give one as --data.")
    return files[0] if files else None


def _parsed(file: Path) -> Document:
    document = parse_yaml(read_text(file, MAX_MIB), str(file), foreign=True)
    tree, places = document.tree, document.places
    if not isinstance(tree, dict):
        raise DataError(f"{file}: expected the keys train, val and names.")
    return Document(
        {str(key).lower(): value for key, value in tree.items()},
        {tuple(str(part).lower() for part in key): place for key, place in places.items()},
    )


def _line(document: Document, key: str) -> str:
    return document.places.get((key,)) or document.places[()]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _located(file: Path, document: Document, key: str, written: Any) -> Path:
    """Resolves a split's path.

    `path` is often that of another machine, and Roboflow writes one `../` too many.
    """
    name, root = (str(x).replace("\\", "/") for x in (written, document.tree.get("path") or "."))
    if isinstance(written, dict | list) or "\0" in name + root or "://" in name + root:
        raise DataError(f"{_line(document, key)}: {key} must name local folders or lists.")
    tries = [file.parent / root / name, file.parent / name, file.parent / name.removeprefix("../")]
    return next((each for each in tries if each.exists()), tries[0])


def _names(file: Path, document: Document) -> Names | None:
    names = document.tree.get("names")
    count = _count(document)
    place = _line(document, "names")
    if names is None:
        return tuple(map(str, range(count))) if count else None
    if isinstance(names, dict):
        by_number = {str(number): name for number, name in names.items()}
        names = [by_number.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or any(isinstance(x, dict | list | None) for x in names):
        raise DataError(
            f"{place}: names must list the classes, or number them from 0 without gaps."
        )
    if any(isinstance(name, bool) for name in names):
        raise DataError(f"{place}: YAML reads one of the names as true or false. Put it in quotes.")
    if count not in (None, len(names)):
        raise DataError(f"{place}: has {len(names)} names, but nc is {count}. Make them agree.")
    return _distinct(list(map(str, names)), place)


def _count(document: Document) -> int | None:
    stated = document.tree.get("nc")
    if stated is None:
        return None
    if not (re.fullmatch("[0-9]{1,5}", str(stated)) and 0 < int(stated) <= MAX_CLASSES):
        raise DataError(f"{_line(document, 'nc')}: nc must be the number of classes.")
    return int(stated)


def _names_near(images: Path) -> Names | None:
    """Returns the class names from the nearest file that has them, up to two folders above."""
    for folder in filter(None, (labels_for(images), images, *images.parents[:2])):
        if not folder.is_dir():
            continue
        if file := _description_in(folder):
            return _names(file, _parsed(file))
        for entry in (x for x in visible_entries(folder) if x.name.lower() in NAME_FILES):
            lines = read_text(Path(entry.path), MAX_MIB).split("\n")
            return _distinct([line for line in lines if line.strip()], entry.path)
    return None


def _distinct(names: list[str], place: str) -> Names:
    names = [unicodedata.normalize("NFC", name.strip()) for name in names]
    if not 0 < len(names) <= MAX_CLASSES or not all(names):
        raise DataError(f"{place}: give 1 to {MAX_CLASSES:,} classes, each with a name.")
    ((name, count),) = collections.Counter(names).most_common(1)
    if count > 1:
        raise DataError(
            f"{place}: names {name[:80]!r} {count} times. Give each class its own name."
        )
    return tuple(names)
