"""Reads a folder that TensorFlow Datasets has prepared."""

import contextlib
import functools
import itertools
import json
import logging
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import pydantic

from seedbed.config import setting
from seedbed.config.text import read_text
from seedbed.data import findings
from seedbed.data.paths import PathOrUrl
from seedbed.data.records.array_record import open_array_records
from seedbed.data.records.files import Concatenation, RecordFile, first_example
from seedbed.data.records.labelled_images import (
    MAX_CLASSES,
    Keys,
    LabelledImages,
    Shards,
    UnlabelledImages,
)
from seedbed.data.records.slices import parse_split
from seedbed.data.records.tfrecord import open_tfrecords
from seedbed.data.source import Source, SourceConfig
from seedbed.data.split_names import split_named
from seedbed.errors import DataError, UnreadableRecordError, did_you_mean, some_of
from seedbed.storage import Location, locate
from seedbed.storage.location import relative
from seedbed.storage.objects import is_object, objects_under

logger = logging.getLogger(__name__)

_INFO = "dataset_info.json"
_VERSION = r"[0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9}"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_MAX_MIB = 64


class TfdsSplit(SourceConfig):
    """The base class of the formats that read a split of a prepared TFDS data set."""

    name: str = setting(
        "The data set, as NAME, NAME/CONFIG or NAME:VERSION. The newest matching version is read.",
        pattern=r"^[\w-]+(/[\w.-]+)?(:[0-9*]+\.[0-9*]+\.[0-9*]+)?$",
    )
    split: str = setting("The split, such as train, train[:50000], train[:10%] or train+test.")
    data_dir: PathOrUrl | None = setting(
        "The TFDS data folder, or one version's own folder. If unset, it is TFDS_DATA_DIR or "
        "~/tensorflow_datasets.",
        default=None,
    )

    def records(self) -> tuple["_Prepared", list[RecordFile], np.ndarray]:
        """Returns the prepared data set, the split's files, and the split's rows in those files."""
        prepared = _Prepared(self._folder())
        parts = parse_split(self.split)
        files: list[RecordFile] = []
        spans: dict[str, range] = {}
        for split in dict.fromkeys(part.split for part in parts):
            first = sum(map(len, files))
            files += prepared.files(split)
            spans[split] = range(first, sum(map(len, files)))
        rows = []
        for part in parts:
            span = spans[part.split]
            rows.append(span.start + np.array(part.rows(len(span)), np.int64))
        return prepared, files, np.concatenate(rows)

    @classmethod
    def splits_at(cls, path: Location) -> dict[str, Self]:
        """Returns the standard splits of the newest prepared version at the path, if any."""
        folders = _prepared_folders(path)
        if len({folder.parent for folder in folders}) > 1:
            names = some_of(sorted({str(relative(folder.parent, path)) for folder in folders}))
            raise DataError(f"{path}: holds several data sets: {names}. Give the folder of one.")
        if not folders:
            return {}
        prepared = _Prepared(max(folders, key=_version))
        found: dict[str, Self] = {}
        for split in prepared.splits:
            standard = split_named(split)
            # Of dev and validation, the one with the standard name counts.
            if standard is None or (standard != split and standard in prepared.splits):
                logger.warning("%s: the split %s is left out.", prepared.folder, split)
            else:
                found[standard] = cls(
                    name=prepared.name, split=split, data_dir=str(prepared.folder)
                )
        return found

    def following(self, old: SourceConfig, new: SourceConfig) -> Self | None:
        if not (isinstance(old, TfdsSplit) and isinstance(new, TfdsSplit)):
            return None
        is_a_slice = {part.split for part in parse_split(self.split)} == {new.split}
        is_related = is_a_slice and (self.name, self.data_dir) == (old.name, old.data_dir)
        is_related &= dict(new).keys() == dict(self).keys()
        return self.replace(**(dict(new) | {"split": self.split})) if is_related else None

    @pydantic.field_validator("split")
    @classmethod
    def _parses(cls, split: str) -> str:
        parse_split(split)
        return split

    def _folder(self) -> Location:
        default = os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
        root = locate(self.data_dir or default)
        name, _, version = self.name.partition(":")
        wanted = re.compile(re.escape(version).replace(r"\*", "[0-9]+") or ".*")
        if _is_file(root / _INFO) and _Prepared(root).name == name.partition("/")[0]:
            folders = [root]
        else:
            folders = _prepared_folders(root / name)
        folders = [folder for folder in folders if wanted.fullmatch(folder.name)]
        configs = sorted({folder.parent.name for folder in folders})
        if len(configs) > 1:
            raise DataError(
                f"{root / name}: has several configs. Write {name}/{configs[0]}, for example."
            )
        if not folders:
            raise DataError(
                f"The data set {self.name} is not in {root}. Expected "
                f"{root / name / (version or 'VERSION') / _INFO} beside its record files, as "
                "`tfds build` leaves them. Seedbed downloads nothing; --data PATH gives other data."
            )
        return max(folders, key=_version)


class Tfds(TfdsSplit):
    """A split of a prepared TFDS data set of images."""

    image_key: str = setting("The feature that holds the image.", default="image")
    label_key: str | None = setting(
        "The feature that holds its class, or null if there are no labels.", default="label"
    )

    def open(self) -> Source:
        prepared, files, rows = self.records()
        if self.label_key is None:
            return UnlabelledImages(Concatenation(files), self.image_key, rows)
        shards = Shards(files, Keys(self.image_key, self.label_key))
        classes = prepared.classes(self.label_key, int(shards.labels.max(initial=0)) + 1)
        return LabelledImages(shards, classes, 0, rows)

    @classmethod
    def recognise(cls, path: Location, needs_labels: bool = True) -> dict[str, Self]:
        found = cls.splits_at(path)
        if not needs_labels:
            return {split: source._without_missing_labels() for split, source in found.items()}
        with findings.recording_errors("unreadable"):
            if len(found) > 1 and "test" in found and found["test"].withholds_labels():
                logger.warning("The test split is left out. %s has no labels for it.", path)
                del found["test"]
        return found

    def suitable_recipe(self) -> str:
        return "quick_reformer" if self.label_key is None else self.default_recipe

    def _without_missing_labels(self) -> Self:
        try:
            self.open()
        except DataError:
            return self.replace(label_key=None)
        return self

    def withholds_labels(self) -> bool:
        """Returns whether the records lack labels, or have only negative ones, as a contest's do.

        Raises DataError if the split is damaged, which is no reason to leave it out.
        """
        _, files, _ = self.records()
        features = first_example(files[0]) if files else {}
        if self.label_key is None or not features:
            return False
        if self.label_key not in features:
            return True
        labels = Shards(files, Keys(self.image_key, self.label_key)).labels
        return bool((labels < 0).all())


class _Prepared:
    """The folder of one prepared version, as its dataset_info.json describes it."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        try:
            info = json.loads(_text_of(folder / _INFO))
            self.name = str(info["name"])
            self._format = info.get("fileFormat", "tfrecord")
            self.splits = {
                str(each["name"]): (
                    str(each.get("filepathTemplate") or _TEMPLATE),
                    [int(length) for length in each["shardLengths"]],
                )
                for each in info["splits"]
            }
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise DataError(
                f"{folder / _INFO}: is not as TFDS writes it ({error!r}). Prepare the data again."
            ) from None
        if self._format not in ("tfrecord", "array_record"):
            raise DataError(f"{folder}: is in {self._format}. Prepare tfrecord or array_record.")

    def files(self, split: str) -> list[RecordFile]:
        """Opens the shards of a split."""
        if split not in self.splits:
            hint = did_you_mean(split, self.splits)
            raise DataError(f"{self.folder}: has no split {split}. {hint}")
        template, lengths = self.splits[split]
        paths = []
        for number in range(len(lengths)):
            values = {"DATASET": self.name, "SPLIT": split, "FILEFORMAT": self._format}
            values |= {"SHARD_INDEX": f"{number:05}", "NUM_SHARDS": f"{len(lengths):05}"}
            values["SHARD_X_OF_Y"] = f"{number:05}-of-{len(lengths):05}"
            name = template
            for field, value in values.items():
                name = name.replace(f"{{{field}}}", value)
            paths.append(self.folder / name)
        if missing := _missing(paths, self.folder):
            raise DataError(f"{missing}: is missing, though {_INFO} lists it. Restore it.")
        files = open_tfrecords(paths) if self._format == "tfrecord" else open_array_records(paths)
        return [_AsListed(file, length) for file, length in zip(files, lengths, strict=True)]

    def classes(self, label_key: str, seen: int) -> list[str]:
        """Returns the class names, or else their numbers as text."""
        file = self.folder / f"{label_key.replace('/', '-')}.labels.txt"
        lines = _text_of(file).split("\n") if _is_file(file) else []
        names = [line.strip() for line in lines if line.strip()]
        if names and len(set(names)) == len(names):
            return names
        count = len(names) or self._stated_classes(label_key) or seen
        return [str(number) for number in range(min(count, MAX_CLASSES))]

    def _stated_classes(self, label_key: str) -> int | None:
        file = self.folder / "features.json"
        if not _is_file(file):
            return None
        try:
            features: Any = json.loads(_text_of(file))["featuresDict"]["features"]
            return int(features[label_key]["classLabel"]["numClasses"])
        except (ValueError, KeyError, TypeError, RecursionError):
            return None


class _AsListed:
    """A shard at its listed length, so that damage moves no slice and each lost record counts."""

    def __init__(self, file: RecordFile, length: int) -> None:
        self.path = file.path
        self._file = file
        self._length = length
        if not len(file) - 1 <= length <= max(len(file), 1) * 10**6:
            raise DataError(
                f"{file.path}: has {len(file):,} records, but {_INFO} lists {length:,}. "
                "Prepare the data again."
            )

    def __len__(self) -> int:
        return self._length

    def read(self, index: int) -> bytes:
        return self._if_present(self._file.read, index)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Callable[[int], bytes]]:
        with self._file.reading() as read:
            yield functools.partial(self._if_present, read)

    def _if_present(self, read: Callable[[int], bytes], index: int) -> bytes:
        if index >= len(self._file):
            raise UnreadableRecordError("is missing, as its file is cut short")
        return read(index)


def _text_of(file: Any) -> str:
    return read_text(file, _MAX_MIB)  # It asks of a path only what an object also has.


def _is_file(path: Location) -> bool:
    return path.is_file() if isinstance(path, Path) else is_object(path)


def _missing(paths: list[Location], folder: Location) -> Location | None:
    """Returns the first of the files in a folder that is not there."""
    if isinstance(folder, Path):
        return next((path for path in paths if not path.is_file()), None)
    present = set(objects_under(folder))
    return next((path for path in paths if path not in present), None)


def _prepared_folders(path: Location, depth: int = 3) -> list[Location]:
    """Returns the version folders up to `depth` levels below the path.

    Only the first 300 entries of each folder are tried, since a larger one would be a class of
    images.
    """
    if _is_file(path / _INFO):
        return [path] if depth == 3 or re.fullmatch(_VERSION, path.name) else []
    if not isinstance(path, Path):
        described = (x.parent for x in objects_under(path, depth + 1) if x.name == _INFO)
        return [folder for folder in described if re.fullmatch(_VERSION, folder.name)]
    if not depth or not path.is_dir() or not os.access(path, os.R_OK):
        return []
    with os.scandir(path) as entries:
        folders = [Path(x.path) for x in itertools.islice(entries, 300) if x.is_dir()]
    return [found for folder in sorted(folders) for found in _prepared_folders(folder, depth - 1)]


def _version(folder: Location) -> list[int]:
    return [int(part) for part in re.findall("[0-9]{1,9}", folder.name)]
