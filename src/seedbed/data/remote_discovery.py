"""Finds the format and the splits of a URL that is given as `--data`.

Only formats that keep many records in one file are read from an object store. Each recognises a
bucket with the code that recognises a folder.
"""

from collections.abc import Callable, Sequence

from seedbed.data import sniffing
from seedbed.data.formats import Formats, Found
from seedbed.data.image_discovery import LABELLED_IMAGES
from seedbed.data.objects.discovery import OBJECTS, in_tfds
from seedbed.data.objects.records import ObjectRecords
from seedbed.data.packed.discovery import packed_images_at
from seedbed.data.records.files import record_files_by_split
from seedbed.data.records.image_records import ImageRecords
from seedbed.data.records.locations import locations_at, locations_matching
from seedbed.data.records.tfds import Tfds
from seedbed.data.sequences import discovery as sequences
from seedbed.data.sequences.corpus_files import is_parquet
from seedbed.data.sequences.discovery import SEQUENCES, source_of_records
from seedbed.data.source import SourceConfig
from seedbed.data.split_names import splits_among
from seedbed.data.tables.discovery import TABLES, in_tables
from seedbed.data.video.discovery import VIDEOS
from seedbed.data.video.records import VideoRecords
from seedbed.errors import DataError
from seedbed.storage import Location, is_remote, locate

_DEPTH = 4
_FILES_TO_SNIFF = 50
_LAYOUTS = (
    "From an object store, Seedbed reads TFRecord files, TFDS folders, WebDataset shards and "
    "Parquet files. Copy or mount any other data, and give its path."
)


def in_object_store(url: str, formats: Formats | None) -> tuple[Found, Formats]:
    """Returns the splits at a URL, and their group of formats, which is guessed if not given."""
    path = locate(url)
    if not is_remote(path):
        raise DataError(f"{url}: give its path, {path}.")
    files = locations_at(path, _DEPTH)
    if not files:
        raise DataError(f"{path}: no such file or folder in the object store.")
    formats = formats or _guessed(path, files)
    finders: dict[Formats, Callable[[Location], Found]] = {
        LABELLED_IMAGES: _images,
        OBJECTS: _objects,
        VIDEOS: _videos,
        SEQUENCES: _sequences,
        TABLES: in_tables,
    }
    if formats is None or formats not in finders or not (found := finders[formats](path)):
        raise DataError(f"{path}: holds no data set that this task can read there. {_LAYOUTS}")
    return found, formats


def _guessed(path: Location, files: Sequence[Location]) -> Formats | None:
    if packed_images_at(path):
        return LABELLED_IMAGES
    if any(map(is_parquet, files)):
        return TABLES
    return sniffing.formats_of_records(files[:: len(files) // _FILES_TO_SNIFF + 1])


def _images(path: Location) -> Found:
    if found := packed_images_at(path) or Tfds.recognise(path):
        return dict(found)
    return dict(ImageRecords.of_splits(_record_patterns(path)))


def _objects(path: Location) -> Found:
    return in_tfds(path) or _in_records(path, lambda files: ObjectRecords(files=files))


def _videos(path: Location) -> Found:
    return _in_records(path, lambda files: VideoRecords(files=files))


def _sequences(path: Location) -> Found:
    return (
        sequences.in_tfds(path)
        or sequences.in_parquet(locations_at(path, _DEPTH), path)
        or _in_records(
            path, lambda files: source_of_records(locations_matching(files, "TFRecord files"))
        )
    )


def _in_records(path: Location, source: Callable[[tuple[str, ...]], SourceConfig]) -> Found:
    return {split: source(tuple(files)) for split, files in _record_patterns(path).items()}


def _record_patterns(path: Location) -> dict[str, list[str]]:
    """Returns patterns for the TFRecord files at a path, or in its folders for each split."""
    if patterns := record_files_by_split(path):
        return patterns
    names = sorted({x.parent.name for x in locations_at(path, 2) if x.parent.parent == path})
    splits = splits_among(names)
    inner = {name: record_files_by_split(path / name) for name in splits}
    if not any(inner.values()):
        return {}
    for name, split in splits.items():
        if split in patterns:
            raise DataError(f"{path / name}: another folder is the {split} split too. Rename one.")
        if not (own := inner[name].get("") or inner[name].get(split)):
            raise DataError(f"{path / name}: has no TFRecord files of the {split} split.")
        patterns[split] = own
    return patterns
