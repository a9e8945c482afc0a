"""Finds the folders of a detection data set that are named like splits."""

import logging
from collections.abc import Callable
from pathlib import Path

from seedbed.data import findings
from seedbed.data.images import is_image_name
from seedbed.data.listing import has_file, visible_entries
from seedbed.data.split_names import splits_among
from seedbed.errors import DataError

logger = logging.getLogger(__name__)


def split_folders(path: Path, is_labelled: Callable[[Path], object]) -> dict[str, Path]:
    """Returns the sub-folders that hold a labelled split, by split.

    If there is one, then a split's folder that has images but no labels is refused. A test split
    is only left out, since contests withhold its labels.
    """
    folders = [Path(entry.path) for entry in visible_entries(path) if entry.is_dir()]
    splits = splits_among([folder.name for folder in folders])
    found: dict[str, Path] = {}
    for folder in (x for x in folders if x.name in splits and is_labelled(x)):
        split = splits[folder.name]
        if found.setdefault(split, folder) != folder:
            names = f"{found[split].name} and {folder.name}"
            raise DataError(f"{path}: {names} could each be the {split} split. Rename one.")
    if not found:
        return {}
    others = [x for x in folders if x.name not in splits and holds_images(x) and is_labelled(x)]
    if len(found) == 1 and len(others) > 1 and len(splits) == 1:
        return {}  # These are no splits: a data set of vehicles has a folder called train.
    findings.leave_out(list(map(str, others)), "is not named like a split")
    for folder in (x for x in folders if x.name in splits and splits[x.name] not in found):
        _refuse_unlabelled(folder, splits[folder.name], next(iter(found.values())))
    return found


def holds_images(folder: Path) -> bool:
    """Returns whether there is an image at any depth in the folder."""
    return has_file(folder, is_image_name)


def _refuse_unlabelled(folder: Path, split: str, labelled: Path) -> None:
    if not holds_images(folder):
        return
    if split != "test":
        raise DataError(
            f"{folder}: has images, but no annotations like those of {labelled.name}. Add them, "
            "or move the folder away."
        )
    logger.warning("%s: the test split is left out, as it has no annotations.", folder)
