"""Reads images in TFRecord files."""

import logging
from typing import Self

import numpy as np

from seedbed.config import setting
from seedbed.data.paths import PathOrUrl
from seedbed.data.records.files import (
    Concatenation,
    first_example,
    open_record_files,
    record_files_by_split,
)
from seedbed.data.records.labelled_images import (
    MAX_CLASSES,
    Keys,
    LabelledImages,
    Shards,
    UnlabelledImages,
)
from seedbed.data.records.locations import locations_matching
from seedbed.data.records.shards import allowing_missing_shards
from seedbed.data.records.tfrecord import open_tfrecords
from seedbed.data.source import Source, SourceConfig
from seedbed.errors import DataError, some_of
from seedbed.storage import Location

logger = logging.getLogger(__name__)

IMAGE_KEYS = ("image/encoded", "image", "image_raw", "img")
LABEL_KEYS = ("image/class/label", "label", "image/label", "class")
_NAME_KEYS = ("image/class/synset", "image/class/text")


class ImageRecords(SourceConfig):
    """TFRecord files with one encoded image, and usually its label, per `tf.Example`."""

    files: tuple[PathOrUrl, ...] = setting(
        "The files or patterns, such as /data/train-* or s3://bucket/train-*. They may be in gzip.",
        min_length=1,
    )
    image_key: str = setting("The key of the encoded image.", default="image/encoded")
    label_key: str | None = setting(
        "The key of the class's number, or null if there are no labels.",
        default="image/class/label",
    )
    name_key: str | None = setting(
        "The key of the class's name. If unset, the number is the name.", default=None
    )
    label_offset: int = setting(
        "The number of the first class: 1 in the classic ImageNet files.", default=0, ge=0
    )

    def open(self) -> Source:
        if self.label_key is None:
            records = Concatenation(open_record_files(self.files))
            return UnlabelledImages(records, self.image_key, np.arange(len(records)))
        shards = self._shards(self.label_key)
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
    def recognise(cls, path: Location) -> dict[str, Self]:
        return cls.of_splits(record_files_by_split(path))

    @classmethod
    def of_splits(cls, patterns: dict[str, list[str]]) -> dict[str, Self]:
        """Returns a config for each split's files. All get the same keys and label offset."""
        if not patterns:
            return {}
        whole = cls.fitting([pattern for each in patterns.values() for pattern in each])
        return {split: whole.replace(files=each) for split, each in patterns.items()}

    @classmethod
    def fitting(cls, patterns: list[str]) -> Self:
        """Returns a config with the keys and the label offset that these files use."""
        first = locations_matching(patterns[:1], "TFRecord files")[0]
        found = first_example(open_tfrecords([first])[0])
        image, label, name = (
            next((key for key in keys if key in found), None)
            for keys in (IMAGE_KEYS, LABEL_KEYS, _NAME_KEYS)
        )
        if not (image and label):
            raise DataError(
                f"{first}: has no image and label under the usual keys; it has "
                f"{some_of(sorted(found), 20) or 'no tf.Example'}. In place of --data, write "
                "data.train={type: image_records, files: [...], image_key: ..., label_key: ...}."
            )
        config = cls(files=tuple(patterns), image_key=image, label_key=label, name_key=name)
        with allowing_missing_shards():  # Each split is checked when it is opened.
            shards = config._shards(label)
        counts_from_one = label == "image/class/label" and not (shards.labels == 0).any()
        if counts_from_one:
            logger.info("No record has the label 0, so label_offset is 1, as in ImageNet's files.")
        if not _is_one_to_one(shards):
            name = None
        return config.replace(name_key=name, label_offset=int(counts_from_one))

    def suitable_recipe(self) -> str:
        return "quick_reformer" if self.label_key is None else self.default_recipe

    def inert_settings(self) -> dict[str, str]:
        if self.label_key:
            return {}
        return dict.fromkeys(("name_key", "label_offset"), "label_key is null")

    def _shards(self, label_key: str) -> Shards:
        return Shards(open_record_files(self.files), Keys(self.image_key, label_key, self.name_key))


def _is_one_to_one(shards: Shards) -> bool:
    """Returns whether each label has exactly one name, and each name one label."""
    labels = {label for label, _ in shards.named}
    names = {name for _, name in shards.named}
    return len(labels) == len(names) == len(shards.named)
