"""Reads videos that are stored in one folder per class."""

import logging
import os
from typing import ClassVar

from seedbed.config import setting
from seedbed.data import findings
from seedbed.data.images import is_image
from seedbed.data.listing import files_under, visible_entries
from seedbed.data.paths import LocalPath
from seedbed.data.source import SourceConfig
from seedbed.data.video.frames import VideoFiles, is_video_name
from seedbed.errors import DataError, some_of

logger = logging.getLogger(__name__)


class VideoFolder(SourceConfig):
    """A folder with one sub-folder of videos per class."""

    data_kind: ClassVar[str] = "videos"
    default_recipe: ClassVar[str] = "quick_video"

    path: LocalPath = setting(
        "The folder that holds one sub-folder per class, with video files or folders of frames at "
        "any depth."
    )

    def open(self) -> VideoFiles:
        layout = f"Expected {os.path.join(self.path, 'CLASS', 'VIDEO')}; --data PATH gives another."
        if not os.path.isdir(self.path):
            raise DataError(f"{self.path}: no such folder. {layout}")
        videos, labels, ignored = [], [], []
        for entry in visible_entries(self.path):
            if not entry.is_dir():
                ignored.append(entry.path)
                continue
            found, others = videos_under(entry.path)
            if entry.path in found:  # Loose images in a class's own folder are not a video.
                found.remove(entry.path)
                others.append(os.path.join(entry.path, "*"))
            videos += found
            labels += [entry.name] * len(found)
            ignored += others
        if not videos:
            raise DataError(f"{self.path}: holds no videos in class folders. {layout}")
        start = len(os.path.join(self.path, ""))
        if ignored:
            findings.note("left_out", ignored, "is not a video in a class folder")
            names = some_of([path[start:] for path in ignored])
            logger.warning(
                "%s: left out, as they are not videos in a class folder: %s.", self.path, names
            )
        return VideoFiles(self.path, [path[start:] for path in videos], labels)


def videos_under(folder: str) -> tuple[list[str], list[str]]:
    """Returns the videos under a folder (files or folders of frames), and the other files."""
    by_folder: dict[str, list[str]] = {}
    for file in files_under(folder):
        by_folder.setdefault(os.path.dirname(file), []).append(file)
    videos, others = [], []
    for parent, files in by_folder.items():
        own = list(filter(is_video_name, files))
        if not own and any(map(is_image, files)):
            videos.append(parent)
        else:
            videos += own
            others += [file for file in files if not is_video_name(file)]
    return videos, others
