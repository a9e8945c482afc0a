"""The sources behind every format that stores images as `tf.Example` records."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seedbed.data import findings
from seedbed.data.digests import digest_of
from seedbed.data.images import read_image
from seedbed.data.records.cached import Columns
from seedbed.data.records.example import Features, parse_example, parse_sequences
from seedbed.data.records.files import (
    Concatenation,
    RecordFile,
    index_records,
    require_key,
    unreadable_digest,
)
from seedbed.data.source import Label, Record, Source
from seedbed.errors import DataError, UnreadableRecordError

MAX_CLASSES = 2**20
_NAME_KEYS = ("file_name", "image/filename", "id")
_UNREADABLE = -1


class Keys(NamedTuple):
    """The feature keys under which the records store their content."""

    image: str | None
    """The encoded image's key, or None if the pixels are not among the features."""
    label: str
    name: str | None = None
    frames: str | None = None
    """The key of the list of encoded frames, if the records are videos."""


class Shards(Concatenation):
    """Presents several files as one sequence, and indexes each record's labels and input hash."""

    def __init__(self, files: Sequence[RecordFile], keys: Keys) -> None:
        super().__init__(files)
        self.keys = keys
        purpose = ("labels and digests", *map(str, keys))
        scanned = index_records(files, purpose, functools.partial(_scan, keys=keys))
        self.labels = np.concatenate([each["labels"] for each in scanned])
        """The labels of all the records, concatenated."""
        self.counts = np.concatenate([each["counts"] for each in scanned])
        """The number of labels of each record, or -1 if it is unreadable."""
        self.digests = np.concatenate([each["digests"] for each in scanned])
        """The hash of each record's encoded image or frames."""
        self.named: set[tuple[int, str]] = set()
        """Every pair of a label and its name that the records state."""
        for each in scanned:
            pairs = zip(each["named_labels"].tolist(), each["names"].tolist(), strict=True)
            self.named.update(pairs)


class LabelledImages(Source):
    """Images in records, whose class is `classes[stored label - offset]`."""

    labels: Sequence[Label]

    def __init__(
        self, shards: Shards, classes: Sequence[str], offset: int, rows: np.ndarray
    ) -> None:
        self.classes = tuple(classes)
        self.label_offset = offset
        self._is_multi_label = bool((shards.counts > 1).any())
        counts = np.maximum(shards.counts, 0)
        owners = np.repeat(np.arange(len(shards)), counts)  # The record of each label.
        ids = shards.labels - offset
        wrong = np.flatnonzero(((ids < 0) | (ids >= len(classes))) & np.isin(owners, rows))
        if len(wrong):
            rows = rows[~np.isin(rows, owners[wrong])]
            faults = (
                f"{shards.place(owners[n])}: the label {shards.labels[n]} is outside {offset} to "
                f"{offset + len(classes) - 1}"
                for n in wrong
            )
            if not (findings.are_collected() and len(rows)):
                raise DataError(
                    f"{next(faults)}, as are {len(wrong) - 1:,} more. Use a split that has "
                    "labels, or correct the records or label_offset."
                )
            findings.refuse("bad_label", [f"{fault}." for fault in faults])
        self._shards, self._rows = shards, rows
        if self._is_multi_label:
            ends = np.cumsum(counts)[rows]
            listed = ids.tolist()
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
        payload = self._shards.read(int(self._rows[index]))
        image, labels = _image_and_labels(parse_example(payload), self._shards.keys)
        if not (labels or self._is_multi_label):
            raise UnreadableRecordError(f"has no label under {self._shards.keys.label}")
        if self._shards.counts[self._rows[index]] == _UNREADABLE:
            raise UnreadableRecordError("was unreadable when its file was indexed")
        return self._content(payload, image) | {"label": self.labels[index]}

    def _content(self, payload: bytes, image: bytes) -> Record:
        return {"image": read_image(image)}

    def key(self, index: int) -> str:
        return self._shards.key(int(self._rows[index]))

    def published_name(self, index: int) -> str:
        row = int(self._rows[index])
        try:
            features = parse_example(self._shards.read(row))
        except UnreadableRecordError:
            return ""
        name = next((features[key][0] for key in _NAME_KEYS if features.get(key)), row)
        return name.decode(errors="replace") if isinstance(name, bytes) else str(name)

    def place(self, index: int) -> str:
        return self._shards.place(int(self._rows[index]))

    def digests(self) -> np.ndarray:
        return self._shards.digests[self._rows]


class UnlabelledImages(Source):
    """Images in records that have no labels."""

    def __init__(self, records: Concatenation, key: str, rows: np.ndarray) -> None:
        self._records = records
        self._key = key
        self._rows = rows
        if records.files:
            require_key(records.files[0], key, "image_key")

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, index: int) -> Record:
        features = parse_example(self._records.read(int(self._rows[index])))
        return {"image": read_image(_image(features, self._key))}

    def key(self, index: int) -> str:
        return self._records.key(int(self._rows[index]))

    def place(self, index: int) -> str:
        return self._records.place(int(self._rows[index]))

    def digests(self) -> np.ndarray:
        return self._digests

    @functools.cached_property
    def _digests(self) -> np.ndarray:
        scan = functools.partial(_scan_images, key=self._key)
        scanned = index_records(self._records.files, ("digests", self._key), scan)
        return np.concatenate([each["digests"] for each in scanned])[self._rows]


def frames_digest(frames: Sequence[int] | np.ndarray) -> int:
    """Returns the hash of a video from the hashes of its encoded frames, in order."""
    return digest_of(np.asarray(frames, "<u8").tobytes())


def _scan_images(file: RecordFile, key: str) -> Columns:
    digests = np.zeros(len(file), np.uint64)
    with file.reading() as read:
        for index in range(len(file)):
            try:
                digests[index] = digest_of(_image(parse_example(read(index)), key))
            except UnreadableRecordError:
                digests[index] = unreadable_digest(file, index)
    return {"digests": digests}


def _scan(file: RecordFile, keys: Keys) -> Columns:
    """Reads every record of a file, and returns the labels, their names and the input hashes."""
    for setting, key in (("image", keys.image), ("label", keys.label), ("name", keys.name)):
        if key is not None:
            require_key(file, key, f"{setting}_key")
    labels = []
    named = set()
    counts = np.full(len(file), _UNREADABLE, np.int32)
    digests = np.zeros(len(file), np.uint64)
    with file.reading() as read:
        for index in range(len(file)):
            try:
                payload = read(index)
                features = parse_example(payload)
                image, own = _image_and_labels(features, keys)
                digests[index] = _input_digest(payload, image, keys)
            except UnreadableRecordError:
                digests[index] = unreadable_digest(file, index)
                continue
            labels += own
            counts[index] = len(own)
            for label, name in zip(own, features.get(keys.name or "", []), strict=False):
                text = name.decode(errors="replace") if isinstance(name, bytes) else str(name)
                named.add((label, text[:200]))
    return {
        "labels": np.array(labels, np.int64),
        "counts": counts,
        "digests": digests,
        "named_labels": np.array([label for label, _ in named], np.int64),
        "names": np.array([name for _, name in named], str),
    }


def _input_digest(payload: bytes, image: bytes, keys: Keys) -> int:
    if keys.frames is None:
        return digest_of(image)
    frames = parse_sequences(payload).get(keys.frames, [])
    return frames_digest([digest_of(frame) for frame in frames])


def _image_and_labels(features: Features, keys: Keys) -> tuple[bytes, list[int]]:
    image = b"" if keys.image is None else _image(features, keys.image)
    labels = features.get(keys.label, [])
    if not all(isinstance(label, int) for label in labels):
        raise UnreadableRecordError(f"does not hold whole numbers under {keys.label}")
    return image, labels


def _image(features: Features, key: str) -> bytes:
    images = features.get(key, [])
    if len(images) != 1 or not isinstance(images[0], bytes):
        raise UnreadableRecordError(f"does not hold one encoded image under {key}")
    return images[0]
