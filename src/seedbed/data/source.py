"""The interface of a data source: records by index, in an order that never changes."""

import abc
import functools
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from seedbed.config import Choice
from seedbed.data.catalogue import Catalogue
from seedbed.data.digests import digest_of, file_digests, label_digests
from seedbed.data.groups import groups_by_pattern
from seedbed.data.record_digests import record_digests

Record = dict[str, Any]
"""One decoded item, such as `image` (uint8 RGB) and `label` (the class's name)."""

Label = str | tuple[str, ...]
"""A class's name, or the names of any number of classes."""

Example = dict[str, Any]
"""A record that is prepared for the model: NumPy arrays of fixed shapes."""

Batch = dict[str, Any]
"""Stacked examples, with `valid` (false on padding rows) and `id` (seeds the row's randomness)."""


class Fetch(Protocol):
    """Reads a source's records for a task. In training, a corrupt record is replaced by another."""

    def __call__(self, index: int) -> Record:
        """Returns the record at an index."""

    def __len__(self) -> int: ...


class Source(abc.ABC):
    """Gives random access to the records of one split. Several threads read from it at once."""

    labels: Sequence[Label] | None = None
    """Each record's class, if that is known without decoding it."""

    classes: Sequence[str] | None = None
    """All the classes in id order, if the format numbers them. Some may have no record."""

    label_offset = 0
    """The number that such a format stores for its first class."""

    vocabulary: int | None = None
    """One more than the largest token id, if the records hold ids."""

    catalogue: Catalogue | None = None
    """The categories and object counts, if the records have `objects`."""

    has_videos = False
    """Whether the records hold a `video` in place of an `image`."""

    has_inferred_times = False
    """Whether `times` come from a guess, which a test split from the same period overrules."""

    is_fake = False
    """Whether the source has no records, so that the task generates each example."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def read(self, index: int) -> Record:
        """Returns one record. Raises UnreadableRecordError if it is corrupt."""

    def read_batch(self, indices: np.ndarray) -> Batch | None:
        """Returns the records as whole columns, or None if they must be read one by one.

        A table overrides this, which skips the task's work on single examples.
        """
        return None

    def shuffled(self, seed: int, epoch: int, offsets: np.ndarray) -> np.ndarray | None:
        """Returns the record indices at these offsets of a shuffled epoch.

        Only a source with too many records to permute in memory overrides this. None lets the
        loader shuffle.
        """
        return None

    def parted(self, share: float) -> "tuple[Source, Source] | None":
        """Returns the training and held-out parts of a run that did not store its holdout.

        Only a source that did not choose them by `key` overrides this.
        """
        return None

    def key(self, index: int) -> str:
        """Returns a name for the record that does not depend on where the data set is stored."""
        return str(index)

    def published_name(self, index: int) -> str:
        """Returns the name or the number by which other files, such as soft labels, know it."""
        return self.key(index)

    def place(self, index: int) -> str:
        """Returns the record's location, as messages show it."""
        return f"record {self.key(index)}"

    def file(self, index: int) -> str | None:
        """Returns the record's path if it is a file or a folder of its own, or else None."""
        return None

    def fingerprint(self) -> str:
        """Returns a hash that changes when records are added, removed, renamed or relabelled."""
        digest = hashlib.blake2b(digest_size=8)
        for index in range(len(self)):
            label = "" if self.labels is None else self.labels[index]
            digest.update(f"{self.key(index)}\0{label}\0".encode(errors="surrogatepass"))
        return digest.hexdigest()

    def digests(self) -> np.ndarray | None:
        """Returns a 64-bit hash of each record's input, without its label, name or position.

        By default the records' files are hashed, through a cache. A source without files has its
        records read and hashed, and gives None if that would take more than a few seconds. It is
        called several times, so keep the result.
        """
        return self._default_digests

    @functools.cached_property
    def _default_digests(self) -> np.ndarray | None:
        if len(self) and self.file(0) is not None:
            return file_digests([self.file(index) or "" for index in range(len(self))])
        return None if self.is_fake else record_digests(self, time_limited=True)

    def target_digests(self) -> np.ndarray:
        """Returns a 64-bit hash of all that training reads from each record beside its input."""
        return np.zeros(len(self), np.uint64) if self.labels is None else label_digests(self.labels)

    def content_fingerprint(self) -> str | None:
        """Returns a hash of all inputs and targets in order, or None if `digests` gives none."""
        digests = self.digests()
        if digests is None:
            return None
        return f"{digest_of(digests.tobytes(), self.target_digests().tobytes()):016x}"

    def groups(self, by: str | None) -> np.ndarray | None:
        """Returns a number for each record. Equal numbers stay on one side of a holdout.

        `by` is `data.group_by`. Without it, a source gives the groups that are evident, such as
        the clips of one recording, or None if it sees none.
        """
        if by is None:
            return None
        return groups_by_pattern(by, [self.key(index) for index in range(len(self))])

    def times(self) -> np.ndarray | None:
        """Returns the time of each record's event, if a holdout should take the latest ones."""
        return None

    def units(self) -> "Source":
        """Returns the source whose records are held out whole, which is usually this one.

        A text has other units than its windows, since one edit shifts all the windows after it.
        """
        return self

    def keeping(self, units: np.ndarray) -> "Source":
        """Returns the part of this source that a boolean mask over its `units` selects."""
        return Subset(self, np.flatnonzero(units))

    def records_touching(self, units: np.ndarray) -> np.ndarray:
        """Turns a boolean mask over the `units` into one over the records that draw on them."""
        return units


class SourceConfig(Choice):
    """The settings of one split in one data format, from which its `Source` is opened."""

    types: ClassVar[Mapping[str, str]] = {
        "tfds": "seedbed.data.records.tfds:Tfds",
        "image_records": "seedbed.data.records.image_records:ImageRecords",
        "image_list": "seedbed.data.image_list:ImageList",
        "image_folder": "seedbed.data.image_folder:ImageFolder",
        "parquet_images": "seedbed.data.packed.parquet:ParquetImages",
        "webdataset": "seedbed.data.packed.webdataset:WebDataset",
        "numpy_images": "seedbed.data.packed.arrays:NumpyImages",
        "images": "seedbed.data.sequences.images:Images",
        "text": "seedbed.data.sequences.text:TextFiles",
        "json_lines": "seedbed.data.sequences.corpus_formats:JsonLines",
        "parquet_text": "seedbed.data.sequences.corpus_formats:ParquetText",
        "tfds_text": "seedbed.data.sequences.corpus_formats:TfdsText",
        "token_files": "seedbed.data.sequences.token_files:TokenFiles",
        "mixture": "seedbed.data.sequences.mixture:MixtureConfig",
        "token_arrays": "seedbed.data.sequences.arrays:TokenArrays",
        "token_records": "seedbed.data.sequences.records:TokenRecords",
        "frame_records": "seedbed.data.sequences.frames:FrameRecords",
        "copy_problems": "seedbed.data.sequences.generated:CopyProblems",
        "addition_problems": "seedbed.data.sequences.generated:AdditionProblems",
        "coco": "seedbed.data.objects.coco:Coco",
        "voc": "seedbed.data.objects.voc:Voc",
        "yolo_labels": "seedbed.data.objects.yolo_labels:YoloLabels",
        "box_csv": "seedbed.data.objects.box_csv:BoxCsv",
        "labelme": "seedbed.data.objects.labelme:LabelMe",
        "cvat": "seedbed.data.objects.cvat:Cvat",
        "createml": "seedbed.data.objects.createml:CreateMl",
        "via": "seedbed.data.objects.via:Via",
        "label_studio": "seedbed.data.objects.label_studio:LabelStudio",
        "hub_objects": "seedbed.data.objects.hub_objects:HubObjects",
        "object_records": "seedbed.data.objects.records:ObjectRecords",
        "tfds_objects": "seedbed.data.objects.records:TfdsObjects",
        "digit_scenes": "seedbed.data.objects.scenes:DigitScenes",
        "video_folder": "seedbed.data.video.folder:VideoFolder",
        "video_list": "seedbed.data.video.lists:VideoList",
        "video_records": "seedbed.data.video.records:VideoRecords",
        "moving_digits": "seedbed.data.video.digits:MovingDigits",
        "table": "seedbed.data.tables.source:Table",
        "digit_rows": "seedbed.data.tables.digits:DigitRows",
        "digits": "seedbed.data.digits:Digits",
        "fake": "seedbed.data.fake:Fake",
    }

    data_kind: ClassVar[str] = "images"
    """What the records hold: images, boxes, videos, table, text or tokens."""

    default_recipe: ClassVar[str] = "finetune"
    """The recipe's name or `module:function` that `seedbed data` uses when it has no config."""

    @abc.abstractmethod
    def open(self) -> Source:
        """Opens the split. Raises DataError with the path searched and the layout expected."""

    @classmethod
    def recognise(cls, path: Path) -> dict[str, Self]:
        """Returns the splits at `path` by name, or an empty dict if it has another format.

        A lone, unnamed split gets the name ''. `--data` calls this on installed formats.
        """
        return {}

    def suitable_recipe(self) -> str:
        """Returns `default_recipe`, unless the source's settings call for another."""
        return self.default_recipe

    def is_multi_label(self) -> bool:
        """Returns whether a record may have several classes, so that `--data` fits the loss."""
        return False

    def following(self, old: "SourceConfig", new: "SourceConfig") -> Self | None:
        """Returns this split's counterpart in the data set of `new`, when `--data` replaces `old`.

        It returns None unless this split is a slice of the data set of `old`.
        """
        return None


class Subset(Source):
    """A view of some of another source's records."""

    def __init__(self, source: Source, indices: np.ndarray) -> None:
        self._source = source
        self._indices = indices
        self.is_fake = source.is_fake
        self.classes = source.classes
        self.label_offset = source.label_offset
        self.vocabulary = source.vocabulary
        self.has_videos = source.has_videos
        if source.catalogue is not None:
            self.catalogue = source.catalogue.of(indices)
        if source.labels is not None:
            self.labels = [source.labels[index] for index in indices]

    def __len__(self) -> int:
        return len(self._indices)

    def read(self, index: int) -> Record:
        return self._source.read(int(self._indices[index]))

    def read_batch(self, indices: np.ndarray) -> Batch | None:
        return self._source.read_batch(self._indices[indices])

    def key(self, index: int) -> str:
        return self._source.key(int(self._indices[index]))

    def published_name(self, index: int) -> str:
        return self._source.published_name(int(self._indices[index]))

    def place(self, index: int) -> str:
        return self._source.place(int(self._indices[index]))

    def file(self, index: int) -> str | None:
        return self._source.file(int(self._indices[index]))

    def digests(self) -> np.ndarray | None:
        digests = self._source.digests()
        return None if digests is None else digests[self._indices]

    def target_digests(self) -> np.ndarray:
        return self._source.target_digests()[self._indices]
