"""Tells what kind of label a column holds, and turns its cells into numbers."""

import collections
import itertools
import re
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from seedbed.data.delimited import column_key
from seedbed.data.tables import cells
from seedbed.data.tables.files import TableFile, leading_cells
from seedbed.data.tables.marks import Marks
from seedbed.data.tables.schema import MAX_CLASSES, LabelType, Target
from seedbed.data.tables.spelling import NUMBER, is_label, label_key, mostly_numbers
from seedbed.errors import DataError, did_you_mean, some_of

_CLASS_COLUMNS = r".*(class|category|type|kind|species|digit|id)"
_POSITIVE_WORDS = ("1", "y", "Y", "t", "T", "+", "pos", "positive")
_CHANGES_IF_SHUFFLED = 20
_HINT = "If the column holds more classes or a number, set task.columns.label_type."


def mostly_flags(counts: Mapping[str, int]) -> bool:
    """Returns whether nearly all cells are 0 or 1, or the like. The others are reported later."""
    total = sum(counts.values())
    others = sum(count for cell, count in counts.items() if not is_label(cell))
    return others <= min(total // 10 + 1, (total - 1) // 2)


def find_target(
    file: TableFile,
    column: int,
    name: str,
    whole_column: Iterable[pa.Array],
    stated: LabelType | None,
    positive: str | None,
) -> Target:
    """Returns what the label column `name` of the first training file holds.

    `whole_column` covers all the training files. It is read only to list several classes.
    """
    place = f"{file.path}: column {name}"
    counts = _leading_counts(file, column)
    classes = _by_class(counts)
    is_another_pair = len(classes) == 2 and not all(map(is_label, classes))  # Such as 1 and -1.
    if stated in (None, "binary") and mostly_flags(counts) and not is_another_pair:
        return _of_flags(place, positive)
    is_numeric = mostly_numbers(list(counts))
    if stated is None and is_numeric and len(classes) > 2 and not _are_class_ids(name, classes):
        stated = "number"
    if stated == "number":
        target = Target(type="number")
    else:
        if stated == "classes" or len(classes) != 2 or not _is_shuffled(file.samples[column]):
            classes = _all_classes(place, whole_column)
        target = _of_classes(place, classes, stated, positive)
    if positive is not None and target.type != "binary":
        raise DataError(
            f"{place}: does not hold two values, so task.positive cannot name one. Remove it."
        )
    return target


def labels_in(column: pa.Array, target: Target, marks: Marks) -> np.ndarray:
    """Returns each row's number or class id, and refuses a cell that is neither."""
    if target.type == "number":
        values = cells.numbers(column, marks, hint="Fix it, or set task.columns.label_type.")
        cells.refuse(column, np.isnan(values), "is not a label. Fill it in, or remove the row.")
        return values
    if not target.classes:
        return cells.labels(column, _HINT)
    ids = {label_key(name): number for number, name in enumerate(target.classes)}
    distinct = cells.as_text(column).dictionary_encode()
    found = [ids.get(label_key(cell), -1) for cell in distinct.dictionary.to_pylist()]
    values = np.array(found, np.int64)[distinct.indices.to_numpy()]
    problem = f"is not a label. The training rows have {some_of(target.classes, 8)}."
    cells.refuse(column, values < 0, f"{problem} {_HINT}" if target.type == "binary" else problem)
    return values


def _leading_counts(file: TableFile, column: int) -> collections.Counter[str]:
    """Counts the first cells, and many more of them if the file may be sorted by its label."""
    if _is_shuffled(file.samples[column]):
        return collections.Counter(file.samples[column])
    return _counted(leading_cells(file, column)) or collections.Counter(file.samples[column])


def _is_shuffled(sample: list[str]) -> bool:
    return sum(a != b for a, b in itertools.pairwise(sample)) >= _CHANGES_IF_SHUFFLED


def _counted(column: pa.Array) -> collections.Counter[str]:
    counts = cells.as_text(column).value_counts()
    pairs = zip(counts.field("values").to_pylist(), counts.field("counts").to_pylist(), strict=True)
    return collections.Counter(dict(pairs))


def _by_class(counts: Mapping[str, int]) -> dict[str, int]:
    """Adds up the spellings of each class, under the most common one."""
    names: dict[str, str] = {}
    totals = collections.Counter[str]()
    for cell in sorted(filter(None, counts), key=lambda cell: (-counts[cell], cell)):
        totals[names.setdefault(label_key(cell), cell)] += counts[cell]
    return totals


def _all_classes(place: str, whole_column: Iterable[pa.Array]) -> dict[str, int]:
    counts = collections.Counter[str]()
    for batch in whole_column:
        counts += _counted(batch)
        if len(counts) > MAX_CLASSES:
            raise DataError(
                f"{place}: has more than the limit of {MAX_CLASSES:,} classes. Choose another "
                "task.columns.label, or set task.columns.label_type=number."
            )
    return _by_class(counts)


def _are_class_ids(name: str, classes: Mapping[str, int]) -> bool:
    are_whole = all(re.fullmatch("-?[0-9]+", label_key(cell)) for cell in classes)
    return are_whole and re.fullmatch(_CLASS_COLUMNS, column_key(name)) is not None


def _of_flags(place: str, positive: str | None) -> Target:
    if positive is None or label_key(positive) == "1":
        return Target()
    return _of_classes(place, {"0": 0, "1": 0}, "binary", positive)


def _of_classes(
    place: str, counts: Mapping[str, int], stated: LabelType | None, positive: str | None
) -> Target:
    names = sorted(counts, key=_in_natural_order)
    if len(names) < 2 or (stated == "binary" and len(names) > 2):
        raise DataError(
            f"{place}: has {len(names)} different labels ({some_of(names, 8) or 'none'}), where "
            f"{'two' if stated == 'binary' else 'two or more'} are needed. Check "
            "task.columns.label and task.columns.label_type."
        )
    if stated == "classes" or len(names) > 2:
        return Target(type="classes", classes=tuple(names))
    if positive is None:
        positive = _usual_positive(names, counts)
    matches = [name for name in names if label_key(name) == label_key(positive)]
    if not matches:
        hint = did_you_mean(positive, names)
        raise DataError(f"{place}: has no label {positive}, which task.positive names. {hint}")
    return Target(classes=tuple(sorted(names, key=lambda name: name in matches)))


def _usual_positive(names: list[str], counts: Mapping[str, int]) -> str:
    """Returns the larger of two numbers, a word such as `positive`, or else the rarer value."""
    if mostly_numbers(names):
        return names[-1]
    evident = [name for name in names if label_key(name) in _POSITIVE_WORDS]
    return evident[0] if evident else min(reversed(names), key=counts.__getitem__)


def _in_natural_order(name: str) -> tuple[float, str]:
    return (float(name) if re.fullmatch(NUMBER, name) else np.inf, name)
