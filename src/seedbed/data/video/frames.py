"""The interface through which a task reads a video's frames, and the source of video files."""

import collections
import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from seedbed.data.digests import digest_of, file_digests
from seedbed.data.image_files import ImageFiles
from seedbed.data.images import is_image, read_image
from seedbed.data.listing import visible_entries
from seedbed.data.records.labelled_images import frames_digest
from seedbed.data.source import Record
from seedbed.data.video.recordings import recordings
from seedbed.errors import DataError, UnreadableRecordError, require_extra

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts"),
    *(".m2ts", ".flv", ".wmv", ".ogv", ".gif"),
)


class Video(Protocol):
    """A sequence of frames. Its methods raise UnreadableRecordError if the video is damaged."""

    def __len__(self) -> int: ...

    def frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Yields upright uint8 RGB frames, for distinct indices in ascending order."""


class Stills:
    """A video that is stored as one image per frame."""

    def __init__(self, images: Sequence[str] | Sequence[bytes]) -> None:
        if not images:
            raise UnreadableRecordError("has no frames")
        self._images = images

    def __len__(self) -> int:
        return len(self._images)

    def frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Decodes and yields the frames at these indices."""
        for index in indices:
            image = self._images[index]
            try:
                yield read_image(image)
            except UnreadableRecordError as error:
                name = os.path.basename(image) if isinstance(image, str) else index
                raise UnreadableRecordError(f"has a frame, {name}, that {error}") from None


class VideoFiles(ImageFiles):
    """Videos that are each a file or a folder of frames."""

    has_videos = True

    def read(self, index: int) -> Record:
        record: Record = {"video": open_video(Path(self.file(index)))}
        if self.labels:
            record["label"] = self.labels[index]
        return record

    def digests(self) -> np.ndarray:
        return self._video_digests

    def groups(self, by: str | None) -> np.ndarray | None:
        if by is not None or not len(self):
            return super().groups(by)
        files = [os.path.normpath(file) for file in self._files]
        names = [os.path.splitext(x)[0] if is_video_name(x) else x for x in files]
        labels = self.labels or [""] * len(files)
        return recordings(files, [os.path.basename(name) for name in names], labels)

    @functools.cached_property
    def _video_digests(self) -> np.ndarray:
        paths = [os.path.normpath(self.file(index)) for index in range(len(self))]
        files = []
        folders_by_parent = collections.defaultdict(list)
        for path in dict.fromkeys(paths):
            if os.path.isdir(path):
                folders_by_parent[os.path.dirname(path)].append(path)
            else:
                files.append(path)
        digests = dict(zip(files, file_digests(files).tolist(), strict=True))
        for folders in folders_by_parent.values():  # All frames at once might not fit in memory.
            digests |= _folder_digests(folders)
        return np.array([digests[path] for path in paths], np.uint64)


def open_video(path: Path) -> Video:
    """Opens a video file, or a folder of frames."""
    if path.is_dir():
        return Stills(_frames_in(path))
    require_extra("video", f"{path}: reading a video file", "av")
    from seedbed.data.video.decoding import VideoFile

    return VideoFile(path)


def is_video_name(name: str) -> bool:
    """Returns whether a file name has a video's suffix."""
    return name.lower().endswith(SUFFIXES)


def _frames_in(folder: str | Path) -> list[str]:
    frames = [x.path for x in visible_entries(folder) if x.is_file() and is_image(x.path)]
    return sorted(frames, key=_in_numeric_order)


def _folder_digests(folders: Sequence[str]) -> dict[str, int]:
    """Returns a hash of each folder's frames.

    A folder without frames is hashed by its name, and is reported when it is decoded.
    """
    frames: dict[str, list[str]] = {}
    for folder in folders:
        with contextlib.suppress(DataError):
            frames[folder] = _frames_in(folder)
    hashes = iter(file_digests([frame for each in frames.values() for frame in each]).tolist())
    digests = {folder: digest_of(os.fsencode(os.path.basename(folder))) for folder in folders}
    for folder, own in frames.items():
        if own:
            digests[folder] = frames_digest(list(itertools.islice(hashes, len(own))))
    return digests


def _in_numeric_order(path: str) -> list[int | str]:
    """Returns a sort key under which frame 2 comes before frame 10."""
    parts = re.split("([0-9]+)", os.path.basename(path))
    return [int(part) if number % 2 else part.lower() for number, part in enumerate(parts)]
