"""Takes the arrays, frames and data sets that a program gives as `data`, and snapshots them."""

import csv
import io
import json
import os
import tarfile
from collections.abc import Mapping, Sequence
from typing import IO, Any, TypeAlias

import numpy as np
from PIL import Image
from upath import UPath

from seedbed.data import snapshots
from seedbed.data.in_memory import as_image, is_hub_dataset
from seedbed.data.packed.arrays import is_image_shape, labels_in_array
from seedbed.data.snapshots import Part
from seedbed.data.split_names import split_named, splits_among
from seedbed.errors import DataError, InputError, require_extra
from seedbed.plurals import counted

Data: TypeAlias = Any
"""A path, or one of the values that `_CHOICES` lists."""

_CHOICES = """Give one of:
  a path, as a str or a Path
  (images, labels), where the images are an array, or a list of arrays, Pillow's images or paths
  a table: a pandas or Polars frame, an Arrow table, a dict of columns, or (features, labels)
  a list of texts, or an array of token ids
  a Hugging Face Dataset or DatasetDict
  a dict of these by split, such as {"train": (x, y), "test": (x_test, y_test)}"""


def data_path(data: Data) -> str | None:
    """Returns a path that stands for `data`. What is in memory is copied into the cache for it."""
    if data is None:
        return None
    if _is_path(data):
        return _as_text(data)
    if not _is_by_split(data):
        return snapshots.store_splits({"": _part(data, "data")})
    standard = splits_among(list(data))
    parts = {}
    for name, value in data.items():
        split = standard.get(name, name)
        if split in parts:
            raise InputError(f"data: has two {split} splits. Leave one out.")
        parts[split] = _part(value, f"data[{name!r}]")
    return snapshots.store_splits(parts)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | UPath)


def _as_text(path: Any) -> str:
    return str(path) if isinstance(path, UPath) else os.fsdecode(path)


def _is_by_split(value: Any) -> bool:
    """Tells a dict of splits from a dict of columns."""
    if not (isinstance(value, Mapping) and value and all(isinstance(x, str) for x in value)):
        return False
    has_a_data_set = any(_is_frame(x) or _is_pair(x) for x in value.values())
    return has_a_data_set or all(map(split_named, value))


def _is_pair(value: Any) -> bool:
    if not (isinstance(value, tuple | list) and len(value) == 2):
        return False
    return all(hasattr(x, "__len__") and not isinstance(x, str | bytes | Mapping) for x in value)


def _is_frame(value: Any) -> bool:
    return is_hub_dataset(value) or (hasattr(value, "columns") and hasattr(value, "shape"))


def _part(value: Any, name: str) -> Part:
    """Stores one split. `name` is how the program would spell it, for messages."""
    if _is_path(value):
        text = _as_text(value)
        return Part(text if "://" in text else os.path.abspath(os.path.expanduser(text)), None)
    if _is_pair(value):
        return _labelled(value[0], value[1], name)
    if hasattr(value, "__len__") and getattr(value, "shape", None) != () and not len(value):
        raise DataError(f"{name}: is empty.")
    if _is_frame(value) or isinstance(value, Mapping) or _all(value, Mapping):
        return _table(value, None, name)
    if _all(value, str):
        return _texts(value, name)
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind in "iu" and array.ndim in (1, 2):
            path = snapshots.store(".npy", lambda file: np.save(file, array))
            return Part(path, "an array of token ids")
        problem = f"is an array of {array.dtype} of shape {array.shape}, without labels"
    elif type(value).__name__ == "IterableDataset":
        problem = "is a stream, which cannot be read in any order, as training must"
    else:
        problem = f"cannot be a {type(value).__name__}"
    raise InputError(f"{name}: {problem}. {_CHOICES}")


def _all(values: Any, kind: Any) -> bool:
    """Returns whether this is a list or a column, and holds only values of one kind."""
    is_column = isinstance(values, Sequence) or len(getattr(values, "shape", ())) == 1
    return is_column and all(isinstance(each, kind) for each in values)


def _labelled(inputs: Any, labels: Any, name: str) -> Part:
    shape = getattr(inputs, "shape", None)
    if shape == () or getattr(labels, "shape", None) == () or _has_ragged_arrays(labels):
        raise InputError(f"{name}: is no pair of inputs and their labels. {_CHOICES}")
    count = shape[0] if shape else len(inputs)
    if count != len(labels) or not count:
        raise DataError(
            f"{name}: has {counted(count, 'input')} and {counted(len(labels), 'label')}. Give one "
            "label per input."
        )
    if _is_frame(inputs) or len(shape or ()) == 2:
        return _table(inputs, labels, name)
    column = _label_array(labels, name)
    classes = labels_in_array(name, column)
    if _all(inputs, str | os.PathLike):
        path = _file_list(list(map(os.fspath, inputs)), classes, name)
        return Part(path, "a list of labelled files")
    if _all(inputs, np.ndarray) and len({(x.shape, x.dtype) for x in inputs}) == 1:
        inputs = np.stack(list(inputs))
    if len(getattr(inputs, "shape", ())) < 2:
        path = snapshots.store(".tar", lambda file: _write_shard(file, inputs, classes, name))
    else:
        path = _image_array(np.ascontiguousarray(inputs), _unpickled(column, classes), name)
    return Part(path, "a set of labelled images")


def _has_ragged_arrays(labels: Any) -> bool:
    """Returns whether the labels are another pair, as in what Keras's `load_data` gives."""
    return _all(labels, np.ndarray) and len({each.shape for each in labels}) > 1


def _label_array(labels: Any, name: str) -> np.ndarray:
    """Returns an array with one label per image, or with a column per class."""
    try:
        column = np.asarray(labels)
    except ValueError:  # The rows have different lengths.
        column = None
    if column is None or (column.dtype == object and _all(column, list | tuple | set)):
        raise DataError(
            f"{name}: has lists of labels. For several classes per image, give a column of 0 and 1 "
            "for each class, as scikit-learn's MultiLabelBinarizer makes them."
        )
    if column.ndim not in (1, 2):
        raise DataError(
            f"{name}: its labels have the shape {column.shape}. Give (images, labels) in that "
            "order, with one label per image, or a column of 0 and 1 per class."
        )
    if column.dtype == object and hasattr(labels, "isna"):  # pandas has its own missing value.
        return np.where(np.asarray(labels.isna()), np.array(None), column)
    return column


def _unpickled(column: np.ndarray, classes: Sequence[Any]) -> np.ndarray:
    """Returns the labels in a type that NumPy saves without a pickle."""
    return column if column.dtype.kind in "biuf" else np.array([each or "" for each in classes])


def _image_array(images: np.ndarray, labels: np.ndarray, name: str) -> str:
    if not is_image_shape(images.shape) or images.dtype.kind not in "biuf":
        raise DataError(
            f"{name}: its inputs are {images.dtype} of shape {images.shape}, but images are "
            "numbers of shape (count, height, width), with or without 1, 3 or 4 channels."
        )
    if images.dtype != np.uint8 and not 0 <= images.min() <= images.max() <= 255:
        raise DataError(
            f"{name}: its pixels run from {images.min():g} to {images.max():g}. Give them from 0 "
            "to 255, or as floats from 0 to 1; the model normalises them itself."
        )
    return snapshots.store(".npz", lambda file: np.savez(file, images=images, labels=labels))


def _write_shard(file: IO[bytes], images: Any, labels: Sequence[Any], name: str) -> None:
    """Writes images of any sizes as a WebDataset shard, without loss."""
    with tarfile.open(fileobj=file, mode="w") as shard:
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            try:
                pixels = as_image(image)
            except InputError as error:
                raise DataError(f"{name}: image {index} {error}") from None
            png = io.BytesIO()
            Image.fromarray(pixels).save(png, "png", compress_level=1)
            members = {"png": png.getvalue(), "json": json.dumps({"label": label}).encode()}
            for suffix, content in members.items():
                header = tarfile.TarInfo(f"{index}.{suffix}")
                header.size = len(content)
                shard.addfile(header, io.BytesIO(content))


def _file_list(paths: Sequence[str], labels: Sequence[Any], name: str) -> str:
    """Stores a list of the files, which themselves stay where they are."""
    text = io.StringIO()
    rows = csv.writer(text, quoting=csv.QUOTE_ALL)
    rows.writerow(("file", "label"))
    for index, (path, label) in enumerate(zip(paths, labels, strict=True)):
        if not os.path.exists(found := os.path.abspath(os.path.expanduser(path))):
            raise DataError(f"{name}: input {index} is no file: {path[:200]!r}.")
        rows.writerow((found, json.dumps(label) if isinstance(label, tuple) else label))
    return snapshots.store(".csv", lambda file: file.write(os.fsencode(text.getvalue())))


def _texts(texts: Any, name: str) -> Part:
    if all(map(os.path.exists, texts)):
        raise InputError(f"{name}: is a list of paths. Give their folder, or (paths, labels).")
    lines = (f"{json.dumps({'text': text})}\n".encode() for text in texts)
    return Part(snapshots.store(".jsonl", lambda file: file.writelines(lines)), "a list of texts")


def _table(values: Any, labels: Any, name: str) -> Part:
    require_extra("tables", f"{name}: reading a table", "pyarrow")
    from seedbed.data.tables.snapshot import store_table

    try:
        return store_table(values, labels, name)
    except TypeError as error:
        raise InputError(f"{name}: cannot be read as a table: {error}. {_CHOICES}") from None
