"""Hides the padding around a batch's images from the layers of a backbone."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Integer

from seedbed.nn.mode import STATIC_FIELDS, Mode


@dataclasses.dataclass(frozen=True, kw_only=True)
class PaddedMode(Mode):
    """The mode of a pass over images that fill only the top left part of their frame."""

    extents: Integer[Array, "batch 2"]
    """The height and width that each image covers, in pixels."""
    frame: tuple[int, ...]
    """The height and width of the batch, in pixels."""

    @classmethod
    def of(cls, mode: Mode, extents: Integer[Array, "batch 2"], frame: tuple[int, ...]) -> Self:
        """Returns `mode` with the extents of its images."""
        return cls(**vars(mode), extents=extents, frame=frame)


jax.tree_util.register_dataclass(
    PaddedMode, ("key", "example_ids", "extents"), (*STATIC_FIELDS, "frame")
)


def covered(
    extents: Integer[Array, "batch 2"], size: tuple[int, ...], stride: int
) -> Bool[Array, "batch height width"]:
    """Marks the cells of a feature map, of this size and stride, that start inside the image."""
    rows, columns = (stride * jnp.arange(size[axis]) < extents[:, axis, None] for axis in (0, 1))
    return rows[:, :, None] & columns[:, None]


def without_padding(x: Float[Array, "batch ..."], mode: Mode) -> Float[Array, "batch ..."]:
    """Zeroes a feature map outside its images, if the mode knows where they end.

    Applied before every layer that has a window, it gives each image the features that it would
    have alone, since the layer then sees the zeros that it would have padded the image with.
    """
    if not isinstance(mode, PaddedMode):
        return x
    size = x.shape[1:3]
    stride = 1
    while any(stride * cells < side for cells, side in zip(size, mode.frame, strict=True)):
        stride *= 2
    return jnp.where(covered(mode.extents, size, stride)[..., None], x, 0)
