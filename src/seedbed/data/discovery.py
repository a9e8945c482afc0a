"""Finds the format and the splits of the path given as `--data`."""

import logging
import os
from pathlib import Path

from seedbed.data import delimited
from seedbed.data.images import visible_entries
from seedbed.data.source import SourceConfig, split_named
from seedbed.errors import DataError

logger = logging.getLogger(__name__)

_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
_LAYOUTS = (
    "Expected class folders (CLASS/IMAGE) or a CSV file with the columns file and label, either "
    "alone or once for each of train, validation and test."
)


def discover(location: str | Path) -> dict[str, SourceConfig]:
    """Sources by split name. A path that is one unnamed split gives the name ''."""
    if "://" in str(location):
        raise DataError(f"{location}: only local data can be read. Copy or mount it first.")
    path = Path(os.path.abspath(os.path.expanduser(location)))
    if not path.exists():
        raise DataError(f"{path}: no such file or folder. {_LAYOUTS}")
    if path.is_file() and path.suffix.lower() in _ARCHIVES:
        raise DataError(f"{path}: is an archive. Unpack it, and give the folder.")
    found = (_named_splits(path) if path.is_dir() else {}) or _recognise(path)
    if not found:
        raise DataError(f"{path}: holds no data set that Seedbed knows. {_LAYOUTS}")
    return found


def _named_splits(folder: Path) -> dict[str, SourceConfig]:
    candidates: dict[str, list[Path]] = {}
    for path in (Path(entry.path) for entry in visible_entries(folder)):
        is_table = path.suffix.lower() in delimited.SUFFIXES and path.is_file()
        if split := split_named(path.stem if is_table else path.name):
            candidates.setdefault(split, []).append(path)

    found, unknown = {}, {}
    for split, paths in candidates.items():
        # In train.csv beside train/, the list gives the labels of the folder's images.
        paths = [path for path in paths if path.is_file()] or paths
        if len(paths) > 1:
            names = " and ".join(path.name for path in paths)
            raise DataError(f"{folder}: {names} could each be the {split} split. Rename one.")
        try:
            sources = _recognise(paths[0])
        except DataError as error:
            if split != "test" or len(candidates) == 1:
                raise
            unknown[split] = str(error)
            continue
        if source := sources.get("") or sources.get(split):
            found[split] = source
        else:
            unknown[split] = f"{paths[0]}: has no labelled images. {_LAYOUTS}"

    # With nothing found these are no splits: a data set of vehicles has a class called train.
    for split, cause in unknown.items() if found else ():
        if split != "test":
            raise DataError(cause)
        logger.warning("The test split is left out. %s", cause)  # Contests withhold its labels.
    return found


def _recognise(path: Path) -> dict[str, SourceConfig]:
    formats = (SourceConfig.select(name) for name in SourceConfig.types)
    return next((found for format_ in formats if (found := format_.recognise(path))), {})
