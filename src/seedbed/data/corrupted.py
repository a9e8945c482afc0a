"""Finds the corruptions and severities in a folder laid out like CIFAR-10-C or ImageNet-C."""

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seedbed.data.discovery import discover
from seedbed.data.formats import Formats
from seedbed.data.labels import names_file_in
from seedbed.data.listing import visible_entries
from seedbed.data.packed.arrays import NumpyImages
from seedbed.data.source import Source, Subset
from seedbed.errors import DataError

SEVERITIES = 5

_MAX_DEPTH = 3
_SEVERITY = f"[1-{SEVERITIES}]"
_LAYOUTS = (
    "Expected CORRUPTION.npy files beside labels.npy, as in CIFAR-10-C; folders "
    "CORRUPTION/SEVERITY/CLASS, as in ImageNet-C; or folders CORRUPTION_SEVERITY, as in TFDS. "
    f"Severities run from 1 to {SEVERITIES}."
)


class CorruptedSet(NamedTuple):
    """The images of one corruption at one severity. They are not read until they are opened."""

    corruption: str
    severity: int
    path: Path
    open: Callable[[], Source]


def corrupted_sets(folder: Path, formats: Formats) -> list[CorruptedSet]:
    """Returns the sets in a folder, or in the folders that group them, as noise/ and blur/ do."""
    if not folder.is_dir():
        raise DataError(f"{folder}: no such folder. {_LAYOUTS}")
    found: dict[tuple[str, int], CorruptedSet] = {}
    for each in _sets_under(folder, formats, _MAX_DEPTH):
        first = found.setdefault((each.corruption, each.severity), each)
        if first is not each:
            raise DataError(
                f"{each.path}: holds {each.corruption}, and so does {first.path}. Give the folder "
                "of one data set."
            )
    if not found:
        raise DataError(f"{folder}: holds no corrupted sets. {_LAYOUTS}")
    return [found[key] for key in sorted(found)]


def _sets_under(folder: Path, formats: Formats, depth: int) -> Iterator[CorruptedSet]:
    entries = list(visible_entries(folder))
    arrays = [Path(x.path) for x in entries if x.name.lower().endswith(".npy")]
    if labels := next((x for x in arrays if x.stem.lower() == "labels"), None):
        for images in arrays:
            if images != labels:
                yield from _in_array(images, labels)
        return
    folders = [Path(x.path) for x in entries if x.is_dir()]
    are_severities = all(re.fullmatch(_SEVERITY, x.name) for x in folders)
    for inner in folders:
        opened = functools.partial(_open_folder, inner, formats)
        if are_severities:
            yield CorruptedSet(folder.name, int(inner.name), inner, opened)
        elif named := re.fullmatch(f"(.+)_({_SEVERITY})", inner.name):
            yield CorruptedSet(named[1], int(named[2]), inner, opened)
        elif depth:
            yield from _sets_under(inner, formats, depth - 1)


def _in_array(images: Path, labels: Path) -> Iterator[CorruptedSet]:
    """One array holds the whole test set once for each severity, the mildest first."""
    config = NumpyImages(images=str(images), labels=str(labels), names=names_file_in(labels.parent))

    def open_part(severity: int) -> Source:
        whole = config.open()
        found, size = list(whole.labels or ()), len(whole) // SEVERITIES
        if found != found[:size] * SEVERITIES:
            raise DataError(
                f"{labels}: is not one list of labels {SEVERITIES} times over, so the severities "
                f"in {images.name} cannot be told apart. To score it whole, give it as --data."
            )
        return Subset(whole, np.arange((severity - 1) * size, severity * size))

    for severity in range(1, SEVERITIES + 1):
        yield CorruptedSet(images.stem, severity, images, functools.partial(open_part, severity))


def _open_folder(folder: Path, formats: Formats) -> Source:
    first, *others = discover(folder, formats).values()
    if others:
        raise DataError(f"{folder}: has several splits, where one severity was expected. Keep one.")
    return first.open()
