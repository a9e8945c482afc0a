"""Reads the labels that several people gave to each image, and matches them to a split."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from seedbed.config.text import read_text
from seedbed.data import delimited
from seedbed.data.images import is_image_name
from seedbed.data.objects.documents import parse_json
from seedbed.data.packed.npy import opened_array
from seedbed.data.source import Source
from seedbed.errors import DataError, LimitError, did_you_mean

MAX_MIB = 256

_FORMATS = (
    "Expected a .npy array with a row per image and a column per class, as in CIFAR-10H; real.json "
    "or raters.npz of ImageNet ReaL; or a CSV file with the columns file and label, and a row per "
    "vote."
)
_FILE_COLUMNS = ("imagefilename", "file", "filename", "image", "path")
_LABEL_COLUMNS = ("chosenlabel", "label", "class")
_CIFAR_INDEX = "cifar10testtestidx"
_IMAGENET_PREFIX = "ilsvrc2012_val_"
_YES = 2
"""ReaL's raters answered no, maybe or yes."""


class SoftLabels(NamedTuple):
    """The votes in a file. An image without any is not scored."""

    path: Path
    votes: sparse.csr_array
    """A row for each image, and a column for each class id."""
    rows_by_name: dict[str, int]
    is_numbered: bool
    """Whether a row belongs to the image with that number in the published order."""

    def shares_for(self, source: Source) -> sparse.csr_array:
        """Returns a row for each of the source's records, which sums to 1 or is empty."""
        records_by_row: dict[int, int] = {}
        for index in range(len(source)):
            row = self._row_of(source.file(index) or source.published_name(index))
            if row is not None and records_by_row.setdefault(row, index) != index:
                raise DataError(
                    f"{self.path}: {source.place(records_by_row[row])} and {source.place(index)} "
                    "have one name or number, so their labels cannot be told apart. Give --data "
                    "with the published names or order, or a CSV file with each image's path."
                )
        rows, records = np.array(list(records_by_row.items()), np.int64).reshape(-1, 2).T
        totals = self.votes.sum(1)[rows]
        if not totals.any():
            raise DataError(
                f"{self.path}: has labels for none of the split's images, such as "
                f"{source.place(0)}. Choose its split with --split or --data."
            )
        weights = np.divide(1, totals, np.zeros(len(rows)), where=totals > 0)
        shape = len(source), self.votes.shape[0]
        return sparse.csr_array((weights, (records, rows)), shape) @ self.votes

    def _row_of(self, name: str) -> int | None:
        parts = _normalised(name).split("/")
        for start in range(len(parts)):
            if (row := self.rows_by_name.get("/".join(parts[start:]))) is not None:
                return row
        number = re.search(r"[0-9]{1,9}$", parts[-1]) if self.is_numbered else None
        if number is None:
            return None
        row = int(number[0])
        if parts[-1].startswith(_IMAGENET_PREFIX):  # ImageNet counts from 1.
            row -= 1
        return row if 0 <= row < self.votes.shape[0] else None


def read_soft_labels(path: Path, classes: Sequence[str]) -> SoftLabels:
    """Reads a file whose classes are the names in `classes`, or their positions."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise DataError(f"{path}: no such file. {_FORMATS}")
    if suffix in delimited.SUFFIXES:
        return _in_csv(path, classes)
    readers = {".npy": _in_matrix, ".json": _in_lists, ".npz": _in_ratings}
    if suffix not in readers:
        raise DataError(f"{path}: is not a file of soft labels. {_FORMATS}")
    return SoftLabels(path, readers[suffix](path, len(classes)), {}, is_numbered=True)


def _in_matrix(path: Path, classes: int) -> sparse.csr_array:
    votes = _array(path, None)
    if votes.dtype.kind not in "biuf" or votes.ndim != 2 or votes.shape[1] != classes:
        raise DataError(
            f"{path}: holds {votes.dtype} of shape {votes.shape}, but the model needs counts or "
            f"shares of shape (images, {classes}). Give the labels of its classes."
        )
    is_valid = (np.isfinite(votes) & (votes >= 0)).all(1)
    if not is_valid.all():
        raise DataError(
            f"{path}: row {is_valid.argmin()} has a value that is negative or not finite. Save "
            "counts or shares."
        )
    return sparse.csr_array(votes.astype(np.float64))


def _in_lists(path: Path, classes: int) -> sparse.csr_array:
    """Reads real.json, which lists the ids of all the classes that fit each image."""
    lists = parse_json(read_text(path, MAX_MIB), path)
    if not isinstance(lists, list):
        raise DataError(f"{path}: is not a list with an item per image. {_FORMATS}")
    for row, ids in enumerate(lists):
        if not isinstance(ids, list) or not all(type(x) is int and 0 <= x < classes for x in ids):
            raise DataError(
                f"{path}: item {row} is not a list of class ids from 0 to {classes - 1}. Give the "
                "labels of this model's classes."
            )
    return _counted([(row, x) for row, ids in enumerate(lists) for x in ids], len(lists), classes)


def _in_ratings(path: Path, classes: int) -> sparse.csr_array:
    """Reads raters.npz. An image that nobody said yes to keeps a lone label of real.json."""
    listed = _in_lists(path.with_name("real.json"), classes)
    answers, questions = _array(path, "tensor"), _array(path, "info")
    try:
        counts = answers.sum(0)
        yes = counts[:, _YES] / np.maximum(counts.sum(1), 1)
        rows = [int(Path(name).stem.rpartition("_")[2]) - 1 for name in questions[:, 0]]
        rated = sparse.csr_array((yes, (rows, questions[:, 1].astype(int))), listed.shape)
    except (IndexError, OverflowError, TypeError, ValueError):
        raise DataError(f"{path}: is not the raters.npz of the real.json beside it.") from None
    is_kept = (listed.sum(1) == 1) & (rated.sum(1) == 0)
    return sparse.csr_array(rated + listed * is_kept[:, None])


def _in_csv(path: Path, classes: Sequence[str]) -> SoftLabels:
    def understand(_: int, cells: list[str]) -> tuple[int, int, int | None] | None:
        keys = [delimited.column_key(cell) for cell in cells]
        file, label, number = (
            next((keys.index(name) for name in names if name in keys), None)
            for names in (_FILE_COLUMNS, _LABEL_COLUMNS, [_CIFAR_INDEX])
        )
        return None if file is None or label is None else (file, label, number)

    if (table := delimited.read_table(path, understand)) is None:
        raise DataError(f"{path}: has no columns file and label. {_FORMATS}")
    (file, label, number), lines = table
    width = max(file, label, number or 0) + 1
    ids = {str(n): n for n in range(len(classes))} | {name: n for n, name in enumerate(classes)}
    rows_by_name: dict[str, int] = {}
    votes = []
    next(lines)  # The header.
    for line, cells in lines:
        if len(cells) < width or not (cells[file] and cells[label]):
            raise DataError(f"{path}:{line}: lacks a file or a label. Complete or remove the row.")
        if (chosen := unicodedata.normalize("NFC", cells[label])) not in ids:
            hint = did_you_mean(chosen, classes)
            raise DataError(f"{path}:{line}: {chosen!r} is not a class of the run. {hint}")
        row = len(rows_by_name)
        if number is not None:
            if not re.fullmatch("[0-9]{1,4}", cells[number]):
                continue  # CIFAR-10H marks its attention checks with -99999.
            row = int(cells[number])
        votes.append((rows_by_name.setdefault(_normalised(cells[file]), row), ids[chosen]))
    images = max(rows_by_name.values(), default=0) + 1
    return SoftLabels(path, _counted(votes, images, len(classes)), rows_by_name, number is not None)


def _counted(votes: Sequence[tuple[int, int]], images: int, classes: int) -> sparse.csr_array:
    rows, columns = np.array(votes, np.int64).reshape(-1, 2).T
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), (images, classes))


def _array(path: Path, key: str | None) -> np.ndarray:
    with opened_array(path, key) as stored:
        # ReaL's 85 raters take 360 MiB.
        if stored.total_bytes > 2 * MAX_MIB * 2**20:
            raise LimitError(f"{path}: its array passes the limit of {2 * MAX_MIB} MiB.")
        return stored.values()


def _normalised(name: str) -> str:
    """Returns an image's path in one spelling, and without its ending."""
    path = unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./").casefold()
    return path.rpartition(".")[0] if is_image_name(path) else path
