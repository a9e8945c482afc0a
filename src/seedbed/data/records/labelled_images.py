"""The source behind every format that stores labelled images as `tf.Example` records."""

import functools
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from seedbed.data.images import read_image
from seedbed.data.records.cached import Columns, cached
from seedbed.data.records.example import Features, parse_example
from seedbed.data.source import Label, Record, Source
from seedbed.errors import DataError, UnreadableRecordError, did_you_mean

logger = logging.getLogger(__name__)

MAX_CLASSES = 2**20
_UNREADABLE = -1
_SECONDS_BETWEEN_REPORTS = 10


class RecordFile(Protocol):
    path: Path

    def __len__(self) -> int: ...

    def read(self, index: int) -> bytes: ...

    def reading(self) -> AbstractContextManager[Callable[[int], bytes]]:
        """`read`, for one thread that reads many records."""


class Keys(NamedTuple):
    image: str
    label: str
    name: str | None = None


class Shards:
    """Several files as one sequence, with the labels that each record stores."""

    def __init__(self, files: Sequence[RecordFile], keys: Keys) -> None:
        self.files, self.keys = files, keys
        self._ends = np.cumsum([len(file) for file in files])
        scanned, reported = [], time.monotonic()
        for number, file in enumerate(files, 1):
            purpose = ("labels", *map(str, keys), str(len(file)))
            scanned.append(cached(file.path, purpose, functools.partial(_scan, file, keys)))
            if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                logger.info("Indexing, once: file %d of %d, %s", number, len(files), file.path.name)
                reported = time.monotonic()
        self.labels = np.concatenate([each["labels"] for each in scanned])
        """Of all the records, one after another."""
        self.counts = np.concatenate([each["counts"] for each in scanned])
        """How many of them each record has, or -1 if it is unreadable."""
        self.named: set[tuple[int, str]] = {
            pair
            for each in scanned
            for pair in zip(each["named_labels"].tolist(), each["names"].tolist(), strict=True)
        }

    def __len__(self) -> int:
        return len(self.counts)

    def locate(self, index: int) -> tuple[RecordFile, int]:
        number = int(np.searchsorted(self._ends, index, "right"))
        return self.files[number], index - int(self._ends[number]) + len(self.files[number])

    def place(self, index: int) -> str:
        file, within = self.locate(index)
        return f"{file.path}, record {within}"


class LabelledImages(Source):
    """A record's class is `classes[stored label - offset]`."""

    labels: Sequence[Label]

    def __init__(
        self, shards: Shards, classes: Sequence[str], offset: int, rows: np.ndarray
    ) -> None:
        self._shards, self._rows = shards, rows
        self.classes, self.label_offset = tuple(classes), offset
        self._is_multi_label = bool((shards.counts > 1).any())
        counts = np.maximum(shards.counts, 0)
        owners, ids = np.repeat(np.arange(len(shards)), counts), shards.labels - offset
        if len(
            wrong := np.flatnonzero(((ids < 0) | (ids >= len(classes))) & np.isin(owners, rows))
        ):
            raise DataError(
                f"{shards.place(owners[wrong[0]])}: the label {shards.labels[wrong[0]]} is outside "
                f"{offset} to {offset + len(classes) - 1}, as are {len(wrong) - 1:,} more. Use "
                "a split that has labels, or correct the records or label_offset."
            )
        if self._is_multi_label:
            ends, listed = np.cumsum(counts)[rows], ids.tolist()
            spans = zip((ends - counts[rows]).tolist(), ends.tolist(), strict=True)
            self.labels = [tuple(classes[n] for n in listed[start:end]) for start, end in spans]
        else:
            # A record without a label cannot be read, so its stand-in is never trained on.
            single = np.zeros(len(shards), np.int64)
            single[owners] = ids
            self.labels = np.array(classes, object)[single[rows]].tolist()

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, index: int) -> Record:
        file, within = self._shards.locate(int(self._rows[index]))
        image, labels = _image_and_labels(parse_example(file.read(within)), self._shards.keys)
        if not (labels or self._is_multi_label):
            raise UnreadableRecordError(f"has no label under {self._shards.keys.label}")
        if self._shards.counts[self._rows[index]] == _UNREADABLE:
            raise UnreadableRecordError("was unreadable when its file was indexed")
        return {"image": read_image(image), "label": self.labels[index]}

    def key(self, index: int) -> str:
        file, within = self._shards.locate(int(self._rows[index]))
        return f"{file.path.name}:{within}"

    def place(self, index: int) -> str:
        return self._shards.place(int(self._rows[index]))


def first_example(file: RecordFile) -> Features:
    """The first that is readable among the first few, or else none."""
    for index in range(min(len(file), 20)):
        try:
            return parse_example(file.read(index))
        except UnreadableRecordError:
            continue
    return {}


def _scan(file: RecordFile, keys: Keys) -> Columns:
    found = first_example(file)
    for setting, key in zip(keys._fields, keys, strict=True):
        if found and key is not None and key not in found:
            raise DataError(
                f"{file.path}: its records have no key {key}. Set the source's {setting}_key. "
                f"{did_you_mean(key, sorted(found))}"
            )
    labels, counts, named = [], np.full(len(file), _UNREADABLE, np.int32), set()
    with file.reading() as read:
        for index in range(len(file)):
            try:
                features = parse_example(read(index))
                own = _image_and_labels(features, keys)[1]
            except UnreadableRecordError:
                continue
            labels += own
            counts[index] = len(own)
            for label, name in zip(own, features.get(keys.name or "", []), strict=False):
                text = name.decode(errors="replace") if isinstance(name, bytes) else str(name)
                named.add((label, text[:200]))
    return {
        "labels": np.array(labels, np.int64),
        "counts": counts,
        "named_labels": np.array([label for label, _ in named], np.int64),
        "names": np.array([name for _, name in named], str),
    }


def _image_and_labels(features: Features, keys: Keys) -> tuple[bytes, list[int]]:
    images, labels = features.get(keys.image, []), features.get(keys.label, [])
    if len(images) != 1 or not isinstance(images[0], bytes):
        raise UnreadableRecordError(f"does not hold one encoded image under {keys.image}")
    if not all(isinstance(label, int) for label in labels):
        raise UnreadableRecordError(f"does not hold whole numbers under {keys.label}")
    return images[0], labels
