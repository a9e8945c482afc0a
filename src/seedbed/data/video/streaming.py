"""Reads and writes a video one frame after another, so that its length costs no memory."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import IO

import av
import numpy as np
from av.video.reformatter import ColorRange

from seedbed.data.source import Record
from seedbed.data.video.decoding import opened, upright
from seedbed.errors import UnreadableRecordError

_USUAL_RATE = Fraction(25)
_TICKS_PER_SECOND = 90_000
_BT_601 = 6  # FFmpeg converts RGB with this matrix. Unless told so, players guess another for HD.


def read_frames(path: Path) -> Iterator[Record]:
    """Yields each frame's upright `image`, and its `time` in seconds since the first.

    A record also has what a copy of the video needs: the `rate`, and the `pixel_aspect`.
    """
    count, start, time = 0, None, 0.0
    with opened(path.absolute()) as (container, stream):
        rate = stream.guessed_rate or _USUAL_RATE
        aspect = stream.sample_aspect_ratio or Fraction(1)
        try:
            for packet in container.demux(stream):
                if packet.is_corrupt:
                    raise UnreadableRecordError(f"is damaged or cut short after {count:,} frames")
                for frame in packet.decode():
                    assert isinstance(frame, av.VideoFrame)
                    if not count:
                        start = frame.time
                    elif start is not None and frame.time is not None and frame.time - start > time:
                        time = frame.time - start
                    else:  # A raw stream has no times, and an AVI file may have them out of order.
                        time += float(1 / rate)
                    is_turned = frame.rotation % 180 == 90
                    yield {
                        "image": upright(frame),
                        "time": round(time, 6),
                        "rate": rate,
                        "pixel_aspect": 1 / aspect if is_turned else aspect,
                    }
                    count += 1
        except av.InvalidDataError:
            raise UnreadableRecordError(f"is damaged after {count:,} frames") from None
    if not count:
        raise UnreadableRecordError("has no frames")


@contextlib.contextmanager
def writing_mp4(file: IO[bytes], first: Record) -> Iterator[Callable[[np.ndarray, float], None]]:
    """Yields a function that appends an image at its time, in H.264 as any player shows it.

    `first` is the first frame of the original video, as `read_frames` gave it.
    """
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", first["rate"], {"preset": "veryfast", "crf": "20"})
        encoder = stream.codec_context
        encoder.height, encoder.width, _ = _with_even_sides(first["image"]).shape
        encoder.pix_fmt, encoder.sample_aspect_ratio = "yuv420p", first["pixel_aspect"]
        encoder.colorspace, encoder.color_range = _BT_601, ColorRange.MPEG
        encoder.time_base = Fraction(1, _TICKS_PER_SECOND)
        latest = -1

        def append(image: np.ndarray, time: float) -> None:
            nonlocal latest
            frame = av.VideoFrame.from_ndarray(_with_even_sides(image), "rgb24")
            frame.pts = latest = max(round(time * _TICKS_PER_SECOND), latest + 1)
            container.mux(stream.encode(frame))

        yield append
        container.mux(stream.encode())


def _with_even_sides(image: np.ndarray) -> np.ndarray:
    """Repeats the last row or column, since H.264 stores a colour for each 2 x 2 pixels."""
    height, width, _ = image.shape
    return np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
