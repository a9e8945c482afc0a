"""Finds the format and the splits of a data set of labelled images."""

import logging
from pathlib import Path

from seedbed.data import delimited
from seedbed.data.formats import Formats, Found
from seedbed.data.image_folder import ImageFolder
from seedbed.data.image_list import ImageList
from seedbed.data.images import is_image
from seedbed.data.listing import files_under, visible_entries
from seedbed.data.records.image_records import ImageRecords
from seedbed.data.records.tfds import Tfds
from seedbed.data.source import SourceConfig
from seedbed.data.split_names import split_named
from seedbed.errors import DataError, some_of

logger = logging.getLogger(__name__)

_LAYOUTS = (
    "Expected class folders (CLASS/IMAGE), a CSV file with the columns file and label, or TFRecord "
    "files, either alone or once for each of train, validation and test; or a TFDS folder."
)


def _recognise(path: Path) -> Found:
    if path.is_dir() and (found := _named_splits(path)):
        return found
    return _in_one_place(path)


def _named_splits(folder: Path) -> Found:
    """Returns the splits that are folders or lists with a split's name, such as `val.csv`."""
    candidates: dict[str, list[Path]] = {}
    others = []
    for entry in visible_entries(folder):
        path = Path(entry.path)
        is_table = path.suffix.lower() in delimited.SUFFIXES and path.is_file()
        if split := split_named(path.stem if is_table else path.name):
            candidates.setdefault(split, []).append(path)
        elif path.is_dir():
            others.append(f"{path.name}/")

    found, errors = {}, {}
    for split, paths in candidates.items():
        try:
            found[split] = _split_source(split, paths)
        except DataError as error:
            errors[split] = error
    has_tables = any(path.is_file() for paths in candidates.values() for path in paths)
    if not candidates:
        return {}
    if not has_tables and len(candidates) == 1:
        siblings = [name for name in others if _holds_images(folder / name)]
        if not found and len(siblings) >= (2 if "train" in candidates else 1):
            return {}  # These are not splits: a data set of vehicles has a class called train.
        if found and siblings:
            (paths,) = candidates.values()
            name = paths[0].name
            raise DataError(
                f"{folder}: {name}/ could be a split, or a class beside {some_of(siblings)}. "
                "If it is a split, give it as --data, or name the other folders val and test. If "
                "it is a class, rename it."
            )
    for split, failure in errors.items():
        if split != "test" or not found:
            raise failure
        logger.warning("The test split is left out. %s", failure)  # Contests hide its labels.
    if others and not has_tables:
        logger.warning("%s: left out, as no split has such a name: %s.", folder, some_of(others))
    return found


def _holds_images(folder: Path) -> bool:
    return any(map(is_image, files_under(folder)))


def _split_source(split: str, paths: list[Path]) -> SourceConfig:
    """Returns the source of one split, from the list and the folder that have its name."""
    tables = [path for path in paths if path.is_file()]
    folders = [path for path in paths if not path.is_file()]
    for candidates in (tables, folders):
        if len(candidates) > 1:
            names = " and ".join(path.name for path in candidates)
            raise DataError(
                f"{paths[0].parent}: {names} could each be the {split} split. Rename one."
            )
    # In train.csv beside train/, the list gives the labels of the folder's images.
    try:
        sources = _in_one_place((tables or folders)[0])
    except DataError as error:
        sources = _in_one_place(folders[0]) if tables and folders else {}
        if not sources:
            raise
        logger.warning("%s\nSo the folder %s is used instead.", error, folders[0].name)
    if source := sources.get("") or sources.get(split):
        return source
    raise DataError(f"{paths[0]}: has no labelled images. {_LAYOUTS}")


def _in_one_place(path: Path) -> Found:
    """Returns the splits of the first format that recognises the path."""
    for source_type in (Tfds, ImageRecords, ImageList, ImageFolder):
        if found := source_type.recognise(path):
            return dict(found)
    return {}


LABELLED_IMAGES = Formats(_recognise, _LAYOUTS, kinds=("images",))
