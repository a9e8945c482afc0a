"""Finds the format and the splits of a detection data set."""

import functools
import logging
import os
from collections.abc import Callable
from pathlib import Path

from seedbed.config.text import read_text
from seedbed.data.formats import Formats, Found
from seedbed.data.listing import visible_entries
from seedbed.data.objects import unread
from seedbed.data.objects.annotation_files import AnnotationFormat
from seedbed.data.objects.coco import Coco
from seedbed.data.objects.documents import MAX_MIB
from seedbed.data.objects.image_finder import (
    IMAGE_FOLDER,
    data_set_of,
    root_setting,
    split_in_name,
)
from seedbed.data.objects.overlooked import (
    refuse_damaged_splits,
    refuse_label_images,
    refuse_unread,
    report_unused,
)
from seedbed.data.objects.recognition import (
    Format,
    annotation_files,
    annotation_files_below,
    format_of,
    is_near_images,
    names_images,
    sub_folders,
    with_annotation_folders,
)
from seedbed.data.objects.records import ObjectRecords, TfdsObjects
from seedbed.data.objects.split_folders import holds_images, split_folders
from seedbed.data.objects.voc import Voc
from seedbed.data.objects.yolo_layout import described_at, laid_out_at
from seedbed.data.records.files import record_files_by_split
from seedbed.data.records.tfds import Tfds
from seedbed.data.source import SourceConfig
from seedbed.data.split_names import split_named, split_of_folder
from seedbed.errors import DataError, InputError, some_of
from seedbed.storage import Location

logger = logging.getLogger(__name__)

_LAYOUTS = (
    "Expected COCO JSON files named by split (annotations/instances_train.json), Pascal VOC "
    "(Annotations, JPEGImages and ImageSets/Main, or XML files beside their images), YOLO's "
    "images, labels and data.yaml, a CSV file of boxes, an export of LabelMe, CVAT, Label Studio, "
    "VIA or Create ML, TFRecord files with image/object keys, or a TFDS folder; alone, or once for "
    "each of train, validation and test."
)


Reader = Callable[[Path, Path], Found]
"""Returns the splits in a folder, given that folder and the folder of the whole data set."""


def recognise(path: Path) -> Found:
    """Returns the splits of the first detection format that is found at the path.

    Raises DataError if the path has annotations that cannot be used.
    """
    if not path.is_dir():
        return _in_file(path)
    found = _in_folder(path)
    if found:
        report_unused(path, found)
    elif is_near_images(path):
        found = _further_down(path)
    return found


def _in_file(file: Path) -> Found:
    if found := described_at(file) or _records(file):
        return found
    is_json = file.suffix.lower() == ".json"
    kind = format_of(file) if is_json or is_near_images(file) or names_images(file) else None
    if isinstance(kind, str) and "keypoints" not in kind:  # Those of COCO come with boxes.
        raise unread.refusal(file, kind)
    if isinstance(kind, type) and issubclass(kind, AnnotationFormat):
        source = _source(kind, file, _data_set_around(file))
        return source.by_split() or {"": source}
    return {"": Coco(annotations=str(file))} if is_json else {}


def _data_set_around(file: Path) -> Path:
    """Returns the data set of a file that is given alone, as data/train.csv beside images/ is."""
    folder = data_set_of(file)
    if holds_images(folder):
        return folder
    beside = sub_folders(folder.parent).values()
    if any(IMAGE_FOLDER.fullmatch(x.name) or split_of_folder(x.name) for x in beside):
        logger.warning("%s has no images, so they are searched for in %s.", folder, folder.parent)
        return folder.parent
    return folder


def _in_folder(path: Path) -> Found:
    """Tries the formats in turn. A data set often has two, one converted from the other."""
    for finder in (described_at, in_tfds, _common_formats, _voc_below, laid_out_at, _tool_formats):
        if found := finder(path):
            return found
    return {}


def _common_formats(path: Path) -> Found:
    def read(folder: Path, root: Path) -> Found:
        return _records(folder) or _files(folder, root, is_coco=True) or _voc(folder, root)

    return _alone_or_by_split(path, read)


def _tool_formats(path: Path) -> Found:
    if is_near_images(path):
        return _alone_or_by_split(path, functools.partial(_files, is_coco=False))
    # An export without its images is no corpus, but a table with such columns may be a table.
    is_export = bool(annotation_files(path, (".json", ".xml")))
    return _files(path, data_set_of(path), is_coco=False) if is_export else {}


def _alone_or_by_split(path: Path, read: Reader) -> Found:
    """Reads the folder itself, or else its folders such as train/ or annotations/train/."""
    root = data_set_of(path)
    if found := read(path, root):
        return found
    read_once = functools.cache(lambda folder: read(folder, root))
    image_folders = [x for x in sub_folders(path).values() if IMAGE_FOLDER.fullmatch(x.name)]
    for parent in (*with_annotation_folders(path), *image_folders):
        for split, folder in split_folders(parent, read_once).items():
            sources = read_once(folder)
            if len(sources) > 1 and split in sources:  # The file in train/ assigns splits itself.
                found = sources | found
            found[split] = sources.get(split) or next(iter(sources.values()))
        if found:
            return _without_withheld_test(found)
    return {}


def _records(path: Path) -> Found:
    by_split = record_files_by_split(path)
    return {split: ObjectRecords(files=tuple(files)) for split, files in by_split.items()}


def in_tfds(path: Location) -> Found:
    """Returns the splits of a TFDS detection set, on a disk or in an object store."""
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


def _files(path: Path, root: Path, is_coco: bool) -> Found:
    """Returns the splits of the annotation files in a folder: COCO's, or those of other formats."""
    by_format: dict[type[AnnotationFormat], list[Path]] = {}
    for folder in with_annotation_folders(path):
        for file, kind in annotation_files(folder, (".json",) if is_coco else None).items():
            if isinstance(kind, type) and issubclass(kind, AnnotationFormat):
                by_format.setdefault(kind, []).append(file)
    by_format = {kind: files for kind, files in by_format.items() if (kind is Coco) == is_coco}
    if len(by_format) > 1:
        first, second, *_ = (files[0] for files in by_format.values())
        raise DataError(f"{path}: has {first.name} and {second.name}. Give one as --data.")
    if not by_format:
        return {}
    ((kind, files),) = by_format.items()
    if _is_per_image(kind, files):
        return {"": _source(kind, Path(os.path.commonpath([x.parent for x in files])), root)}
    if any(file.name.startswith("instances_") for file in files):
        files = [file for file in files if not file.name.startswith("labels_")]  # CVAT's tags.
    by_split = _by_split(path, files)
    refuse_damaged_splits(by_split)
    sources = {split: _source(kind, x, root) for split, x in by_split.items()}
    found: Found = dict(sources)
    for split in ("", "train"):
        if split in sources and (assigned := sources[split].by_split()):
            del found[split]
            if shared := found.keys() & assigned.keys():
                name = min(shared)
                raise DataError(
                    f"{path}: {by_split[split].name} and {by_split[name].name} each have a {name} "
                    "split. Keep one."
                )
            found |= assigned
    return _without_withheld_test(found)


def _is_per_image(kind: type[AnnotationFormat], files: list[Path]) -> bool:
    if not kind.may_be_per_image:
        return False
    return len(kind(annotations=str(files[0])).read(files[0]).images) == 1 and not all(
        split_named(file.stem) or file.stem.lstrip("_").startswith("annotations") for file in files
    )


def _by_split(path: Path, files: list[Path]) -> dict[str, Path]:
    by_split: dict[str, list[Path]] = {}
    for file in files:
        by_split.setdefault(split_in_name(file), []).append(file)
    if "train" in by_split or len(by_split.get("", ())) > 1:
        if len(by_split) > 1:
            by_split.pop("", None)  # It usually holds all splits together.
    elif "" in by_split and len(by_split) > 1:
        raise DataError(
            f"{by_split[''][0]}: its name does not say which split it is, and no other file is "
            "named train. Rename it, or give one file as --data."
        )
    for split, candidates in by_split.items():
        if len(candidates) > 1:
            raise DataError(
                f"{path}: {' and '.join(file.name for file in candidates[:2])} could each be the "
                f"{split or 'only'} split. Keep one file per split, or set data.train.annotations."
            )
    return {split: file for split, (file,) in by_split.items()}


def _without_withheld_test(found: Found) -> Found:
    """Leaves out a COCO test split that lists images without boxes, as a contest's does."""
    test = found.get("test")
    if len(found) < 2 or not isinstance(test, Coco):
        return found
    try:
        text = read_text(Path(test.annotations), MAX_MIB)
    except InputError:  # Opening the split reports it.
        return found
    if '"file_name"' in text and '"bbox"' not in text and '"segmentation"' not in text:
        logger.warning("%s: the test split is left out, as it has no boxes.", test.annotations)
        del found["test"]
    return found


def _voc(path: Path, root: Path) -> Found:
    folders = sub_folders(path)
    candidates = with_annotation_folders(path)[::-1]
    annotations = next(
        (x for x in candidates if Voc in annotation_files(x, (".xml",)).values()), None
    )
    if annotations is None:
        return {}
    images = folders.get("jpegimages") or folders.get("images") or path
    whole = Voc(annotations=str(annotations), images=str(images if holds_images(images) else root))
    main = sub_folders(folders["imagesets"]).get("main") if "imagesets" in folders else None
    entries = visible_entries(main or folders.get("imagesets") or path)
    lists = {Path(x.path).stem.lower(): x.path for x in entries if x.name.lower().endswith(".txt")}
    if "imagesets" not in folders and "train" not in lists:
        lists = {}  # Outside ImageSets, a lone test.txt may be anything.
    named = {split: file for name, file in lists.items() if (split := split_named(name))}
    if "train" not in named and "trainval" in lists:
        named.pop("validation", None)  # trainval includes it.
        named = {"train": lists["trainval"]} | named
    if len(named) > 1 and "test" in named and not whole.replace(listed=named["test"]).has_files():
        logger.warning("%s: the test split is left out, as it has no XML files.", named.pop("test"))
    return {split: whole.replace(listed=file) for split, file in named.items()} or {"": whole}


def _voc_below(path: Path) -> Found:
    """Finds a VOC data set one or two folders down, as in BCCD/ or VOCdevkit/VOC2012/."""
    children = list(sub_folders(path).values())
    below = children + [folder for child in children for folder in sub_folders(child).values()]
    roots = [
        folder for folder in below if {"annotations", "jpegimages"} <= sub_folders(folder).keys()
    ]
    if len(roots) > 1:
        raise DataError(f"{path}: holds several data sets. Give one, such as {roots[0]}.")
    return _voc(roots[0], roots[0]) if roots else {}


def _further_down(path: Path) -> Found:
    """Finds annotations in sub-folders, which must not pass for classes or unlabelled images."""
    children = list(sub_folders(path).values())
    # An archive unpacks into a folder of its own.
    if len(children) == 1 and (found := _in_folder(children[0])):
        return found
    files = annotation_files_below(path)
    read = {file: kind for file, kind in files.items() if not isinstance(kind, str)}
    if not read:
        refuse_unread(files)
        refuse_label_images(path)
        return {}
    kinds = set(read.values())
    kind = next(iter(read.values()))
    if len(kinds) == 1 and (issubclass(kind, Voc) or _is_per_image(kind, list(read))):
        return _one_file_per_image(path, kind)
    if len({file.parent for file in read}) > 1:
        others = some_of(list({kind: str(file) for file, kind in read.items()}.values()))
        raise DataError(
            f"{path}: has annotations in several folders, such as {others}. Give one data set's "
            "folder or file as --data."
        )
    return _files(next(iter(read)).parent, path, is_coco=Coco in kinds)


def _one_file_per_image(path: Path, kind: Format) -> Found:
    def source(folder: Path) -> SourceConfig:
        if issubclass(kind, Voc):
            return Voc(annotations=str(folder), images=str(path))
        return _source(kind, folder, path)

    def is_labelled(folder: Path) -> bool:
        return kind in annotation_files_below(folder).values()

    top = next(filter(is_labelled, with_annotation_folders(path)[::-1]))
    folders = split_folders(top, is_labelled) or {"": top}
    return {split: source(folder) for split, folder in folders.items()}


def _source(kind: type[AnnotationFormat], annotations: Path, root: Path) -> AnnotationFormat:
    return kind(annotations=str(annotations), root=root_setting(annotations, root)).fitted()


OBJECTS = Formats(recognise, _LAYOUTS, kinds=("boxes", "masks"))
