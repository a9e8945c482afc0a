"""The index of one file of packed images: where each lies, with its hash, name and label."""

import array
import json
from collections.abc import Sequence

import numpy as np

from seedbed.data.digests import digest_of
from seedbed.data.records.cached import Columns
from seedbed.data.source import Label


class IndexBuilder:
    """Collects an index in flat arrays, at 36 bytes per image and the length of its name."""

    def __init__(self, file_name: str) -> None:
        self._file_name = file_name
        self._offsets = array.array("q")
        self._sizes = array.array("q")
        self._digests = array.array("Q")
        self._label_ids = array.array("i")
        self._name_ends = array.array("q")
        self._names = bytearray()
        self._labels: dict[Label | None, int] = {}

    def __len__(self) -> int:
        return len(self._offsets)

    def add(self, offset: int, content: bytes, name: str = "") -> int:
        """Adds an image without a label, and returns its row."""
        row = len(self)
        self._offsets.append(offset)
        self._sizes.append(len(content))
        # Images without content must not count as copies of each other.
        self._digests.append(digest_of(content or ascii((self._file_name, row)).encode()))
        self._label_ids.append(self._labels.setdefault(None, len(self._labels)))
        self._names += name.encode(errors="replace")
        self._name_ends.append(len(self._names))
        return row

    def set_label(self, row: int, label: Label | None) -> None:
        """Gives an image its label."""
        self._label_ids[row] = self._labels.setdefault(label, len(self._labels))

    def columns(self) -> Columns:
        """Returns the index, in the form that the cache stores."""
        return {
            "offsets": np.array(self._offsets, np.int64),
            "sizes": np.array(self._sizes, np.int64),
            "digests": np.array(self._digests, np.uint64),
            "label_ids": np.array(self._label_ids, np.int32),
            "labels": np.frombuffer(json.dumps(list(self._labels)).encode(), np.uint8),
            "name_ends": np.array(self._name_ends, np.int64),
            "names": np.frombuffer(bytes(self._names), np.uint8),
        }


def labels_in(index: Columns) -> list[Label | None]:
    """Returns the label of each image of an index."""
    distinct = [tuple(x) if isinstance(x, list) else x for x in json.loads(bytes(index["labels"]))]
    return [distinct[number] for number in index["label_ids"].tolist()]


def name_in(index: Columns, row: int) -> str:
    """Returns the name that its file gives an image, which may be empty."""
    start = index["name_ends"][row - 1] if row else 0
    return bytes(index["names"][start : index["name_ends"][row]]).decode()


def label_columns(labels: Sequence[Label | None]) -> Columns:
    """Returns the part of an index that holds these labels."""
    distinct: dict[Label | None, int] = {}
    ids = [distinct.setdefault(label, len(distinct)) for label in labels]
    text = json.dumps(list(distinct)).encode()
    return {"label_ids": np.array(ids, np.int32), "labels": np.frombuffer(text, np.uint8)}
