"""Tells from their paths which videos were cut from one recording."""

import os
import re
from collections.abc import Sequence

import numpy as np

from seedbed.data.groups import groups_by_folder, joined_groups, numbered
from seedbed.data.source import Label
from seedbed.data.split_names import SHORT_SPELLINGS

_UCF101 = re.compile(r"(v_.+_g[0-9]+)_c[0-9]+")
_HMDB51 = re.compile(r"(.+)_[a-z]_[a-z]{2}_np[0-9]+_[a-z]{2}_[a-z]{3}_[0-9]+")
_SECONDS = r"([0-9]{1,6}(?:\.[0-9]+)?)"
_KINETICS = (
    re.compile(r"(.+)_([0-9]{6})_([0-9]{6})"),
    re.compile(rf"([A-Za-z0-9_-]{{11}})_{_SECONDS}_{_SECONDS}"),  # A YouTube id has 11 characters.
)
_MAX_CLIP_SECONDS = 3600
_NUMBERED_PART = re.compile(
    r"(.*[^ ._-])[ ._-]+(?:clip|part|seg|segment|chunk|scene)[ ._-]?[0-9]+", re.IGNORECASE
)
_NO_RECORDING = {"video", "vid", "movie", "sample", *SHORT_SPELLINGS}


def recordings(files: Sequence[str], names: Sequence[str], labels: Sequence[Label]) -> np.ndarray:
    """Returns a number for each video, which the videos of one recording share.

    They are one file that is listed several times, or lie in one sub-folder of their class, or
    have names that follow a known scheme. `names` are the files' names without their endings.
    """
    cut_from = [
        _recording(name, _class_names(file, label))
        for file, name, label in zip(files, names, labels, strict=True)
    ]
    known = set(cut_from)  # The uncut recording may lie beside its clips.
    by_name = numbered(
        recording or (name if name in known else None)
        for recording, name in zip(cut_from, names, strict=True)
    )
    groups = joined_groups(by_name, numbered(map(os.path.normpath, files)))
    by_folder = groups_by_folder(files, labels)
    return groups if by_folder is None else joined_groups(groups, by_folder)


def _class_names(file: str, label: Label) -> list[str]:
    """Returns what a file name may call its class: the labels, and the folder's name.

    The folder counts because a list's labels can be numbers.
    """
    own = [label] if isinstance(label, str) else label
    return [*own, os.path.basename(os.path.dirname(file))]


def _recording(name: str, classes: Sequence[str]) -> str | None:
    """Returns the recording that a clip's name refers to, if the name follows a known scheme."""
    if match := _UCF101.fullmatch(name):
        return match[1]
    if match := _HMDB51.fullmatch(name):
        # One recording can give clips of several classes.
        suffix = next((f"_{x}" for x in classes if match[1].endswith(f"_{x}")), "")
        return match[1].removesuffix(suffix)
    for pattern in _KINETICS:
        match = pattern.fullmatch(name)
        if match and 0 < float(match[3]) - float(match[2]) <= _MAX_CLIP_SECONDS:
            return match[1]
    match = _NUMBERED_PART.fullmatch(name)
    # golf_clip1 and golf_clip2 in the class golf are merely its first two examples.
    if match and match[1].casefold() not in _NO_RECORDING | {x.casefold() for x in classes}:
        return match[1]
    return None
