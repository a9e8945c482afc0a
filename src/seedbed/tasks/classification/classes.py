"""From the labels of a training split to class ids."""

import collections
import logging
import re
from collections.abc import Sequence

from seedbed.data import Source
from seedbed.errors import DataError, did_you_mean, some_of

logger = logging.getLogger(__name__)


def labels_of(source: Source) -> Sequence[str]:
    if source.labels is None:
        raise DataError(f"{type(source).__name__} has no `labels`, which a classifier needs.")
    return source.labels


def find_classes(train: Source, outputs: int | None) -> tuple[str, ...]:
    """The names in the order of their ids: by value if all are integers, else by code point."""
    names = sorted(set(labels_of(train)))
    if all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in names):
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
    spellings = collections.Counter(name.casefold() for name in names)
    if twins := [name for name in names if spellings[name.casefold()] > 1]:
        logger.warning(
            "Labels that differ in letter case are separate classes: %s.", some_of(twins)
        )
    return tuple(names)


def refuse_unknown_labels(
    source: Source, classes: Sequence[str], complaint: str = "is not a class of the run"
) -> None:
    labels = labels_of(source)
    unknown = sorted(set(labels) - set(classes))
    lines = [
        f"{source.place(labels.index(name))}: the label {name!r} {complaint}. "
        f"{did_you_mean(name, classes)}"
        for name in unknown[:5]
    ]
    if lines:
        raise DataError(
            "\n".join(lines) + f"\n{len(unknown)} labels are unknown. Correct or remove their "
            "records; classes come from the training split, or from task.classes."
        )


def balanced_weights(train: Source, classes: Sequence[str]) -> dict[str, float]:
    """Each class weighs the same in all, and the mean over examples is 1."""
    counts = collections.Counter(labels_of(train))
    return {name: len(train) / len(counts) / counts[name] for name in classes if counts[name]}
