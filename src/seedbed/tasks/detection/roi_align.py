"""RoIAlign: bilinear crops of boxes, with one sample per bin and no half-pixel shift."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from seedbed.config import Config, setting
from seedbed.tasks.detection import boxes

_CANONICAL_SIDE = 224
_CANONICAL_LEVEL = 4


class AlignConfig(Config):
    """Crops a fixed-size feature map for each region of interest (RoI)."""

    size: int = setting("The side of a crop, in bins.", default=7, ge=1, le=256)
    offset: float = setting(
        "The position of the sample within its bin, from 0 to 1.", default=0.5, ge=0, le=1
    )

    def crop(
        self, maps: Mapping[int, Float[Array, "height width channels"]], rois: Float[Array, "n 4"]
    ) -> Float[Array, "n size size channels"]:
        """Crops each box from the level that suits its size. The maps belong to one image."""
        levels = sorted(maps)
        level = level_of(rois, levels[0], levels[-1])
        shapes = np.array([maps[each].shape[:2] for each in levels])
        starts = np.cumsum([0, *shapes.prod(1)])
        shape = jnp.asarray(shapes)[level - levels[0]]
        start = jnp.asarray(starts)[level - levels[0]]
        table = jnp.concatenate([maps[each].reshape(-1, maps[each].shape[-1]) for each in levels])

        points = _samples(rois, self.size, self.offset) / (1 << level)[:, None, None]
        last = shape[..., None] - 1
        low = jnp.clip(jnp.floor(points).astype(jnp.int32), 0, last)
        fraction = points - low
        corners = ((low, 1 - fraction), (jnp.minimum(low + 1, last), fraction))
        crops = jnp.zeros((), table.dtype)
        for rows, row_weights in corners:
            for columns, column_weights in corners:
                cells = (start[:, None] + rows[:, 0] * shape[:, 1:])[..., None] + columns[:, 1:]
                weights = row_weights[:, 0, :, None] * column_weights[:, 1:]
                crops += table[cells] * weights[..., None].astype(table.dtype)
        return crops


def level_of(rois: Float[Array, "n 4"], lowest: int, highest: int) -> Int[Array, " n"]:
    """Returns the pyramid level that suits each box's area."""
    # This compares areas, because a logarithm may round an exact power of two down.
    sides = _CANONICAL_SIDE * 2.0 ** (np.arange(lowest + 1, highest + 1) - _CANONICAL_LEVEL)
    return lowest + (boxes.area(rois)[:, None] >= sides**2).sum(1)


def crop_masks(
    masks: Float[Array, "n side side"],
    frames: Float[Array, "n 4"],
    rois: Float[Array, "n 4"],
    size: int,
) -> Float[Array, "n size size"]:
    """Crops each mask, which fills its box in `frames`, to an RoI. It is 0 outside that box."""
    side = masks.shape[-1]
    extent = jnp.maximum(frames[:, 2:] - frames[:, :2], 1e-8)
    points = (_samples(rois, size, 0.5) - frames[:, :2, None]) * side / extent[..., None]
    weights = jnp.maximum(1 - jnp.abs(points[..., None] - np.arange(side)), 0)
    return jnp.einsum("nyi,nij,nxj->nyx", weights[:, 0], masks, weights[:, 1], precision="highest")


def _samples(rois: Float[Array, "n 4"], size: int, offset: float) -> Float[Array, "n 2 size"]:
    """Returns the y coordinates and then the x coordinates of each box's sample points."""
    bins = (rois[:, 2:] - rois[:, :2]) / size
    return rois[:, :2, None] + bins[..., None] * (np.arange(size) + offset)
