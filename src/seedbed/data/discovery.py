"""Finds the format and the splits of the path given as `--data`."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from seedbed.data import delimited
from seedbed.data.images import is_image
from seedbed.data.listing import files_under, visible_entries
from seedbed.data.records.tfrecord import is_tfrecord
from seedbed.data.source import SourceConfig, split_named
from seedbed.errors import DataError, some_of

logger = logging.getLogger(__name__)

_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
_LAYOUTS = (
    "Expected class folders (CLASS/IMAGE), a CSV file with the columns file and label, or TFRecord "
    "files, either alone or once for each of train, validation and test; or a TFDS folder."
)


class Formats(NamedTuple):
    """The data that one kind of task can read."""

    recognise: Callable[[Path], dict[str, SourceConfig]]
    layouts: str
    """What was expected, for messages."""
    reads_gzip: bool = False


def _labelled_images(path: Path) -> dict[str, SourceConfig]:
    return (_named_splits(path) if path.is_dir() else {}) or _recognise(path)


LABELLED_IMAGES = Formats(_labelled_images, _LAYOUTS)


def discover(location: str | Path, formats: Formats = LABELLED_IMAGES) -> dict[str, SourceConfig]:
    """Sources by split name. A path that is one unnamed split gives the name ''."""
    if "://" in str(location):
        raise DataError(f"{location}: only local data can be read. Copy or mount it first.")
    path = Path(os.path.abspath(os.path.expanduser(location)))
    if not path.exists():
        raise DataError(f"{path}: no such file or folder. {formats.layouts}")
    if is_archive(path, formats):
        raise DataError(f"{path}: is an archive. Unpack it, and give the folder.")
    if not (found := formats.recognise(path)):
        raise DataError(f"{path}: holds no data set that Seedbed knows. {formats.layouts}")
    return found


def is_archive(path: Path, formats: Formats) -> bool:
    is_read = formats.reads_gzip and path.suffix.lower() == ".gz" and ".tar" not in path.suffixes
    is_packed = path.is_file() and path.suffix.lower() in _ARCHIVES
    return is_packed and not (is_read or is_tfrecord(path))


def _named_splits(folder: Path) -> dict[str, SourceConfig]:
    candidates: dict[str, list[Path]] = {}
    others = []
    for path in (Path(entry.path) for entry in visible_entries(folder)):
        is_table = path.suffix.lower() in delimited.SUFFIXES and path.is_file()
        if split := split_named(path.stem if is_table else path.name):
            candidates.setdefault(split, []).append(path)
        elif path.is_dir():
            others.append(f"{path.name}/")

    found, faults = {}, {}
    for split, paths in candidates.items():
        try:
            found[split] = _split_source(split, paths)
        except DataError as error:
            faults[split] = error
    has_tables = any(path.is_file() for paths in candidates.values() for path in paths)
    if not candidates:
        return {}
    if not has_tables and len(candidates) == 1:
        siblings = [name for name in others if _holds_images(folder / name)]
        if not found and len(siblings) >= (2 if "train" in candidates else 1):
            return {}  # These are no splits: a data set of vehicles has a class called train.
        if found and siblings:
            ((name,),) = candidates.values()
            raise DataError(
                f"{folder}: {name.name}/ could be a split, or a class beside {some_of(siblings)}. "
                "If it is a split, give it as --data, or name the other folders val and test. If "
                "it is a class, rename it."
            )
    for split, fault in faults.items():
        if split != "test" or not found:
            raise fault
        logger.warning("The test split is left out. %s", fault)  # Contests withhold its labels.
    if others and not has_tables:
        logger.warning("%s: left out, as no split has such a name: %s.", folder, some_of(others))
    return found


def _holds_images(folder: Path) -> bool:
    return any(map(is_image, files_under(folder)))


def _split_source(split: str, paths: list[Path]) -> SourceConfig:
    tables, folders = [p for p in paths if p.is_file()], [p for p in paths if not p.is_file()]
    for rivals in (tables, folders):
        if len(rivals) > 1:
            names = " and ".join(path.name for path in rivals)
            raise DataError(
                f"{paths[0].parent}: {names} could each be the {split} split. Rename one."
            )
    # In train.csv beside train/, the list gives the labels of the folder's images.
    try:
        sources = _recognise((tables or folders)[0])
    except DataError as error:
        if not (tables and folders and (sources := _recognise(folders[0]))):
            raise
        logger.warning("%s\nSo the folder %s is used instead.", error, folders[0].name)
    if source := sources.get("") or sources.get(split):
        return source
    raise DataError(f"{paths[0]}: has no labelled images. {_LAYOUTS}")


def _recognise(path: Path) -> dict[str, SourceConfig]:
    formats = (SourceConfig.select(name) for name in SourceConfig.types)
    return next((found for format_ in formats if (found := format_.recognise(path))), {})
