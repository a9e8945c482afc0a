"""Bilinear crops of boxes, with one sample in each bin and no half-pixel shift."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from seedbed.config import Config, setting
from seedbed.tasks.detection import boxes

_CANONICAL_SIDE, _CANONICAL_LEVEL = 224, 4


class AlignConfig(Config):
    size: int = setting("The side of a crop, in bins.", default=7, ge=1, le=256)
    offset: float = setting("Where in a bin its sample lies.", default=0.5, ge=0, le=1)

    def crop(
        self, maps: Mapping[int, Float[Array, "height width channels"]], rois: Float[Array, "n 4"]
    ) -> Float[Array, "n size size channels"]:
        """Each box is read from the level that suits its size. The maps are of one image."""
        levels = sorted(maps)
        level = level_of(rois, levels[0], levels[-1])
        shapes = np.array([maps[each].shape[:2] for each in levels])
        starts = np.cumsum([0, *shapes.prod(1)])
        shape, start = (jnp.asarray(x)[level - levels[0]] for x in (shapes, starts))
        table = jnp.concatenate([maps[each].reshape(-1, maps[each].shape[-1]) for each in levels])

        at = _samples(rois, self.size, self.offset) / (1 << level)[:, None, None]
        last = shape[..., None] - 1
        low = jnp.clip(jnp.floor(at).astype(jnp.int32), 0, last)
        share = at - low
        corners = ((low, 1 - share), (jnp.minimum(low + 1, last), share))
        crops = jnp.zeros((), table.dtype)
        for rows, down in corners:
            for columns, across in corners:
                cells = (start[:, None] + rows[:, 0] * shape[:, 1:])[..., None] + columns[:, 1:]
                weights = down[:, 0, :, None] * across[:, 1:]
                crops += table[cells] * weights[..., None].astype(table.dtype)
        return crops


def level_of(rois: Float[Array, "n 4"], lowest: int, highest: int) -> Int[Array, " n"]:
    # By comparison, since a logarithm may round an exact power of two down.
    sides = _CANONICAL_SIDE * 2.0 ** (np.arange(lowest + 1, highest + 1) - _CANONICAL_LEVEL)
    return lowest + (boxes.area(rois)[:, None] >= sides**2).sum(1)


def crop_masks(
    masks: Float[Array, "n side side"],
    frames: Float[Array, "n 4"],
    rois: Float[Array, "n 4"],
    size: int,
) -> Float[Array, "n size size"]:
    """What each RoI sees of a mask that fills its frame. Outside the frame there is nothing."""
    side, extent = masks.shape[-1], jnp.maximum(frames[:, 2:] - frames[:, :2], 1e-8)
    at = (_samples(rois, size, 0.5) - frames[:, :2, None]) * side / extent[..., None]
    weights = jnp.maximum(1 - jnp.abs(at[..., None] - np.arange(side)), 0)
    return jnp.einsum("nyi,nij,nxj->nyx", weights[:, 0], masks, weights[:, 1], precision="highest")


def _samples(rois: Float[Array, "n 4"], size: int, offset: float) -> Float[Array, "n 2 size"]:
    """Their rows, then their columns."""
    bins = (rois[:, 2:] - rois[:, :2]) / size
    return rois[:, :2, None] + bins[..., None] * (np.arange(size) + offset)
