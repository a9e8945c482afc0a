"""Finds a classifier's classes in the training split, and checks the labels of any split."""

import collections
import re
from collections.abc import Sequence

from seedbed.data import Source
from seedbed.data.labels import MISSING_WORDS
from seedbed.data.source import Label
from seedbed.errors import DataError, did_you_mean, some_of
from seedbed.plurals import counted
from seedbed.task.labels import names_in


def labels_of(source: Source) -> Sequence[Label]:
    """Returns the label of each record, or raises DataError if the source has none."""
    if source.labels is None:
        raise DataError(f"{type(source).__name__} has no `labels`, which a classifier needs.")
    return source.labels


def names_used(source: Source) -> set[str]:
    """Returns every class name that occurs in the source's labels."""
    return {name for label in set(labels_of(source)) for name in names_in(label)}


def refuse_several_labels(source: Source) -> None:
    """Raises DataError if any record has a list of labels."""
    for index, label in enumerate(labels_of(source)):
        if label and not isinstance(label, str):  # An empty list is no label.
            raise DataError(
                f"{source.place(index)}: has a list of labels. Set task.multi_label=true and "
                "task.loss=sigmoid_cross_entropy."
            )


def find_classes(train: Source, outputs: int | None) -> tuple[str, ...]:
    """Returns the class names in the order of their ids, for a head with `outputs` outputs.

    The source's own order is used if it has one. Otherwise, integers are sorted by value and other
    names by code point.
    """
    names = list(train.classes or sorted(names_used(train)))
    if not names:
        raise DataError(f"{train.place(0)}: no record of its split has a label. Label some.")
    if train.classes:
        if outputs is not None and len(names) > outputs:
            refuse_unknown_labels(train, names[:outputs], f"is past the {outputs} outputs")
        numbers = range(train.label_offset, train.label_offset + max(outputs or 0, len(names)))
        if names == [str(number) for number in numbers[: len(names)]]:
            names = [str(number) for number in numbers]  # The last ones have no record here.
    elif all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in names):
        names.sort(key=int)
        if outputs is not None and len(names) > outputs:
            in_range = [name for name in names if 0 <= int(name) < outputs]
            refuse_unknown_labels(train, in_range, f"is outside 0 to {outputs - 1}")
    if len(names) < 2:
        raise DataError(
            f"The training split has the one class {names[0]!r} ({train.place(0)}), and a "
            "classifier needs two. Give the folder that holds one folder for each class."
        )
    if outputs is not None and len(names) > outputs:
        raise DataError(
            f"The training split has {len(names)} classes ({some_of(names)}), but "
            f"task.num_classes is {outputs}. Raise it, or unset it with null."
        )
    if not train.classes:
        _refuse_case_variants(train, names)
        _refuse_missing_values(train, names)
    return tuple(names)


def _refuse_missing_values(train: Source, names: Sequence[str]) -> None:
    """Refuses a class such as `#N/A`, which a spreadsheet wrote in place of a label."""
    if word := next((name for name in names if name in MISSING_WORDS), None):
        raise DataError(
            f"{_place_of(train, word)}: has no label, only {word}. Label or remove such examples, "
            "or list it in task.classes if it is a class."
        )


def _refuse_case_variants(train: Source, names: Sequence[str]) -> None:
    """Refuses classes such as `Cat` and `cat`, which are almost always one class typed twice.

    Single letters are exempt, because handwriting data has both cases.
    """
    spellings = collections.defaultdict(list)
    for name in names:
        spellings[name.casefold()].append(name)
    clashes = [group for group in spellings.values() if len(group) > 1 and len(group[0]) > 1]
    if clashes:
        first, second = clashes[0][:2]
        raise DataError(
            f"{_place_of(train, first)}: the label {first!r} differs only in letter case "
            f"from {second!r} ({_place_of(train, second)}). Use one spelling, or list both in "
            "task.classes if they are two classes."
        )


def _place_of(source: Source, name: str) -> str:
    """Returns the location of the first record that has this class."""
    labels = enumerate(labels_of(source))
    return source.place(next(index for index, label in labels if name in names_in(label)))


def refuse_unknown_labels(
    source: Source, classes: Sequence[str], complaint: str = "is not a class of the run"
) -> None:
    """Raises DataError if any label is not among `classes`, and says where the first few are."""
    unknown = sorted(names_used(source) - set(classes))
    lines = [
        f"{_place_of(source, name)}: the label {name!r} {complaint}. {did_you_mean(name, classes)}"
        for name in unknown[:5]
    ]
    if lines:
        count = counted(len(unknown), "unknown label")
        raise DataError(
            "\n".join(lines) + f"\nThe split has {count}. Correct or remove those records. "
            "Classes come from the training split, or from task.classes."
        )


def balanced_weights(train: Source, classes: Sequence[str]) -> dict[str, float]:
    """Returns weights that give every class the same total, and average 1 over the examples."""
    counts = collections.Counter(name for label in labels_of(train) for name in names_in(label))
    return {name: len(train) / len(counts) / counts[name] for name in classes if counts[name]}
