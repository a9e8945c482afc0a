"""Refuses or names the files of a detection data set that no split would read."""

import logging
import re
from pathlib import Path

from seedbed.data.formats import Found
from seedbed.data.listing import visible_entries
from seedbed.data.objects import left_out, unread
from seedbed.data.objects.annotation_files import AnnotationFormat
from seedbed.data.objects.documents import read_json
from seedbed.data.objects.image_finder import (
    IMAGE_FOLDER,
    data_set_of,
    split_in_name,
)
from seedbed.data.objects.recognition import (
    Format,
    annotation_files,
    annotation_files_below,
    is_near_images,
    sub_folders,
    with_annotation_folders,
)
from seedbed.data.objects.split_folders import holds_images
from seedbed.data.objects.voc import Voc
from seedbed.data.objects.yolo_labels import YoloLabels
from seedbed.data.objects.yolo_layout import has_labels
from seedbed.data.split_names import split_named, split_of_folder
from seedbed.errors import DataError, some_of

logger = logging.getLogger(__name__)

_MASK_FOLDER = re.compile("masks?|labels?|annotations?|gt|segmentation(s|class|object)?")


def report_unused(path: Path, found: Found) -> None:
    """Names the annotation files near the top of a data set that no split reads."""
    first = next(iter(found.values()))
    if isinstance(first, YoloLabels) and not has_labels(Path(first.images[0])):
        refuse_unread(annotation_files_below(path))  # Roboflow gives DOTA's files a data.yaml.
    if not is_near_images(path):
        return
    used = {Path(x.annotations) for x in found.values() if isinstance(x, AnnotationFormat | Voc)}
    folders = [*with_annotation_folders(path), *sorted(x.parent for x in used if x.is_file())]
    unused = [
        str(file)
        for folder in dict.fromkeys(folders)
        for file in annotation_files(folder)
        if used.isdisjoint([file, folder])
    ]
    if isinstance(first, AnnotationFormat) and "" not in found:
        _report_splits_without_files(path, found, Path(first.annotations))
    if unused:
        logger.warning(
            "The data set is read as %s, without %s. To read such a file, give it as --data.",
            first.type_name(),
            some_of(unused, 3),
        )


def _report_splits_without_files(path: Path, found: Found, annotations: Path) -> None:
    """Names a folder such as val/ or images/val/ for which there is no annotation file."""
    if data_set_of(annotations) != path:
        return  # The files lie in the splits' folders, which have been checked.
    for parent in (
        path,
        *(x for x in sub_folders(path).values() if IMAGE_FOLDER.fullmatch(x.name)),
    ):
        for folder in sub_folders(parent).values():
            if split_of_folder(folder.name) not in (None, *found) and holds_images(folder):
                problem = "is left out, as no annotation file is named for its split"
                left_out.report([str(folder)], problem, "A folder without annotations is left out")


def refuse_damaged_splits(by_split: dict[str, Path]) -> None:
    """Refuses a file that is named like a missing split, but is empty or in no known format."""
    sound = next(iter(by_split.values()))
    for file in (Path(entry.path) for entry in visible_entries(sound.parent)):
        split = split_in_name(file)
        if not split or split in by_split or file.suffix != sound.suffix or file.is_dir():
            continue
        if file.suffix.lower() == ".json":
            read_json(file)
        if split == "test" or _without_split(file.stem) != _without_split(sound.stem):
            logger.warning("%s: left out, as it has no boxes like those of %s.", file, sound.name)
        else:
            raise DataError(
                f"{file}: is named like the {split} split, but has no boxes like those of "
                f"{sound.name}. Export it again, or move it away."
            )


def _without_split(stem: str) -> list[str]:
    return [word for word in re.findall("[a-z]+", stem.lower()) if not split_named(word)]


def refuse_unread(files: dict[Path, Format | str]) -> None:
    """Raises DataError if one of the files is in a format that is not read."""
    for file, kind in files.items():
        if isinstance(kind, str):
            raise unread.refusal(file, kind)


def refuse_label_images(path: Path) -> None:
    """Refuses images beside masks, whose folders would otherwise pass for two classes."""
    for parent in (path, *(x for x in sub_folders(path).values() if split_of_folder(x.name))):
        folders = sub_folders(parent)
        masks = [x for name, x in folders.items() if _MASK_FOLDER.fullmatch(name)]
        if masks and any(map(IMAGE_FOLDER.fullmatch, folders)) and holds_images(masks[0]):
            raise unread.refusal(masks[0], "masks that are stored as images")
