"""Chooses the frames and crops of a video that the model sees."""

from typing import Annotated, Literal, Self

import numpy as np
import pydantic
from jaxtyping import Int

from seedbed.config import Config, setting
from seedbed.data.transforms import Box, ImageFormat, Size

_Count = Annotated[int, pydantic.Field(gt=0, le=4096)]


class Clip(Config):
    """Takes evenly spaced frames from a random start. A video that is too short is looped."""

    frames: _Count = setting("The number of frames in a clip.", default=8)
    stride: _Count = setting(
        "The step between them, in frames of the video, whatever its frame rate.", default=1
    )
    max_stride: _Count | None = setting(
        "If set, each clip's stride is drawn at random from `stride` to this value.", default=None
    )

    def indices(self, length: int, rng: np.random.Generator) -> Int[np.ndarray, " frames"]:
        """Draws the frame indices of one clip from a video of `length` frames."""
        stride = rng.integers(self.stride, (self.max_stride or self.stride) + 1)
        starts = length - (self.frames - 1) * stride
        start = rng.integers(starts if starts > 0 else length)
        return (start + stride * np.arange(self.frames)) % length

    @pydantic.model_validator(mode="after")
    def _strides_ascend(self) -> Self:
        if (self.max_stride or self.stride) < self.stride:
            raise ValueError("max_stride is less than stride. Raise it, or unset it.")
        return self


class Views(Config):
    """The clips and crops over which a video's probabilities are averaged in evaluation."""

    clips: int = setting(
        "The number of clips. A single clip is centred, and several span the whole video.",
        default=1,
        gt=0,
        le=256,
    )
    crops: Literal[1, 3] = setting(
        "The number of crops per clip: one in the centre, or three along the longer side.",
        default=1,
    )
    frames: _Count | None = setting(
        "The number of frames in a clip. If unset, it is `clip.frames`.", default=None
    )
    stride: _Count | None = setting(
        "The step between frames. If unset, it is `clip.stride`.", default=None
    )
    size: Size | None = setting("The size of a crop. If unset, it is `image.size`.", default=None)
    short_side: int | None = setting(
        "The length to which a frame's shorter side is resized before cropping. If unset, it is "
        "the crop's longer side.",
        default=None,
        gt=0,
        le=4096,
    )

    def indices(self, length: int, clip: Clip) -> Int[np.ndarray, "clips frames"]:
        """Returns the frame indices of each clip, for a video of `length` frames."""
        frames = self.frames or clip.frames
        stride = self.stride or clip.stride
        spare = max(length - frames * stride, 0)
        if self.clips > 1:
            starts = np.arange(self.clips) * spare // (self.clips - 1)
        else:
            starts = np.array([spare // 2])
        return (starts[:, None] + stride * np.arange(frames)) % length

    def crops_of(self, frame: np.ndarray, image: ImageFormat) -> list[np.ndarray]:
        """Resizes and crops a frame. A frame that is smaller than the crop is padded with black."""
        size = np.array(self.size or image.size)
        shape = np.array(frame.shape[:2])
        short_side = self.short_side or size.max()
        # Without a limit, a thin strip would grow to gigabytes.
        resized = np.minimum(shape * short_side // shape.min(), 16 * short_side)
        frame = image.resize(frame, tuple(resized.tolist()))
        missing = np.maximum(size - resized, 0)
        if missing.any():
            frame = np.pad(frame, [*((n // 2, n - n // 2) for n in missing), (0, 0)])
        spare = frame.shape[:2] - size
        corners = [spare // 2]
        if self.crops == 3:
            axis = int(frame.shape[1] > frame.shape[0])
            middle = min(round(frame.shape[axis] / 2 - size[axis] // 2), spare[axis])
            corners = [np.eye(2, dtype=int)[axis] * at for at in (0, middle, spare[axis])]
        return [Box(*corner, *size).crop(frame) for corner in corners]
