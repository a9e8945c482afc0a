"""The format detector: finds the format and the splits of the path given as `--data`.

`train`, `check`, `eval` and `data` all find their data here. Installed formats are asked first,
since a built-in one would often accept their files too, as plain text or as class folders.
"""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from seedbed.data import snapshots, sniffing
from seedbed.data.formats import KINDS, Formats, Found, installed_formats
from seedbed.data.image_discovery import LABELLED_IMAGES
from seedbed.data.image_folder import ImageFolder
from seedbed.data.image_list import ImageList
from seedbed.data.labels import NoLabelsError
from seedbed.data.listing import visible_entries
from seedbed.data.objects.discovery import OBJECTS
from seedbed.data.objects.recognition import format_of, keeps_labels_apart
from seedbed.data.objects.unread import UnreadFormatError
from seedbed.data.packed.discovery import packed_images_at
from seedbed.data.records.tfrecord import is_tfrecord
from seedbed.data.remote_discovery import in_object_store
from seedbed.data.sequences.corpus_files import is_json_rows
from seedbed.data.source import SourceConfig
from seedbed.data.split_names import split_named
from seedbed.errors import DataError, InputError

logger = logging.getLogger(__name__)

_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar", ".zst")
_ALL_LAYOUTS = (
    "Expected images or videos in class folders or lists; COCO, VOC or YOLO annotations; TFRecord "
    "files or a TFDS folder; WebDataset shards; CSV, TSV or Parquet files; text; or NumPy arrays."
)


class Discovery(NamedTuple):
    """What was found at a path."""

    sources: Found
    formats: Formats | None
    """The built-in group that found the sources, or None if an installed format did."""


def discover(location: str | Path, formats: Formats = LABELLED_IMAGES) -> Found:
    """Returns the sources at a path by split name, as a task that reads `formats` sees them.

    A path that holds one unnamed split gives the name ''. Raises DataError if nothing is found.
    """
    return detect(location, formats).sources


def detect(location: str | Path, formats: Formats | None = None) -> Discovery:
    """Searches a path for `formats`. Without them, the files decide which group is searched."""
    layouts = formats.layouts if formats else _ALL_LAYOUTS
    if "://" in str(location):
        return Discovery(*in_object_store(str(location), formats))
    path = Path(os.path.abspath(os.path.expanduser(location)))
    if parts := snapshots.splits_at(path):
        return _in_snapshot(parts, formats)
    if not path.exists():
        raise DataError(f"{path}: no such file or folder. {layouts}")
    # An installed format must not claim a file that Seedbed wrote for one of its own.
    kinds = () if snapshots.is_snapshot(path) else (formats.kinds if formats else KINDS)
    if sources := _in_installed_formats(path, kinds):
        return Discovery(sources, None)
    if path.suffix.lower() != ".tar" or not (formats is None or formats.reads_tar):
        _refuse_archives([path], reads_gzip=formats is None or formats.reads_gzip)
    try:
        found = Discovery(formats.recognise(path), formats) if formats else _in_any_format(path)
    except DataError as error:
        if formats is LABELLED_IMAGES:
            _refuse_objects(path, error)
        raise
    if formats is LABELLED_IMAGES and any(_may_be_boxes(path, x) for x in found.sources.values()):
        _refuse_objects(path)
    if not found.sources:
        if formats is LABELLED_IMAGES:
            _refuse_objects(path)
        if sample := sniffing.sample_files(path):
            _refuse_archives(sample, reads_gzip=formats is None or formats.reads_gzip)
        if unread := _in_installed_formats(path, KINDS):
            source = next(iter(unread.values()))
            raise DataError(
                f"{path}: holds {source.data_kind} in the format {source.type_name()}, which this "
                f"task does not read. {layouts}"
            )
        raise DataError(f"{path}: holds no data set that Seedbed knows. {layouts}")
    return found


def _in_snapshot(parts: Mapping[str, snapshots.Part], formats: Formats | None) -> Discovery:
    """Returns the sources of the splits that a program has given in memory."""
    found: Found = {}
    for name, part in parts.items():
        part.require_readable(formats.kinds if formats else ())
        try:
            sources, formats = detect(part.path, formats)
            if name and len(sources) > 1:
                raise DataError(f"data[{name!r}]: has splits of its own. Give it alone as data.")
            if name not in ("", "train", "validation") and len(parts) > 1:
                next(iter(sources.values())).open()  # Only that shows if its labels are withheld.
        except NoLabelsError:
            if name in ("", "train", "validation") or len(parts) == 1:
                raise
            logger.warning("The split %s is left out, as it has no labels.", name)
        else:
            found |= {name or own: source for own, source in sources.items()}
    return Discovery(found, formats)


def _in_installed_formats(path: Path, kinds: Sequence[str]) -> Found:
    for source_type in installed_formats():
        if source_type.data_kind not in kinds:
            continue
        if found := source_type.recognise(path) or _in_named_entries(path, source_type):
            return found
    return {}


def _in_named_entries(folder: Path, source_type: type[SourceConfig]) -> Found:
    """Asks a format about each file or folder that has a split's name, such as `val.npz`."""
    found: Found = {}
    if not folder.is_dir():
        return found
    for entry in visible_entries(folder):
        split = split_named(entry.name.partition(".")[0])
        if split is None:
            continue
        sources = source_type.recognise(Path(entry.path))
        if source := sources.get("") or sources.get(split):
            if split in found:
                raise DataError(
                    f"{entry.path}: another file or folder is the {split} split too. Rename one."
                )
            found[split] = source
    return found


def _in_any_format(path: Path) -> Discovery:
    sample = sniffing.sample_files(path)
    if not sample:
        return Discovery({}, None)
    if sources := packed_images_at(path):
        return Discovery(sources, LABELLED_IMAGES)
    if all(file.suffix.lower() == ".tar" for file in sample):
        packed_images_at(path, refuses_damage=True)
    _refuse_archives(sample, reads_gzip=True)
    formats = sniffing.formats_of_records(sample) or sniffing.formats_of_documents(sample)
    if formats is None:
        # Annotations are unmistakable, while their images could pass for class folders.
        if sources := OBJECTS.recognise(path):
            return Discovery(sources, OBJECTS)
        formats = sniffing.formats_of_lists(path) or sniffing.formats_of_files(path, sample)
    return Discovery(formats.recognise(path), formats)


def _may_be_boxes(path: Path, source: SourceConfig) -> bool:
    """Returns whether what a classifier has found looks like a part of a detection data set."""
    if isinstance(source, ImageList):
        return format_of(Path(source.path)) is not None
    return isinstance(source, ImageFolder) and keeps_labels_apart(path)


def _refuse_objects(path: Path, cause: DataError | None = None) -> None:
    """Raises DataError if what a classifier cannot read is a detection data set."""
    try:
        sources = OBJECTS.recognise(path)
    except UnreadFormatError:
        raise
    except InputError:
        return
    source = next(iter(sources.values()), None)
    # Record files of any kind pass for a detector's, and their own error says more.
    if source and "records" not in source.type_name() and "tfds" not in source.type_name():
        problem = (
            f"{path}: holds boxes in the format {source.type_name()}, which a classifier does not "
            f"read. Train a detector on it, such as {source.suitable_recipe()}."
        )
        raise DataError(f"{problem}\n{cause}" if cause else f"{problem} {LABELLED_IMAGES.layouts}")


def _refuse_archives(paths: Sequence[Path], reads_gzip: bool) -> None:
    """Raises DataError if every one of the paths is an archive."""
    if all(_is_archive(path, reads_gzip) for path in paths):
        hint = ""
        if re.search(r"(?i)\.(tar\.\w+|tgz)$", paths[0].name):
            hint = " If it is a WebDataset shard, decompress it only as far as a plain .tar file."
        raise DataError(f"{paths[0]}: is an archive. Unpack it, and give the folder.{hint}")


def _is_archive(path: Path, reads_gzip: bool) -> bool:
    is_read = reads_gzip and path.suffix.lower() == ".gz" and ".tar" not in path.suffixes
    is_packed = path.is_file() and path.suffix.lower() in _ARCHIVES
    return is_packed and not (is_read or is_json_rows(path) or is_tfrecord(path))
