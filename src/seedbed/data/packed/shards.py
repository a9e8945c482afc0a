"""Gives random access to the images of one file, and presents several files as one source."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from seedbed.cache import LIMIT_VARIABLE, reserve_entry
from seedbed.data import findings
from seedbed.data.digests import digest_of
from seedbed.data.images import read_image
from seedbed.data.labels import NoLabelsError
from seedbed.data.packed.index import labels_in, name_in
from seedbed.data.records.cached import Columns
from seedbed.data.source import Label, Record, Source
from seedbed.errors import DataError, UnreadableRecordError
from seedbed.storage import Location
from seedbed.storage.ranges import RangedFile

logger = logging.getLogger(__name__)

_UNLABELLED = "-1"
_UNPACKING = [threading.Lock() for _ in range(64)]
"""Keeps threads from unpacking the same part at once. A shard holds no lock, so it pickles."""


class Shard:
    """A file whose images lie in it byte for byte, at the offsets of its index."""

    def __init__(self, path: Location, index: Columns) -> None:
        self.path = path
        self.index = index
        self._file = RangedFile(path)

    def __len__(self) -> int:
        return len(self.index["offsets"])

    def image(self, row: int) -> np.ndarray:
        """Returns an image's pixels. Raises UnreadableRecordError if it is corrupt."""
        if not self.index["sizes"][row]:
            raise UnreadableRecordError("has no image")
        try:
            content = self._content(row)
        except OSError as error:
            raise UnreadableRecordError(f"cannot be read: {error.strerror}") from error
        if content is None:
            raise UnreadableRecordError("has changed since its file was indexed")
        return self._decoded(content)

    def _decoded(self, content: bytes) -> np.ndarray:
        return read_image(content)

    def _content(self, row: int) -> bytes | None:
        return self._verified(self._file, row)

    def _verified(self, file: RangedFile, row: int) -> bytes | None:
        content = file.read(int(self.index["offsets"][row]), int(self.index["sizes"][row]))
        return content if self._is_intact(row, content) else None

    def _is_intact(self, row: int, content: bytes) -> bool:
        return digest_of(content) == int(self.index["digests"][row])


class CompressedShard(Shard):
    """A file that may have to be decompressed, a part at a time, before an image can be read.

    If its index has `is_compressed`, the offsets are those of a plain copy in the cache, which is
    filled as the parts are first needed. An image whose hash is wrong there has not been unpacked
    yet, or has been damaged since, so the copy needs no record of its state.
    """

    _copy: RangedFile | None = None
    _has_warned = False

    def _part_with(self, row: int) -> Iterator[tuple[int, bytes]]:
        """Yields the row and the content of each image that is compressed with this one."""
        raise NotImplementedError

    def _content(self, row: int) -> bytes | None:
        if not self.index["is_compressed"]:
            return super()._content(row)
        if content := self._from_copy(row):
            return content
        with _UNPACKING[hash(self.path) % len(_UNPACKING)]:
            identity = digest_of(self.index["digests"].tobytes())
            entry = reserve_entry("unpacked", f"{identity:016x}", int(self.index["sizes"].sum()))
            if entry is not None:
                if self._copy is None:
                    self._copy = RangedFile(entry)
                if content := self._from_copy(row):
                    return content
                with contextlib.suppress(OSError), entry.open("r+b") as copy:
                    for each, content in self._part_with(row):
                        copy.seek(int(self.index["offsets"][each]))
                        if self._is_intact(each, content):
                            copy.write(content)
                self._copy = RangedFile(entry)  # The cache may have replaced the file.
                if content := self._from_copy(row):
                    return content
            elif not self._has_warned:
                self._has_warned = True
                message = "%s: is read slowly, as the cache has no room for a plain copy. Raise %s."
                logger.warning(message, self.path, LIMIT_VARIABLE)
        content = next((content for each, content in self._part_with(row) if each == row), b"")
        return content if self._is_intact(row, content) else None

    def _from_copy(self, row: int) -> bytes | None:
        with contextlib.suppress(OSError):
            return self._verified(self._copy, row) if self._copy else None
        return None


class PackedImages(Source):
    """The labelled images of several shards.

    `names` gives the classes by their numbers. `rows` selects some of the images, if it is given.
    """

    labels: Sequence[Label]

    def __init__(
        self, shards: Sequence[Shard], names: Mapping[str, str], rows: np.ndarray | None = None
    ) -> None:
        self._shards = shards
        self._ends = np.cumsum([len(shard) for shard in shards])
        self._rows = np.arange(self._ends[-1]) if rows is None else rows
        if not len(self._rows):
            raise DataError(f"{shards[0].path}: holds no images. Copy it again, or remove it.")
        stored = [label for shard in shards for label in labels_in(shard.index)]
        if rows is not None:
            stored = [stored[row] for row in rows.tolist()]
        if len(set(names.values())) < len(names):  # Two classes must not become one.
            names = {number: number for number in names}
        self.classes = tuple(names.values()) or None
        labels = self._named_labels(stored, names)
        self._rows = self._rows[[label is not None for label in labels]]
        self.labels = [label for label in labels if label is not None]

    def _named_labels(
        self, stored: Sequence[Label | None], names: Mapping[str, str]
    ) -> list[Label | None]:
        """Names each image's classes. It reports a missing or unknown label, and gives None."""
        present = {label for label in stored if label is not None}
        # Hugging Face and TFDS mark a withheld label with -1, but -1 and 1 are two classes.
        if names or present != {_UNLABELLED, "1"}:
            present.discard(_UNLABELLED)
        if not present:
            raise NoLabelsError(f"{self._shards[0].path}: none of its images has a label.")
        known = {name: name for name in names.values()} | dict(names)
        named: dict[Label | None, Label | None] = {x: _named(x, known) for x in present}
        unlabelled, unknown = [], []
        for index, label in enumerate(stored):
            if label not in named:
                unlabelled.append(self.place(index))
            elif named[label] is None:
                fault = f"the label {label} is not among the {len(names):,} named classes"
                unknown.append(f"{self.place(index)}: {fault}.")
        findings.leave_out(unlabelled, "has no label")
        findings.refuse("bad_label", unknown, among=len(stored) - len(unlabelled))
        return [named.get(label) for label in stored]

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, index: int) -> Record:
        shard, row = self._locate(index)
        return {"image": shard.image(row), "label": self.labels[index]}

    def key(self, index: int) -> str:
        shard, row = self._locate(index)
        return f"{shard.path.name}:{name_in(shard.index, row) or row}"

    def published_name(self, index: int) -> str:
        shard, row = self._locate(index)
        return name_in(shard.index, row) or str(self._rows[index])

    def place(self, index: int) -> str:
        shard, row = self._locate(index)
        name = name_in(shard.index, row)
        return f"{shard.path}, image {row}" + (f" ({name})" if name else "")

    def digests(self) -> np.ndarray:
        return np.concatenate([shard.index["digests"] for shard in self._shards])[self._rows]

    def _locate(self, index: int) -> tuple[Shard, int]:
        row = int(self._rows[index])
        number = int(np.searchsorted(self._ends, row, "right"))
        shard = self._shards[number]
        return shard, row - int(self._ends[number]) + len(shard)


def _named(label: Label, known: Mapping[str, str]) -> Label | None:
    """Replaces class numbers by their names, or returns None if one has no name."""
    if not known:
        return label
    if isinstance(label, str):
        return known.get(label)
    return tuple(known[x] for x in label) if all(x in known for x in label) else None
