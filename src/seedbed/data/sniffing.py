"""Guesses from a sample of files which group of formats a path has, when no task is given."""

import collections
import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from seedbed.data import delimited
from seedbed.data.formats import Formats
from seedbed.data.image_discovery import LABELLED_IMAGES, NO_CLASS
from seedbed.data.image_list import ImageList
from seedbed.data.images import is_image, is_image_name, read_image
from seedbed.data.label_files import is_named_like_labels, label_files_in
from seedbed.data.list_discovery import is_list_name, names_images
from seedbed.data.listing import files_under, visible_entries
from seedbed.data.objects.discovery import OBJECTS
from seedbed.data.records.array_record import open_array_records
from seedbed.data.records.files import first_example
from seedbed.data.records.image_records import IMAGE_KEYS, LABEL_KEYS
from seedbed.data.records.tfrecord import TfRecordFile, is_tfrecord
from seedbed.data.sequences.discovery import SEQUENCES, has_documents
from seedbed.data.split_names import splits_among
from seedbed.data.tables.discovery import TABLES
from seedbed.data.tables.schema import Columns, criteo_schema
from seedbed.data.tables.source import open_tables
from seedbed.data.video.discovery import VIDEOS
from seedbed.data.video.frames import is_video_name
from seedbed.data.video.lists import VideoList
from seedbed.errors import DataError, InputError, UnreadableRecordError
from seedbed.seeding import generator
from seedbed.storage import Location

_TABLE_NAME = r"(?i).*\.(csv|tsv|tab|parquet|pq|jsonl|ndjson)(\.gz)?"
_DOCUMENTATION = r"(?i)(readme|licen[cs]e).*|.*\.(md|json)"
_FILES_TO_SNIFF = 50
_ROWS_TO_SNIFF = 20
_TABLES_TO_SNIFF = 8
_WIDEST_PLAIN_LIST = 3
_MAX_LIST_BYTES = 2**26
"""A larger file is not read whole only to learn that it is a table of clicks."""


def sample_files(path: Path) -> list[Path]:
    """Returns some of the files at a path, chosen at random since every other may be a sidecar."""
    files = list(files_under(path)) if path.is_dir() else [str(path)]
    files = [x for x in files if not re.fullmatch(_DOCUMENTATION, os.path.basename(x))] or files
    drawn = generator(0, "recognition").permutation(len(files))[:_FILES_TO_SNIFF]
    return [Path(files[index]) for index in sorted(drawn)]


def formats_of_records(sample: Sequence[Location]) -> Formats | None:
    """Returns the formats that the keys of the first record file suggest, if there is one."""
    return next(filter(None, map(_for_records, sample)), None)


def formats_of_documents(sample: Sequence[Path]) -> Formats | None:
    """Returns the formats of sequences if every file is a corpus, even one named like COCO's."""
    return SEQUENCES if all(map(has_documents, sample[:_TABLES_TO_SNIFF])) else None


def formats_of_lists(path: Path) -> Formats | None:
    """Returns the image or video formats, if a text file at the path lists such files."""
    entries = [Path(x.path) for x in visible_entries(path)] if path.is_dir() else [path]
    lists = [x for x in entries if x.suffix.lower() in delimited.SUFFIXES][:_TABLES_TO_SNIFF]
    if formats := next(filter(None, map(_for_list, lists)), None):
        return formats
    # In a folder, the images themselves are the evidence for a list of ids or of JSON objects.
    is_a_list = path.is_file() and is_list_name(path) and path.stat().st_size < _MAX_LIST_BYTES
    return LABELLED_IMAGES if is_a_list and names_images(path) else None


def formats_of_files(root: Path, sample: Sequence[Path]) -> Formats:
    """Returns the formats that suit the most common kind of file in the sample."""
    images = [file for file in sample if is_image(str(file))]
    videos = [file for file in sample if is_video_name(file.name) and file not in images]
    tables = [file for file in sample if re.fullmatch(_TABLE_NAME, file.name)]
    if len(videos) > max(len(images), len(tables) - 1):
        return VIDEOS
    if len(images) > len(tables):
        return _for_images(root, images)
    if any(map(has_documents, sample[:_TABLES_TO_SNIFF])):
        return SEQUENCES
    if tables or any(map(_is_click_log, sample[:_TABLES_TO_SNIFF])):
        return TABLES
    return SEQUENCES


def _for_records(file: Location) -> Formats | None:
    """Returns the formats that a record file's keys suggest, or None for any other file."""
    if not (keys := _keys_in(file)):
        return None
    if "clip/label/index" in keys:
        return VIDEOS
    if keys.isdisjoint(IMAGE_KEYS):
        return SEQUENCES
    if not keys.isdisjoint(LABEL_KEYS):  # Before the boxes, which ImageNet's records have too.
        return LABELLED_IMAGES
    return OBJECTS if any("bbox" in key for key in keys) else SEQUENCES


def _keys_in(file: Location) -> set[str]:
    with contextlib.suppress(DataError):  # Another shard may be sound.
        if ".array_record" in file.name:
            return set(first_example(open_array_records([file])[0]))
        if is_tfrecord(file):
            return set(first_example(TfRecordFile(file)))
    return set()


def _for_list(file: Path) -> Formats | None:
    """Returns the formats of the files that at least half of a list's first rows name."""
    try:
        rows = delimited.DelimitedFile(file).sample[:_ROWS_TO_SNIFF]
    except InputError:
        return None
    roots = [root for kind in (ImageList, VideoList) for root in kind(path=str(file)).roots()]
    votes = collections.Counter(next(_named_in(row, roots), None) for row in rows)
    for formats, count in votes.items():
        if formats and 2 * count >= len(rows):
            return formats
    return None


def _named_in(row: Sequence[str], roots: Sequence[str]) -> Iterator[Formats]:
    """Yields the image or video formats for each cell of a row that names such a file."""
    # If spaces separate a list's columns, a whole line is one cell.
    names = [*row, row[0].rpartition(" ")[0], row[0].partition(" ")[0]]
    names = [name.strip('" ').replace("\\", "/") for name in names]
    # A file comes before a folder, which may be that of the class in the next cell.
    for name in sorted(names, key=lambda x: not (is_image_name(x) or is_video_name(x))):
        paths = [os.path.join(root, name) for root in roots if name.strip("./")]
        path = next(filter(os.path.exists, paths), None)
        if path is None and len(row) > _WIDEST_PLAIN_LIST:
            continue  # A table of clicks may name banners.
        if is_image_name(name) or (path and os.path.isfile(path) and is_image(path)):
            yield LABELLED_IMAGES
        elif is_video_name(name) or (path and os.path.isdir(path) and _holds_frames(Path(path))):
            yield VIDEOS


def _for_images(root: Path, images: Sequence[Path]) -> Formats:
    """Tells unlabelled images, class folders and frames at CLASS/VIDEO/FRAME apart."""
    if any(map(_has_labels, _folders_above(root, images))):
        return LABELLED_IMAGES
    paths = [image.relative_to(root).parts[:-1] for image in images]
    splits = splits_among(sorted({name for names in paths for name in names}))
    folders = [[name for name in names if name not in splits] for names in paths]
    if all(NO_CLASS.fullmatch(name) for names in folders for name in names):
        return SEQUENCES
    if all(len(names) > 1 for names in folders):
        classes = {names[0] for names in folders}
        videos = {names[-1] for names in folders}
        if len(classes) > 1 and len(videos) > 1 and _holds_frames(images[0].parent):
            return VIDEOS
    return LABELLED_IMAGES


def _folders_above(root: Path, images: Sequence[Path]) -> list[Path]:
    """Returns the root, and the folders just below it that hold the first and the last image."""
    if not root.is_dir():
        return []
    below = (root / image.relative_to(root).parts[0] for image in (images[0], images[-1]))
    return [root, *(folder for folder in dict.fromkeys(below) if folder.is_dir())]


def _has_labels(folder: Path) -> bool:
    """Returns whether a folder has a file that a classifier would read, or name in its refusal."""
    files = label_files_in(folder)[:_TABLES_TO_SNIFF]
    texts = [Path(x.path) for x in visible_entries(folder) if x.name.lower().endswith(".txt")]
    lists = [x for x in (*files, *texts[:_TABLES_TO_SNIFF]) if is_list_name(x)]
    return any(map(is_named_like_labels, files)) or any(map(names_images, lists))


def _holds_frames(folder: Path) -> bool:
    """Returns whether a folder's images have one size, and names that differ only in numbers."""
    files = [x for x in visible_entries(folder) if is_image(x.path)]
    shapes = set()
    for file in files[:_ROWS_TO_SNIFF]:
        with contextlib.suppress(UnreadableRecordError):
            shapes.add(read_image(file.path).shape)
    patterns = {re.sub("[0-9]+", "0", file.name) for file in files}
    return len(files) > 1 and len(shapes) == len(patterns) == 1


def _is_click_log(file: Path) -> bool:
    """Returns whether a file with an ambiguous name, such as train.txt or day_0, is a table."""
    try:
        return bool(open_tables([file]).schema(Columns(), criteo_schema()))
    except InputError:
        return False
