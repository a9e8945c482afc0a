"""The source behind every format that stores one image per file."""

import os
import unicodedata
from collections.abc import Sequence

import numpy as np

from seedbed.data.groups import groups_by_folder
from seedbed.data.images import read_image
from seedbed.data.source import Record, Source


class ImageFiles(Source):
    """A list of image files, with optional labels. Relative paths start at `root`."""

    def __init__(self, root: str, files: Sequence[str], labels: Sequence[str] | None) -> None:
        self._prefix = os.path.join(root, "")
        self._files = files
        if labels is not None:
            # macOS spells accents in file names differently from other systems.
            spelling = {label: unicodedata.normalize("NFC", label) for label in set(labels)}
            self.labels = [spelling[label] for label in labels]

    def __len__(self) -> int:
        return len(self._files)

    def read(self, index: int) -> Record:
        record: Record = {"image": read_image(self.file(index))}
        if self.labels:
            record["label"] = self.labels[index]
        return record

    def key(self, index: int) -> str:
        return self._files[index]

    def place(self, index: int) -> str:
        return self.file(index)

    def file(self, index: int) -> str:
        # Every start asks this for every file, and `os.path.join` takes twice as long.
        name = self._files[index]
        return name if os.path.isabs(name) else self._prefix + name

    def groups(self, by: str | None) -> np.ndarray | None:
        if by is not None or self.labels is None:
            return super().groups(by)
        return groups_by_folder(self._files, self.labels)
