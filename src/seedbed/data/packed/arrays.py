"""Reads images and labels from NumPy arrays, as CIFAR-10-C, MedMNIST and Keras publish them."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from seedbed.config import setting
from seedbed.data.images import MAX_PIXELS
from seedbed.data.in_memory import as_image
from seedbed.data.labels import label_of, read_class_names
from seedbed.data.packed.index import IndexBuilder, label_columns
from seedbed.data.packed.npy import StoredArray, opened_array
from seedbed.data.packed.shards import CompressedShard, PackedImages
from seedbed.data.paths import LocalPath, PathOrUrl
from seedbed.data.records.cached import Columns
from seedbed.data.records.indexing import index_shards
from seedbed.data.records.shards import shards_matching
from seedbed.data.source import Label, Source, SourceConfig
from seedbed.errors import DataError
from seedbed.plurals import counted
from seedbed.storage import Location

MAX_IMAGES = 50_000_000
MAX_LABELS_MIB = 1024

_CHANNELS = (1, 3, 4)
_PICKLED = "holds pickled objects, which could run code and are never loaded. Save it as"


class NumpyImages(SourceConfig):
    """An array of images and an array of their labels, in .npy or .npz files."""

    images: PathOrUrl = setting(
        "The file of the images, whose shape is (count, height, width), with or without 1, 3 or 4 "
        "channels as its last or its second axis."
    )
    labels: PathOrUrl | None = setting(
        "The file of the labels: one number or name per image, or one column of 0 and 1 per "
        "class. If unset, it is the .npz file of the images.",
        default=None,
    )
    images_key: str | None = setting("The images' name in a .npz file.", default=None)
    labels_key: str | None = setting("The labels' name in a .npz file.", default=None)
    names: LocalPath | None = setting(
        "A file that names the numbered classes, one per line: counting from 0, or as "
        "`NUMBER NAME`.",
        default=None,
    )

    def open(self) -> Source:
        path = _one_file(self.images)
        scan = functools.partial(_scan, self.images_key)
        (index,) = index_shards([path], ("array", str(self.images_key)), scan)
        labels, columns = self._labels()
        if len(labels) != len(index["offsets"]):
            raise DataError(
                f"{self.labels or self.images}: has {counted(len(labels), 'label')}, but "
                f"{path.name} has {counted(len(index['offsets']), 'image')}. "
                "Give the labels of these images."
            )
        names = {str(number): str(number) for number in range(columns)}
        if self.names:
            names = read_class_names(Path(self.names))
        return PackedImages([_Shard(path, index | label_columns(labels), self.images_key)], names)

    def is_multi_label(self) -> bool:
        return any(isinstance(label, tuple) for label in self._labels()[0])

    def _labels(self) -> tuple[list[Label | None], int]:
        """Returns each image's label, and the number of classes if each has a column."""
        path = _one_file(self.labels or self.images)
        with opened_array(path, self.labels_key) as stored:
            size = stored.total_bytes
            if stored.dtype.hasobject:
                raise DataError(f"{path}: {_PICKLED} labels.astype(str).")
            if len(stored.shape) not in (1, 2) or stored.dtype.kind not in "biufSU" or not size:
                raise DataError(
                    f"{path}: holds {stored.dtype} of shape {stored.shape}, but labels are one "
                    "number or name per image, or one column of 0 and 1 per class."
                )
            if size > MAX_LABELS_MIB * 2**20:
                raise DataError(f"{path}: its labels pass the limit of {MAX_LABELS_MIB} MiB.")
            values = stored.values()
        has_columns = values.ndim == 2 and values.shape[1] > 1
        return labels_in_array(path, values), values.shape[1] if has_columns else 0


def labels_in_array(place: str | Location, values: np.ndarray) -> list[Label | None]:
    """Returns the labels in an array of numbers or names, or of 0 and 1 for each class."""
    if values.ndim == 2 and values.shape[1] > 1:
        return _flagged(place, values)
    try:
        return [label_of(value) for value in values.ravel().tolist()]
    except ValueError as error:
        raise DataError(f"{place}: {error}. A classifier needs whole numbers or names.") from None


def is_image_shape(shape: tuple[int, ...]) -> bool:
    """Returns whether an array of this shape can be a stack of images."""
    has_channels = len(shape) == 4 and (shape[3] in _CHANNELS or shape[1] in _CHANNELS)
    return (len(shape) == 3 or has_channels) and min(shape[1:]) > 0


class _Shard(CompressedShard):
    def __init__(self, path: Location, index: Columns, key: str | None) -> None:
        super().__init__(path, index)
        self._key = key

    def _part_with(self, row: int) -> Iterator[tuple[int, bytes]]:
        with opened_array(self.path, self._key) as stored:
            for each in range(len(self)):
                yield each, stored.read(stored.row_bytes)

    def _decoded(self, content: bytes) -> np.ndarray:
        pixels = np.frombuffer(content, str(self.index["dtype"])).reshape(self.index["shape"])
        if pixels.ndim == 3 and pixels.shape[-1] not in _CHANNELS:
            pixels = pixels.transpose(1, 2, 0)
        if pixels.dtype != np.uint8:
            pixels = np.rint(pixels.astype(np.float32) * self.index["scale"]).astype(np.uint8)
        return as_image(pixels)


def _one_file(location: str) -> Location:
    first, *others = shards_matching([location], "a .npy or .npz file")
    if others:
        raise DataError(f"{location}: matches several files. Name one.")
    return first


def _scan(key: str | None, path: Location) -> Columns:
    index = IndexBuilder(path.name)
    low, high = 0.0, 0.0
    with opened_array(path, key) as stored:
        _check_images(path, stored)
        for row in range(stored.shape[0]):
            content = stored.read(stored.row_bytes)
            index.add((stored.offset or 0) + row * stored.row_bytes, content)
            if stored.dtype != np.uint8:
                values = np.frombuffer(content, stored.dtype)
                low, high = np.minimum(low, values.min()), np.maximum(high, values.max())
    if not 0 <= low <= high <= 255:
        raise DataError(
            f"{path}: its values run from {low:g} to {high:g}, but pixels run from 0 to 1 or from "
            "0 to 255. Save the images as uint8, without normalising them."
        )
    if 1 < high < 2:  # Read as 0 to 255, every image would be black.
        raise DataError(
            f"{path}: its values run up to {high:.8g}. Clip them if they are meant to run from 0 "
            "to 1, and otherwise save the images as uint8."
        )
    return index.columns() | {
        "is_compressed": np.array(stored.offset is None),
        "dtype": np.array(stored.dtype.str),
        "shape": np.array(stored.shape[1:]),
        "scale": np.array(255 if stored.dtype.kind in "bf" and high <= 1 else 1, np.float32),
    }


def _check_images(path: Location, stored: StoredArray) -> None:
    if stored.dtype.hasobject:
        raise DataError(f"{path}: {_PICKLED} one array of uint8.")
    if not is_image_shape(stored.shape) or stored.dtype.kind not in "biuf":
        raise DataError(
            f"{path}: holds {stored.dtype} of shape {stored.shape}, but images are numbers of "
            "shape (count, height, width), with or without 1, 3 or 4 channels. Reshape it."
        )
    if stored.is_fortran:
        raise DataError(f"{path}: is in Fortran order. Save np.ascontiguousarray(images).")
    if stored.shape[0] > MAX_IMAGES or math.prod(stored.shape[1:]) > 3 * MAX_PIXELS:
        raise DataError(
            f"{path}: its shape {stored.shape} passes the limit of {MAX_IMAGES:,} images of "
            f"{MAX_PIXELS:,} pixels."
        )


def _flagged(path: str | Location, flags: np.ndarray) -> list[Label | None]:
    """Returns the labels of an array with one column per class."""
    if flags.dtype.kind not in "biuf" or not np.isin(flags, (0, 1)).all():
        raise DataError(
            f"{path}: has {flags.shape[1]} labels per image, which must then be 0 or 1 for each "
            "class. Give one class per image, such as labels.argmax(1)."
        )
    classes = [tuple(map(str, np.flatnonzero(row))) for row in flags]
    is_one_hot = all(len(each) == 1 for each in classes)
    return [each[0] if is_one_hot else each for each in classes]
