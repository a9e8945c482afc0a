"""Finds the images of a detection data set that evidently come from one recording or photo."""

import collections
import os
import re
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from seedbed.data.groups import numbered
from seedbed.data.split_names import SPELLINGS

Clues = Sequence[Hashable | None]
"""For each image, what it has in common with the rest of its group, or None."""

_STORAGE_FOLDER = re.compile(
    r"(parts?|shard|chunk|batch|fold|split|set|subset|data|images?|imgs?|jpegimages|frames|"
    rf"{'|'.join(SPELLINGS)}|backgrounds?|negatives?|positives?)[ _.-]*[0-9]*"
)
_RECORDING_FOLDER = re.compile(
    r"(?<![a-z])(vid(eo)?|seq(uence)?|clip|cam(era)?|scene|rec(ording)?|drive|flight)(?![a-z])"
)
_FRAME = re.compile(
    r"(.*?)(?:(?:^|[_.-])frame[_-]?|[_.](?:mp4|avi|mov|mkv|webm)[_-])([0-9]{1,15})", re.I
)
_NUMBERED = re.compile(r"(.*?)([0-9]{1,15})\.[a-z0-9]+$", re.I)
_ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9a-z]+(?:\.|$)", re.I)
_MANY_FOLDERS = 5


def evident_groups(
    paths: Sequence[str], videos: Clues | None, classes: Collection[str]
) -> np.ndarray | None:
    """Returns a group number for each image, or None if no two images belong together.

    The first clue that an image has decides: its stated video, its sub-folder, a file name such
    as `walk_frame0012.jpg`, or the photo of which Roboflow made it as an augmented copy.
    """
    places = [path.replace(os.sep, "/").rpartition("/") for path in paths]
    folders = [folder for folder, _, _ in places]
    names = [name for _, _, name in places]
    found: list[Hashable | None] = [None] * len(paths)
    all_clues = (
        videos or (),
        _recording_folders(folders, names, classes),
        _first_captures(_FRAME, names),
        _first_captures(_ROBOFLOW_COPY, names),
    )
    for kind, clues in enumerate(all_clues):
        # What all images share cannot divide them, but a finer clue still may.
        if len(set(clues)) > 1:
            for index, clue in enumerate(clues):
                if clue is not None and found[index] is None:
                    found[index] = (kind, clue)
    groups = numbered(found)
    return groups if len(np.unique(groups)) < len(groups) else None


def frame_numbers(paths: Sequence[str], videos: Clues | None) -> np.ndarray | None:
    """Returns each image's frame number if all are frames of one recording, and else None.

    One recording cannot stay on one side of a holdout. Its last frames are the part that is
    least like the rest.
    """
    stated = set(videos or [None])
    if len(stated) > 1:
        return None
    patterns = (_FRAME,) if stated == {None} else (_FRAME, _NUMBERED)
    for pattern in patterns:
        recordings = set()
        numbers = []
        for folder, name in map(os.path.split, paths):
            if not (match := pattern.match(name)):
                break
            recordings.add((folder, match[1]))
            numbers.append(float(match[2]))
        if len(recordings) == 1 and len(numbers) == len(paths) and len(set(numbers)) > 1:
            return np.array(numbers)
    return None


def _first_captures(pattern: re.Pattern[str], names: Sequence[str]) -> Clues:
    matches = map(pattern.match, names)
    return [match[1] if match and match[1] else None for match in matches]


def _recording_folders(
    folders: Sequence[str], names: Sequence[str], classes: Collection[str]
) -> Clues:
    """Returns each image's folder, unless that only stores images or is named for their class.

    A few folders are more often several collections, and holding out a whole one would cost much
    of the data. They count only if their names say so, or if each numbers its files afresh.
    """
    parts_by_folder = {folder: folder.split("/") for folder in set(folders)}
    shared = len(os.path.commonprefix(list(parts_by_folder.values())))  # noqa: RUF071
    class_names = {name.casefold() for name in classes}
    recordings = {
        folder: _without_storage(parts[shared:], class_names)
        for folder, parts in parts_by_folder.items()
    }
    distinct = set(filter(None, recordings.values()))
    if not distinct:
        return ()
    if len(distinct) < _MANY_FOLDERS:
        is_named = any(_RECORDING_FOLDER.search(each.casefold()) for each in distinct)
        repeated = sum(count for count in collections.Counter(names).values() if count > 1)
        if not is_named and 2 * repeated <= len(names):
            return ()
    return [recordings[folder] or None for folder in folders]


def _without_storage(parts: list[str], class_names: Collection[str]) -> str:
    """Drops the last folders of a path while they say nothing of a recording."""
    while parts:
        last = parts[-1].casefold()
        if last not in class_names and not _STORAGE_FOLDER.fullmatch(last):
            break
        parts = parts[:-1]
    return "/".join(parts)
