"""Which frames and crops of a video the model sees."""

from typing import Annotated, Literal, Self

import numpy as np
import pydantic
from jaxtyping import Int

from seedbed.config import Config, setting
from seedbed.data.transforms import Box, ImageFormat, Size

_Count = Annotated[int, pydantic.Field(gt=0, le=4096)]


class Clip(Config):
    """Evenly spaced frames from a random start. A video that is too short starts again."""

    frames: _Count = setting("How many.", default=8)
    stride: _Count = setting("In frames of the video, whatever its frame rate.", default=1)
    max_stride: _Count | None = setting("Draw each clip's, from `stride` to this.", default=None)

    def indices(self, length: int, rng: np.random.Generator) -> Int[np.ndarray, " frames"]:
        stride = rng.integers(self.stride, (self.max_stride or self.stride) + 1)
        starts = length - (self.frames - 1) * stride
        return (
            rng.integers(starts if starts > 0 else length) + stride * np.arange(self.frames)
        ) % length

    @pydantic.model_validator(mode="after")
    def _strides_ascend(self) -> Self:
        if (self.max_stride or self.stride) < self.stride:
            raise ValueError("max_stride is less than stride. Raise it, or unset it.")
        return self


class Views(Config):
    """A video's probabilities are the mean of those of its clips' crops."""

    clips: int = setting("The central one, or several from end to end.", default=1, gt=0, le=256)
    crops: Literal[1, 3] = setting("The centre, or three along the longer side.", default=1)
    frames: _Count | None = setting("Unset: `clip.frames`.", default=None)
    stride: _Count | None = setting("Unset: `clip.stride`.", default=None)
    size: Size | None = setting("Of a crop. Unset: `image.size`.", default=None)
    short_side: int | None = setting(
        "What frames are resized to before that. Unset: the crop's longer side.",
        default=None,
        gt=0,
        le=4096,
    )

    def indices(self, length: int, clip: Clip) -> Int[np.ndarray, "clips frames"]:
        frames, stride = self.frames or clip.frames, self.stride or clip.stride
        spare = max(length - frames * stride, 0)
        starts = np.arange(self.clips) * spare // max(self.clips - 1, 1)
        starts = starts if self.clips > 1 else np.array([spare // 2])
        return (starts[:, None] + stride * np.arange(frames)) % length

    def crops_of(self, frame: np.ndarray, image: ImageFormat) -> list[np.ndarray]:
        """Black pads a frame that is smaller than the crop."""
        size, shape = np.array(self.size or image.size), np.array(frame.shape[:2])
        short_side = self.short_side or size.max()
        # A thin strip would grow to gigabytes.
        resized = np.minimum(shape * short_side // shape.min(), 16 * short_side)
        frame = image.resize(frame, tuple(resized.tolist()))
        if (missing := np.maximum(size - resized, 0)).any():
            frame = np.pad(frame, [*((n // 2, n - n // 2) for n in missing), (0, 0)])
        spare = frame.shape[:2] - size
        corners = [spare // 2]
        if self.crops == 3:
            axis = int(frame.shape[1] > frame.shape[0])
            middle = min(round(frame.shape[axis] / 2 - size[axis] // 2), spare[axis])
            corners = [np.eye(2, dtype=int)[axis] * at for at in (0, middle, spare[axis])]
        return [Box(*corner, *size).crop(frame) for corner in corners]
