"""Finds the format and the splits of a detection data set."""

import logging
import re
from pathlib import Path

from seedbed.config.text import read_text
from seedbed.data.formats import Formats, Found
from seedbed.data.listing import visible_entries
from seedbed.data.objects.coco import MAX_MIB, Coco
from seedbed.data.objects.records import ObjectRecords, TfdsObjects
from seedbed.data.objects.voc import Voc, xml_files
from seedbed.data.objects.yolo_layout import described_at, laid_out_at
from seedbed.data.records.files import record_files_by_split
from seedbed.data.records.tfds import Tfds
from seedbed.data.split_names import last_split_in, split_named
from seedbed.errors import DataError, InputError

logger = logging.getLogger(__name__)

_LAYOUTS = (
    "Expected COCO JSON files named by split (annotations/instances_train.json), Pascal VOC "
    "(Annotations, JPEGImages and ImageSets/Main, or XML files beside their images), YOLO's "
    "images, labels and data.yaml, TFRecord files with image/object keys, or a TFDS folder; alone, "
    "or once for each of train, validation and test."
)
_OTHER_COCO_TASKS = re.compile("captions|keypoints|panoptic|stuff|image_info|results")


def recognise(path: Path) -> Found:
    """Returns the splits of the first detection format that is found at the path."""
    finders = (described_at, _tfds, _in_one_place, _in_split_folders, _voc_below, laid_out_at)
    for finder in finders:
        if found := finder(path):
            return found
    return {}


def _in_one_place(path: Path) -> Found:
    if path.is_file() and path.suffix.lower() == ".json":
        return {"": Coco(annotations=str(path))}
    if by_split := record_files_by_split(path):
        return {split: ObjectRecords(files=tuple(files)) for split, files in by_split.items()}
    if path.is_dir():
        return _coco(path) or _voc(path)
    return {}


def _in_split_folders(path: Path) -> Found:
    found: Found = {}
    for folder in _folders(path).values():
        split = last_split_in(folder.name)
        if split and (sources := _in_one_place(folder)):
            if split in found:
                raise DataError(f"{path}: two folders could each be the {split} split. Rename one.")
            found[split] = sources.get(split) or next(iter(sources.values()))
    return found


def _tfds(path: Path) -> Found:
    found: Found = {}
    for split, source in Tfds.splits_at(path).items():
        found[split] = TfdsObjects(name=source.name, split=source.split, data_dir=source.data_dir)
    if len(found) > 1 and "test" in found:
        try:
            found["test"].open()
        except DataError as error:  # Contests withhold its labels.
            logger.warning("The test split is left out. %s", error)
            del found["test"]
    return found


def _coco(path: Path) -> Found:
    folders = filter(None, (path, _folders(path).get("annotations")))
    files = [Path(entry.path) for folder in folders for entry in visible_entries(folder)]
    by_split: dict[str, list[Path]] = {}
    for file in filter(_looks_like_coco, files):
        by_split.setdefault(last_split_in(file.stem), []).append(file)
    if len(by_split) > 1 and (others := by_split.pop("", None)):
        logger.warning("%s: left out, as its name does not say which split it is.", others[0])
    for split, candidates in by_split.items():
        if len(candidates) > 1:
            raise DataError(
                f"{path}: {' and '.join(file.name for file in candidates[:2])} could each be the "
                f"{split or 'only'} split. Keep one file per split, or set data.train.annotations."
            )
    if len(by_split) > 1 and "test" in by_split and _withholds_its_boxes(by_split["test"][0]):
        logger.warning("%s: the test split is left out, as it has no boxes.", by_split["test"][0])
        del by_split["test"]
    return {split: Coco(annotations=str(file)) for split, (file,) in by_split.items()}


def _looks_like_coco(file: Path) -> bool:
    if file.suffix.lower() != ".json" or _OTHER_COCO_TASKS.search(file.name):
        return False
    try:
        text = read_text(file, MAX_MIB)
    except InputError:
        text = ""
    # A damaged file must not be left out silently.
    return '"category_id"' in text or '"categories"' in text or _is_named_like_coco(file)


def _withholds_its_boxes(file: Path) -> bool:
    """Returns whether a COCO file lists images without boxes, as a contest's test split does."""
    try:
        text = read_text(file, MAX_MIB)
    except InputError:  # Opening the split reports it.
        return False
    return '"file_name"' in text and '"bbox"' not in text


def _is_named_like_coco(file: Path) -> bool:
    return re.search("instances|coco", file.name, re.IGNORECASE) is not None


def _voc(path: Path) -> Found:
    folders = _folders(path)
    annotations = folders.get("annotations", path)
    if not xml_files(annotations):
        return {}
    images = folders.get("jpegimages") or folders.get("images") or path
    whole = Voc(annotations=str(annotations), images=str(images))
    main = _folders(folders["imagesets"]).get("main") if "imagesets" in folders else None
    lists = {Path(x.path).stem.lower(): x.path for x in visible_entries(main)} if main else {}
    named = {split: file for name, file in lists.items() if (split := split_named(name))}
    if "train" not in named and "trainval" in lists:
        named.pop("validation", None)  # trainval includes it.
        named = {"train": lists["trainval"]} | named
    return {split: whole.replace(listed=file) for split, file in named.items()} or {"": whole}


def _voc_below(path: Path) -> Found:
    """Finds a VOC data set one or two folders down, as in BCCD/ or VOCdevkit/VOC2012/."""
    children = list(_folders(path).values())
    below = children + [folder for child in children for folder in _folders(child).values()]
    roots = [folder for folder in below if {"annotations", "jpegimages"} <= _folders(folder).keys()]
    if len(roots) > 1:
        raise DataError(f"{path}: holds several data sets. Give one, such as {roots[0]}.")
    return _voc(roots[0]) if roots else {}


def _folders(path: Path) -> dict[str, Path]:
    """Returns the sub-folders of a path by their lower-case names."""
    entries = visible_entries(path) if path.is_dir() else []
    return {entry.name.lower(): Path(entry.path) for entry in entries if entry.is_dir()}


OBJECTS = Formats(recognise, _LAYOUTS, kinds=("boxes", "masks"))
