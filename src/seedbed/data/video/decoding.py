"""Decodes video files with PyAV. Headers are not trusted: frames are counted, and found by time."""

import bisect
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from seedbed.data.images import MAX_PIXELS
from seedbed.data.records.cached import Columns, cached
from seedbed.errors import UnreadableRecordError

# A playlist that is named like a video would make FFmpeg open other files and hosts.
_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,avi,matroska,mpeg,mpegts,mpegvideo,flv,asf,ogg,gif,m4v,h264,hevc,nut",
}
# Older releases fail on a title that is not UTF-8 unless they are told not to. PyAV 19 dropped the
# argument.
_LENIENT_METADATA: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)
_NO_TIME = -(2**63)


class VideoFile:
    """A video file that is indexed once, after which a clip costs one seek and its own frames."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        index = cached(path, ("frames", "1"), self._build_index)
        self._times, self._keyframes = index["times"], index["keyframes"]

    def __len__(self) -> int:
        return len(self._times)

    def frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Yields upright RGB frames, for distinct indices in ascending order."""
        done = 0
        for decode in (self._by_seeking, self._from_the_start):
            with opened(self._path) as (container, stream):
                for frame in decode(container, stream, indices[done:]):
                    yield upright(frame)
                    done += 1
            if done == len(indices):
                return
        raise UnreadableRecordError(f"is damaged: frame {indices[done]} cannot be decoded")

    def _by_seeking(
        self, container: InputContainer, stream: VideoStream, indices: Sequence[int]
    ) -> Iterator[av.VideoFrame]:
        """Yields frames by seeking to keyframes. It stops early if a seek misses."""
        if not len(self._keyframes):
            return
        now = _NO_TIME
        decoded = iter(container.decode(stream))
        for time in self._times[indices].tolist():
            number = bisect.bisect_right(self._keyframes, time) - 1
            if number > 0 and self._keyframes[number] > now:
                try:
                    container.seek(int(self._keyframes[number]), stream=stream)
                except av.FFmpegError:
                    return
                decoded = iter(container.decode(stream))
            frame = next((x for x in decoded if x.pts is None or x.pts >= time), None)
            if frame is None or frame.pts != time:
                return
            now = time
            yield frame

    def _from_the_start(
        self, container: InputContainer, stream: VideoStream, indices: Sequence[int]
    ) -> Iterator[av.VideoFrame]:
        """Yields frames by decoding from the start of the file.

        They are matched by time if that is known, so that a lost frame does not shift the others.
        """
        decoded = container.decode(stream)
        if not len(self._keyframes):
            wanted = set(indices)
            numbered = enumerate(itertools.islice(decoded, indices[-1] + 1))
            yield from (frame for number, frame in numbered if number in wanted)
            return
        for time in self._times[indices].tolist():
            frame = next((x for x in decoded if x.pts is not None and x.pts >= time), None)
            if frame is None or frame.pts != time:
                return
            yield frame

    def _build_index(self) -> Columns:
        """Returns the times of all frames and of the keyframes.

        They come from the packets if the frames at both ends confirm them, or else from decoding
        every frame.
        """
        with opened(self._path) as (container, stream):
            packets = [
                (x.pts, x.is_keyframe, x.is_corrupt)
                for x in container.demux(stream)
                if x.size and not x.is_discard
            ]
        if packets and packets[-1][2]:
            raise UnreadableRecordError("is cut short")
        times = [time for time, _, _ in packets if time is not None]
        if len(set(times)) == len(packets) > 0:
            times.sort()
            keyframes = sorted(time for time, is_key, _ in packets if is_key and time is not None)
            if keyframes and self._ends_agree(times, keyframes):
                return {"times": np.array(times), "keyframes": np.array(keyframes)}

        with opened(self._path) as (container, stream):
            frames = [(x.pts, x.key_frame) for x in container.decode(stream)]
        if not frames:
            raise UnreadableRecordError("has no frames")
        found = np.array([_NO_TIME if time is None else time for time, _ in frames])
        can_seek = found[0] != _NO_TIME and (found[1:] > found[:-1]).all()
        are_keys = np.array([is_key for _, is_key in frames])
        return {"times": found, "keyframes": found[are_keys & can_seek]}

    def _ends_agree(self, times: list[int], keyframes: list[int]) -> bool:
        """Returns whether the first and the last decoded frames have the packets' times."""
        with opened(self._path) as (container, stream):
            decoded = container.decode(stream)
            if [x.pts for x in itertools.islice(decoded, 1)] != times[:1]:
                return False
            start = times[1:2]
            if keyframes[-1] > times[0]:
                start = keyframes[-1:]
                try:
                    container.seek(keyframes[-1], stream=stream)
                except av.FFmpegError:
                    return False
                decoded = container.decode(stream)
            expected = times[bisect.bisect_left(times, start[0]) :] if start else []
            found = [x.pts for x in decoded]
            return found[max(len(found) - len(expected), 0) :] == expected


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Opens a file's video stream. FFmpeg's errors in the block become UnreadableRecordError."""
    try:
        with av.open(str(path), container_options=_OPTIONS, **_LENIENT_METADATA) as container:
            covers = av.stream.Disposition.attached_pic
            streams = [x for x in container.streams.video if not x.disposition & covers]
            if not streams:
                cause = "has sound but no video" if container.streams.audio else "has no video"
                raise UnreadableRecordError(cause)
            decoder = streams[0].codec_context
            if not decoder:
                raise UnreadableRecordError("has a codec that FFmpeg lacks")
            if decoder.width * decoder.height > MAX_PIXELS:
                raise UnreadableRecordError(f"has more than the limit of {MAX_PIXELS:,} pixels")
            decoder.thread_count = 1  # The loader's threads already fill the cores.
            yield container, streams[0]
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise UnreadableRecordError(f"cannot be read: {error.strerror}") from None
        raise UnreadableRecordError(f"is damaged, or no video ({error.strerror})") from None


def upright(frame: av.VideoFrame) -> np.ndarray:
    """Applies the frame's display matrix, which maps a pixel (x, y) to (a x + c y, b x + d y)."""
    pixels = frame.to_ndarray(format="rgb24")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels = pixels.swapaxes(0, 1)
        a, d = c, b
    if d < 0:
        pixels = pixels[::-1]
    if a < 0:
        pixels = pixels[:, ::-1]
    return np.ascontiguousarray(pixels)
