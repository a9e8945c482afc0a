"""Finds the files in a data set that may hold labels, so that none is passed over in silence."""

import collections
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from seedbed.config.text import read_text
from seedbed.data import delimited
from seedbed.data.images import is_image_name
from seedbed.data.labels import NAMES_FILE
from seedbed.data.listing import files_under, visible_entries
from seedbed.data.split_names import splits_in
from seedbed.errors import DataError, InputError

LABEL_FOLDER = re.compile(r"(?i)anno(tation)?s?|labels?|meta(data)?|splits?|lists")
"""The names of the folders in which data sets keep their labels."""

_TABLES = (".csv", ".tsv", ".jsonl")
_TEXT = (*_TABLES, ".txt", ".json", ".xml")
_BINARY = (".mat", ".xlsx", ".xls", ".ods", ".parquet", ".npy", ".npz", ".pkl", ".h5")
_SAYS_LABELS = re.compile(r"(?i)label|annot|metadata|ground.?truth|targets|_classes")
_DOCUMENTATION = re.compile(r"(?i)readme|licen[cs]e|submission")
_LINES_TO_COMPARE = 200


def label_files_in(folder: Path) -> list[Path]:
    """Returns what may be label files, in a folder and in its sub-folders such as annotations/."""
    files: list[Path] = []
    for entry in visible_entries(folder):
        if not entry.is_dir():
            files += filter(_may_hold_labels, [Path(entry.path)])
        elif LABEL_FOLDER.fullmatch(entry.name):
            inside = map(Path, files_under(entry.path, 2))
            files += [file for file in inside if file.suffix.lower() in (*_TEXT, *_BINARY)]
    return files


def is_named_like_labels(file: Path) -> bool:
    """Returns whether a file's name, or its folder's, says that it holds labels."""
    return bool(_SAYS_LABELS.search(file.name) or LABEL_FOLDER.fullmatch(file.parent.name))


def refuse_other_labels(files: Iterable[Path], class_folders: Sequence[Path]) -> None:
    """Raises DataError if a file may label the images otherwise than their class folders do.

    A file that names none of the images, or only repeats their folders' names, does not.
    """
    suspects = list(filter(is_named_like_labels, files))
    if not suspects:
        return
    classes_by_name = collections.defaultdict(set)
    for folder in class_folders:
        for image in filter(is_image_name, files_under(folder)):
            name = os.path.basename(image)
            classes_by_name[name].add(folder.name)
            if len(stem := os.path.splitext(name)[0]) > 3:  # A shorter one may be any number.
                classes_by_name[stem].add(folder.name)
    for file in suspects:
        if _may_disagree(file, classes_by_name):
            raise DataError(
                f"{file}: may hold the images' labels, in a form that Seedbed does not read. Save "
                "them as one CSV list with the columns file and label. If the names of the "
                "folders are the labels, move this file out of the data set."
            )


def _may_hold_labels(file: Path) -> bool:
    suffix = file.suffix.lower()
    if _DOCUMENTATION.search(file.name) or suffix not in (*_TEXT, *_BINARY):
        return False
    if NAMES_FILE.fullmatch(file.name):
        return any(map(is_image_name, _words(" ".join(_first_lines(file) or ()))))
    return suffix in _TABLES or bool(_SAYS_LABELS.search(file.name) or splits_in(file.stem))


def _may_disagree(file: Path, classes_by_name: dict[str, set[str]]) -> bool:
    lines = None if file.suffix.lower() in _BINARY else _first_lines(file)
    if lines is None:
        return True
    for line in lines:
        for word in _words(line):
            if classes := classes_by_name.get(word.replace("\\", "/").rpartition("/")[2]):
                rest = line.replace(word, "")
                if re.search(r"\w", rest) and not any(name in rest for name in classes):
                    return True
    return False


def _first_lines(file: Path) -> list[str] | None:
    try:
        lines = read_text(file, delimited.MAX_MIB).split("\n", _LINES_TO_COMPARE)
    except InputError:
        return None
    return [line[:10_000] for line in lines[:_LINES_TO_COMPARE]]


def _words(line: str) -> list[str]:
    return re.findall(r"""[^\s,;|"'<>]+""", line)
