"""Labelled images in TFRecord files."""

import glob
import logging
import os
import re
from pathlib import Path
from typing import Self

import numpy as np

from seedbed.config import setting
from seedbed.data.listing import visible_entries
from seedbed.data.records.labelled_images import (
    MAX_CLASSES,
    Keys,
    LabelledImages,
    Shards,
    first_example,
)
from seedbed.data.records.tfrecord import TfRecordFile, is_tfrecord
from seedbed.data.source import PathOrUrl, SourceConfig, refuse_a_bucket, split_named
from seedbed.errors import DataError, some_of

logger = logging.getLogger(__name__)

_IMAGE_KEYS = ("image/encoded", "image", "image_raw", "img")
_LABEL_KEYS = ("image/class/label", "label", "image/label", "class")
_NAME_KEYS = ("image/class/synset", "image/class/text")
_SHARD_NUMBERS = re.compile(r"(.*)-([0-9]{1,6})-of-([0-9]{1,6})(.*)", re.DOTALL)
_FILES_TO_SNIFF = 50


class ImageRecords(SourceConfig):
    files: tuple[PathOrUrl, ...] = setting(
        "Files or patterns, such as /data/train-*. Plain or gzip.", min_length=1
    )
    image_key: str = setting("Holds the encoded image.", default="image/encoded")
    label_key: str = setting("Holds the class's number.", default="image/class/label")
    name_key: str | None = setting("Holds its name. Unset: the number is the name.", default=None)
    label_offset: int = setting(
        "The number of the first class: 1 in the classic ImageNet files.", default=0, ge=0
    )

    def open(self) -> LabelledImages:
        shards = self._shards()
        names = dict(shards.named)
        if not _is_one_to_one(shards):
            raise DataError(
                f"{self.files[0]}: {self.name_key} does not give each label one name of its own. "
                "Set name_key to null."
            )
        last = min(int(shards.labels.max(initial=0)), self.label_offset + MAX_CLASSES - 1)
        numbers = range(self.label_offset, max(last, self.label_offset) + 1)
        classes = [names.get(number, str(number)) for number in numbers]
        return LabelledImages(shards, classes, self.label_offset, np.arange(len(shards)))

    @classmethod
    def recognise(cls, path: Path) -> dict[str, Self]:
        entries = [Path(x.path) for x in visible_entries(path)] if path.is_dir() else [path]
        candidates = [entry for entry in entries if entry.is_file()]
        if not any(map(is_tfrecord, candidates[:_FILES_TO_SNIFF])):
            return {}
        # A shard that is damaged at its start must not be left out in silence.
        files = [x for x in candidates if is_tfrecord(x) or _SHARD_NUMBERS.fullmatch(x.name)]
        by_split: dict[str, list[Path]] = {}
        for file in files:
            named = [s for word in re.findall("[A-Za-z]+", file.name) if (s := split_named(word))]
            by_split.setdefault(named[-1] if named and path.is_dir() else "", []).append(file)
        if len(by_split) > 1 and (others := by_split.pop("", None)):
            names = some_of([file.name for file in others])
            logger.warning("%s: left out, as their names tell no split: %s.", path, names)

        patterns = {split: _as_patterns(group) for split, group in by_split.items()}
        whole = cls._fitting([pattern for each in patterns.values() for pattern in each])
        return {split: whole.replace(files=each) for split, each in patterns.items()}

    @classmethod
    def _fitting(cls, patterns: list[str]) -> Self:
        """With the keys and the offset that these files have."""
        first = _matches(patterns[0])[0]
        found = first_example(TfRecordFile(first))
        image, label, name = (
            next((key for key in keys if key in found), None)
            for keys in (_IMAGE_KEYS, _LABEL_KEYS, _NAME_KEYS)
        )
        if not (image and label):
            raise DataError(
                f"{first}: has no image and label under the usual keys; it has "
                f"{some_of(sorted(found), 20) or 'no tf.Example'}. In place of --data, write "
                "data.train={type: image_records, files: [...], image_key: ..., label_key: ...}."
            )
        config = cls(files=tuple(patterns), image_key=image, label_key=label, name_key=name)
        shards = config._shards()
        counts_from_one = label == "image/class/label" and not (shards.labels == 0).any()
        if counts_from_one:
            logger.info("No record has the label 0, so label_offset is 1, as in ImageNet's files.")
        name = name if _is_one_to_one(shards) else None
        return config.replace(name_key=name, label_offset=int(counts_from_one))

    def _shards(self) -> Shards:
        paths = list(dict.fromkeys(path for pattern in self.files for path in _matches(pattern)))
        _warn_of_missing_shards(paths)
        keys = Keys(self.image_key, self.label_key, self.name_key)
        return Shards([TfRecordFile(path) for path in paths], keys)


def _matches(pattern: str) -> list[Path]:
    refuse_a_bucket(pattern)
    names = [pattern] if os.path.isfile(pattern) else sorted(glob.glob(pattern))
    if files := [Path(name) for name in names if os.path.isfile(name)]:
        return files
    raise DataError(
        f"{pattern}: matches no file. Expected TFRecord files, such as train-00000-of-01024; "
        "--data PATH gives others."
    )


def _as_patterns(files: list[Path]) -> list[str]:
    """One pattern where it finds just these files, so that the stored config stays short."""
    names = [str(file) for file in files]
    stem = os.path.commonprefix(names).rstrip("0123456789")  # noqa: RUF071
    pattern = f"{glob.escape(stem)}*"
    return [pattern] if len(names) > 1 and sorted(glob.glob(pattern)) == sorted(names) else names


def _is_one_to_one(shards: Shards) -> bool:
    labels, names = ({pair[side] for pair in shards.named} for side in (0, 1))
    return len(labels) == len(names) == len(shards.named)


def _warn_of_missing_shards(paths: list[Path]) -> None:
    found: dict[tuple[str, int], int] = {}
    for match in filter(None, (_SHARD_NUMBERS.fullmatch(str(path)) for path in paths)):
        found[match[1], int(match[3])] = found.get((match[1], int(match[3])), 0) + 1
    for (stem, total), count in found.items():
        if count < total:
            logger.warning("%s-*: only %d of its %d shards are read.", stem, count, total)
