"""Detection on video files: which files are videos, their frames, and their annotated copies."""

import contextlib
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from seedbed.data import Record
from seedbed.data.images import is_image, is_image_name
from seedbed.data.listing import files_under
from seedbed.data.video.frames import is_video_name
from seedbed.errors import require_extra, some_of
from seedbed.scores import Scores, to_json
from seedbed.storage import Location
from seedbed.storage.outputs import OutputFile, OutputKind
from seedbed.storage.stamps import is_remembered, remember
from seedbed.tasks.detection.drawing import draw
from seedbed.tasks.detection.results import worth_showing

logger = logging.getLogger(__name__)

_VIDEO = OutputKind("a video of detections", is_remembered)
_LINES = OutputKind("a file of detections", is_remembered)


def is_video(file: str) -> bool:
    """Says whether a detector reads the file frame by frame. A GIF counts as an image."""
    return is_video_name(file) and not is_image_name(file)


def images_or_videos_in(folder: Path) -> list[str]:
    """Returns a folder's images, or its videos if it has none.

    One stray video would otherwise outweigh all the photos beside it.
    """
    files = list(files_under(folder))
    videos = list(filter(is_video, files))
    images = [file for file in files if not is_video(file) and is_image(file)]
    if images and videos:
        logger.warning(
            "%s stands for its images. To predict for its videos, name them: %s.",
            folder,
            some_of(videos, 3),
        )
    return images or videos


def frames_in(file: Path) -> Iterator[Record] | None:
    """Returns the frames of a video, which is opened for the first. An image gives None."""
    if not is_video(file.name):
        return None
    require_extra("video", f"{file}: reading a video file", "av")
    from seedbed.data.video.streaming import read_frames

    return read_frames(file)


class AnnotatedVideo:
    """A copy of a video with its detections drawn, and optionally a file of them as JSON lines."""

    def __init__(self, video: Location, lines: Location | None, min_score: float | None) -> None:
        self._video = OutputFile(video, _VIDEO)
        self._lines = None if lines is None else OutputFile(lines, _LINES)
        self._min_score = min_score

    def writing(self, frames: Iterator[tuple[Scores, Record | None]]) -> Iterator[Scores]:
        """Yields each frame's result once it is written. The files appear after the last.

        The copy of a damaged video has the frames before the damage.
        """
        from seedbed.data.video.streaming import writing_mp4

        first_result, first = next(frames)
        if first is None:
            yield first_result
            return
        with contextlib.ExitStack() as stack:
            lines = stack.enter_context(self._lines.writing()) if self._lines else None
            append = stack.enter_context(
                writing_mp4(stack.enter_context(self._video.writing()), first)
            )
            for result, record in itertools.chain([(first_result, first)], frames):
                if record is not None:
                    shown = worth_showing(result["detections"], self._min_score)
                    append(np.asarray(draw(record["image"], shown)), record["time"])
                if lines:
                    lines.write(f"{to_json(result)}\n".encode())
                yield result | {"video": str(self._video.path)}
        for written in filter(None, (self._video, self._lines)):
            remember(written.path)
            logger.info("Wrote %s.", written.path)
