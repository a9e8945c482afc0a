"""Finds the splits and the class names of a data set in YOLO's text layout."""

import collections
import logging
import os
import re
import unicodedata
from pathlib import Path
from typing import Any

from seedbed.config.text import read_text
from seedbed.config.yaml_io import MAX_MIB, Document, parse_yaml
from seedbed.data.formats import Found
from seedbed.data.images import is_image, is_image_name
from seedbed.data.listing import files_under, visible_entries
from seedbed.data.objects.image_finder import IMAGE_FOLDER, default_root, root_setting
from seedbed.data.objects.split_folders import split_folders
from seedbed.data.objects.yolo_labels import (
    MAX_CLASSES,
    MAX_LIST_MIB,
    NAME_FILE,
    YoloLabels,
    labels_for,
)
from seedbed.data.split_names import last_split_in, split_named, split_of_folder
from seedbed.errors import DataError, InputError

logger = logging.getLogger(__name__)

Names = tuple[str, ...]

_CLASSES_KEY = re.compile(r"^(names|nc) *:", re.IGNORECASE | re.MULTILINE)
_DARKNET_LINE = re.compile(r"^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)[ \t]*$", re.MULTILINE)
_DARKNET_FOLDER = re.compile(r"obj(_\w+_data)?")


def described_at(path: Path) -> Found:
    """Returns the splits that a data.yaml or an obj.data describes, given it or its folder."""
    if not (file := _description_in(path)):
        return {}
    document = _parsed(file)
    found: Found = {}
    for key, places in _places_of_splits(file, document).items():
        split = split_named(key) or ""
        missing = [place for place in places if not place.exists()]
        line = _line(document, key)
        if split == "test" and (missing or not has_labels(places[0])):
            logger.warning("%s: the test split is left out, as it has no labelled images.", line)
        elif missing:
            raise DataError(f"{line}: {missing[0]} is missing. Correct {key}, or path.")
        else:
            if len(places) > 1:  # A lone one is refused when it is opened.
                _refuse_folders_without_labels(places, line)
            found[split] = _source(places, _root_of(places[0], file), _classes(file, document))
    return found or laid_out_at(file.parent)


def laid_out_at(path: Path) -> Found:
    """Returns the splits that the folders show: images/train, train/images, or one split alone."""
    if not path.is_dir():
        return {}
    own = _images_of(path)
    found: dict[str, Path] = {}
    for parent in dict.fromkeys((path, own)):
        folders = split_folders(parent, lambda folder: has_labels(_images_of(folder)))
        found |= {split: _images_of(folder) for split, folder in folders.items()}
    if not found and has_labels(own):
        found = _lists_in(path) or {"": own}
    return {
        split: _source([place], path, _classes_near(place if place.is_dir() else own, path))
        for split, place in found.items()
    }


def _source(places: list[Path], root: Path, classes: dict[str, Any]) -> YoloLabels:
    lists = [place for place in places if place.is_file() and not is_image_name(place.name)]
    stated = next(filter(None, (root_setting(each, root) for each in lists)), None)
    return YoloLabels(images=tuple(map(str, places)), root=stated, **classes)


def _root_of(place: Path, description: Path) -> Path:
    """Returns the data set's folder. A description may be kept elsewhere, with the code."""
    return description.parent if place.is_relative_to(description.parent) else default_root(place)


def _lists_in(folder: Path) -> dict[str, Path]:
    """Returns the files such as train.txt that list the images of a split."""
    lists = {}
    for file in (Path(x.path) for x in visible_entries(folder) if x.name.lower().endswith(".txt")):
        if split := split_named(file.stem):
            first_line = read_text(file, MAX_LIST_MIB).strip().partition("\n")[0]
            if is_image_name(first_line.strip()):
                lists[split] = file
    return lists if "train" in lists else {}


def _images_of(folder: Path) -> Path:
    inside = [x for x in visible_entries(folder) if x.is_dir() and IMAGE_FOLDER.fullmatch(x.name)]
    inside.sort(key=lambda entry: entry.name.lower() != "images")
    return Path(inside[0].path) if inside else folder


def has_labels(images: Path) -> bool:
    """Returns whether a folder of images has YOLO's label files."""
    if not images.is_dir():
        return True  # A list of images is checked when it is opened.
    labels = labels_for(images)
    if labels and labels.is_dir() and any(x.lower().endswith(".txt") for x in files_under(labels)):
        return True
    files = [Path(entry.path) for entry in visible_entries(images)]
    stems = {file.stem for file in files if file.suffix.lower() == ".txt"}
    return any(x.stem in stems and x.suffix.lower() != ".txt" and is_image(str(x)) for x in files)


def _refuse_folders_without_labels(places: list[Path], line: str) -> None:
    for place in places:
        if not (has_labels(place) or any(x.lower().endswith(".txt") for x in files_under(place))):
            raise DataError(
                f"{line}: {place} has no label files. The labels of images/a.jpg belong in "
                "labels/a.txt or images/a.txt. If all of its images are background, give one of "
                "them an empty label file."
            )


def _description_in(path: Path) -> Path | None:
    entries = [Path(x.path) for x in visible_entries(path)] if path.is_dir() else [path]
    files = [file for file in entries if file.suffix.lower() in (".yaml", ".yml")]
    if named_data := [file for file in files if file.stem.lower() == "data"]:
        files = named_data
    else:
        files = [file for file in files if _CLASSES_KEY.search(read_text(file, MAX_MIB))]
    files = files or [file for file in entries if {"classes", "train"} <= _darknet(file).keys()]
    if len(files) > 1:
        raise DataError(f"{path}: has {files[0].name} and {files[1].name}. Give one as --data.")
    return files[0] if files else None


def _darknet(file: Path) -> dict[str, str]:
    """Returns the settings of a Darknet .data file, as CVAT exports it, or none for any other."""
    if file.suffix.lower() != ".data":
        return {}
    try:
        return {key.lower(): x for key, x in _DARKNET_LINE.findall(read_text(file, MAX_MIB))}
    except InputError:  # Tables and binary files have this suffix too.
        return {}


def _parsed(file: Path) -> Document:
    if settings := _darknet(file):
        return Document({"nc": settings["classes"]} | settings, {(): str(file)})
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


def _places_of_splits(file: Path, document: Document) -> dict[str, list[Path]]:
    """Returns the folders and lists under each key that names a split."""
    written = {}
    for key, value in document.tree.items():
        if value and split_named(key):
            written[key] = value if isinstance(value, list) else [value]
    return _located(file, document, written)


def _located(
    file: Path, document: Document, written: dict[str, list[Any]]
) -> dict[str, list[Path]]:
    """Resolves the paths under each key.

    Roboflow writes one `../` too many. If that is so for one path, it is so for all, or the splits
    that this data set lacks would be taken from a neighbour.
    """
    root = str(document.tree.get("path") or ".").replace("\\", "/")
    names: dict[str, list[str]] = {}
    for key, values in written.items():
        names[key] = [str(value).replace("\\", "/") for value in values]
        text = " ".join([root, *names[key]])
        if any(isinstance(x, dict | list) for x in values) or "\0" in text or "://" in text:
            raise DataError(f"{_line(document, key)}: {key} must name local folders or lists.")
    above = [name for group in names.values() for name in group if name.startswith("../")]
    if root == "." and any(os.path.exists(file.parent / name[3:]) for name in above):
        names = {key: [x.removeprefix("../") for x in group] for key, group in names.items()}
    return {key: [_place(file.parent, root, x) for x in group] for key, group in names.items()}


def _place(folder: Path, root: str, name: str) -> Path:
    """Returns the path as it is written, or else its longest ending that the folder has.

    `root`, and the first folders of the name, are often those of another machine. An ending must
    still say which split it is, if the name does.
    """
    parts = [part for part in name.split("/") if part not in ("", ".", "..")]
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    split = last_split_in(" ".join(parts[-2:]))
    endings = [ending for ending in endings if not split or last_split_in(ending) == split]
    if parts and (own := split_named(parts[0])):  # Roboflow's valid/ is often renamed to val/.
        renamed = [x.name for x in visible_entries(folder) if split_named(x.name) == own]
        if len(renamed) == 1:
            endings.append("/".join([renamed[0], *parts[1:]]))
    tries = [folder / root / name, folder / name, *(folder / ending for ending in endings)]
    return Path(os.path.normpath(next(filter(os.path.exists, tries), tries[0])))


def _classes(file: Path, document: Document) -> dict[str, Any]:
    """Returns the settings of `YoloLabels` that say what a line of a label file means."""
    shape = document.tree.get("kpt_shape") or [0, 0]
    if not (isinstance(shape, list) and len(shape) == 2 and all(str(x).isdigit() for x in shape)):
        raise DataError(f"{_line(document, 'kpt_shape')}: kpt_shape must be like [17, 3].")
    return {"names": _names(file, document), "keypoint_values": int(shape[0]) * int(shape[1])}


def _names(file: Path, document: Document) -> Names | None:
    names = document.tree.get("names")
    if isinstance(names, str) and NAME_FILE.fullmatch(names.replace("\\", "/").split("/")[-1]):
        names = list(_names_in(_located(file, document, {"names": [names]})["names"][0]))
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


def _classes_near(images: Path, given: Path) -> dict[str, Any]:
    """Returns the class names from the nearest file of the data set that has them.

    The data set is the given folder, or the one above if that is only a part, such as images/val.
    """
    top = given
    for _ in range(2):
        if (
            IMAGE_FOLDER.fullmatch(top.name)
            or split_of_folder(top.name)
            or _DARKNET_FOLDER.fullmatch(top.name)
        ):
            top = top.parent
    above = [folder for folder in images.parents[:2] if folder.is_relative_to(top)]
    for folder in filter(None, (labels_for(images), images, *above)):
        if not folder.is_dir():
            continue
        if file := _description_in(folder):
            document = _parsed(file)
            if folder.is_relative_to(given) or _may_describe(file, document):
                return _classes(file, document)
        files = [Path(x.path) for x in visible_entries(folder) if NAME_FILE.fullmatch(x.name)]
        lists = {_names_in(file): file for file in files}
        if len(lists) > 1:
            first, second, *_ = lists.values()
            raise DataError(
                f"{folder}: {first.name} and {second.name} name other classes. Keep one."
            )
        if lists:
            return {"names": next(iter(lists))}
    return {}


def _may_describe(file: Path, document: Document) -> bool:
    """Returns False for a description whose splits all lie elsewhere."""
    places = [place for group in _places_of_splits(file, document).values() for place in group]
    return not places or any(x.exists() and x.is_relative_to(file.parent) for x in places)


def _names_in(file: Path) -> Names:
    lines = read_text(file, MAX_MIB).split("\n")
    return _distinct([line for line in lines if line.strip()], str(file))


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
