"""The anchors of all cells: what they predict, and which objects they answer for."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from seedbed.config import Config, setting

Sizing = Literal["exponential", "squared"]

_MAX_LOG_SCALE = 16  # Far past any real box, and short of an overflow in the loss.


class Grid(NamedTuple):
    """Each array has a row for each shape of anchor, lowest level first."""

    shapes: Float[np.ndarray, "shapes 2"]
    """Width and height, as fractions of the image."""
    cells: Int[np.ndarray, "shapes 2"]
    """Columns and rows."""
    reach: Float[np.ndarray, " shapes"]
    """`scale_xy`."""
    per_level: int
    sizing: Sizing = "exponential"

    @classmethod
    def of(
        cls,
        anchors: Sequence[Sequence[float]],
        size: tuple[int, int],
        levels: Sequence[int],
        scale_xy: Sequence[float],
        sizing: Sizing = "exponential",
    ) -> "Grid":
        """`anchors` are (width, height) and `size` is (height, width), in pixels."""
        per_level, frame = len(anchors) // len(levels), np.array(size[::-1])
        cells = frame // 2 ** np.repeat(levels, per_level)[:, None]
        reach = np.repeat(scale_xy, per_level).astype(np.float32)
        return cls((np.array(anchors) / frame).astype(np.float32), cells, reach, per_level, sizing)

    def decode(self, codes: Float[Array, "... anchors 4"]) -> Float[Array, "... anchors 4"]:
        shape, cell = self._of_each_anchor()
        reach = self.reach[shape, None]
        within = reach * jax.nn.sigmoid(codes[..., :2]) - (reach - 1) / 2
        centres = (cell + within) / self.cells[shape].astype(np.float32)
        return jnp.concatenate([centres, self.growth(codes[..., 2:]) * self.shapes[shape]], -1)

    def growth(self, codes: Array) -> Array:
        """A box's sides over its anchor's."""
        if self.sizing == "squared":
            return jnp.square(2 * jax.nn.sigmoid(codes))
        return jnp.exp(jnp.minimum(codes, _MAX_LOG_SCALE))

    def rows_at(self, centres: Float[Array, "n 2"]) -> Int[Array, "n shapes"]:
        """For each shape, the anchor whose cell holds the centre."""
        cell = jnp.clip((centres[:, None] * self.cells).astype(jnp.int32), 0, self.cells - 1)
        level, place = np.divmod(np.arange(len(self.shapes)), self.per_level)
        counts = self.cells[:: self.per_level].prod(1) * self.per_level
        first = (np.cumsum(counts) - counts)[level] + place
        return first + (cell[..., 1] * self.cells[:, 0] + cell[..., 0]) * self.per_level

    def _of_each_anchor(self) -> tuple[np.ndarray, np.ndarray]:
        """Its shape's number, and its cell's column and row."""
        shapes, cells = [], []
        for first in range(0, len(self.shapes), self.per_level):
            row, column, place = np.indices((*self.cells[first, ::-1], self.per_level))
            shapes.append(first + place.ravel())
            cells.append(np.stack([column.ravel(), row.ravel()], 1))
        return np.concatenate(shapes), np.concatenate(cells).astype(np.float32)


class AssignmentConfig(Config):
    by: Literal["iou", "ratio"] = setting(
        "How well a shape fits an object: their IoU about one centre, or the worse of the ratios "
        "of their widths and heights, smaller over larger.",
        default="iou",
    )
    also_from: float | None = setting(
        "Beside the best shape, an object takes those that fit this well. null: only the best.",
        default=0.4,
        gt=0,
        le=1,
    )

    def chosen(
        self, sides: Float[Array, "n 2"], shapes: Float[np.ndarray, "shapes 2"]
    ) -> Bool[Array, "n shapes"]:
        smaller, larger = jnp.minimum(sides[:, None], shapes), jnp.maximum(sides[:, None], shapes)
        if self.by == "ratio":
            fit = (smaller / larger).min(-1)
        else:
            fit = smaller.prod(-1) / (sides.prod(-1)[:, None] + shapes.prod(-1) - smaller.prod(-1))
        is_best = fit.argmax(1)[:, None] == np.arange(len(shapes))
        return is_best if self.also_from is None else is_best | (fit >= self.also_from)


def centred(boxes: Float[Array, "... 4"], size: tuple[int, int]) -> Float[Array, "... 4"]:
    """From (y0, x0, y1, x1) in pixels."""
    start, stop = (x[..., ::-1] / np.array(size[::-1], np.float32) for x in jnp.split(boxes, 2, -1))
    return jnp.concatenate([(start + stop) / 2, stop - start], -1)


def corners(boxes: Float[Array, "... 4"], size: tuple[int, int] = (1, 1)) -> Float[Array, "... 4"]:
    """To (y0, x0, y1, x1) in pixels."""
    centre, sides = (x[..., ::-1] * np.array(size, np.float32) for x in jnp.split(boxes, 2, -1))
    return jnp.concatenate([centre - sides / 2, centre + sides / 2], -1)
