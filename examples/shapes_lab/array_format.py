"""A data format: a NumPy `.npz` file with the arrays `images` and `labels`.

The `seedbed.formats` entry point in pyproject.toml lets `--data` and `seedbed data` find it.
"""

import zipfile
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from seedbed.config import setting
from seedbed.data import LocalPath, Record, Source, SourceConfig
from seedbed.errors import DataError


class ImageArrays(SourceConfig):
    """Labelled images in one `.npz` file."""

    data_kind: ClassVar[str] = "images"
    default_recipe: ClassVar[str] = "quick_resnet"

    path: LocalPath = setting("The .npz file.")

    @classmethod
    def recognise(cls, path: Path) -> dict[str, Self]:
        # Seedbed asks about every `--data`, so accept only what is certain to be this format.
        if path.suffix != ".npz" or not zipfile.is_zipfile(path):
            return {}
        with zipfile.ZipFile(path) as archive:
            has_arrays = {"images.npy", "labels.npy"} <= set(archive.namelist())
        return {"": cls(path=str(path))} if has_arrays else {}

    def open(self) -> Source:
        try:
            with np.load(self.path) as arrays:
                images, labels = arrays["images"], arrays["labels"]
        except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
            raise DataError(f"{self.path}: cannot be read: {error}") from error
        is_rgb = images.dtype == np.uint8 and images.shape[3:] == (3,)
        if not is_rgb or labels.shape != images.shape[:1]:
            raise DataError(
                f"{self.path}: expected uint8 images of shape (count, height, width, 3), and one "
                "label per image."
            )
        return _Images(images, [str(label) for label in labels])


class _Images(Source):
    labels: list[str]

    def __init__(self, images: np.ndarray, labels: list[str]) -> None:
        self._images = images
        self.labels = labels

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, index: int) -> Record:
        return {"image": self._images[index], "label": self.labels[index]}
