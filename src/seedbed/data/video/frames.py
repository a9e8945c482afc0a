"""What a task gets of a video: its length, and the frames that it asks for."""

import importlib.util
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from seedbed.data.image_files import ImageFiles
from seedbed.data.images import is_image, read_image
from seedbed.data.listing import visible_entries
from seedbed.data.source import Record
from seedbed.errors import InputError, UnreadableRecordError

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts"),
    *(".m2ts", ".flv", ".wmv", ".ogv", ".gif"),
)


class Video(Protocol):
    """Each raises UnreadableRecordError when it meets damage."""

    def __len__(self) -> int: ...

    def frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Upright RGB bytes, for distinct indices in ascending order."""


class Stills:
    """A video that is stored as one image a frame."""

    def __init__(self, images: Sequence[str] | Sequence[bytes]) -> None:
        if not images:
            raise UnreadableRecordError("has no frames")
        self._images = images

    def __len__(self) -> int:
        return len(self._images)

    def frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        for index in indices:
            try:
                yield read_image(image := self._images[index])
            except UnreadableRecordError as error:
                name = os.path.basename(image) if isinstance(image, str) else index
                raise UnreadableRecordError(f"has a frame, {name}, that {error}") from None


class VideoFiles(ImageFiles):
    has_videos = True

    def read(self, index: int) -> Record:
        video = open_video(Path(self._root, self._files[index]))
        return {"video": video} | ({"label": self.labels[index]} if self.labels else {})


def open_video(path: Path) -> Video:
    if path.is_dir():
        frames = [x.path for x in visible_entries(path) if x.is_file() and is_image(x.path)]
        return Stills(sorted(frames, key=_in_numeric_order))
    if not importlib.util.find_spec("av"):
        raise InputError(f"{path}: reading a video file needs: pip install 'seedbed[video]'")
    from seedbed.data.video.decoding import VideoFile

    return VideoFile(path)


def is_video_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _in_numeric_order(path: str) -> list[int | str]:
    """Frame 2 comes before frame 10."""
    parts = re.split("([0-9]+)", os.path.basename(path))
    return [int(part) if number % 2 else part.lower() for number, part in enumerate(parts)]
