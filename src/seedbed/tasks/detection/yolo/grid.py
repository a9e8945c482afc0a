"""Decodes the predictions of YOLO's anchors, and assigns objects to them."""

import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from seedbed.config import Config, setting

Sizing = Literal["exponential", "squared"]

_MAX_LOG_SCALE = 16  # This is far beyond any real box, but does not overflow the loss.
_STEPS = np.array([(0, 0), (-1, 0), (0, -1), (1, 0), (0, 1)], np.float32)


class Grid(NamedTuple):
    """The anchors of all cells. Each array has a row per anchor shape, lowest level first."""

    shapes: Float[np.ndarray, "shapes 2"]
    """The width and height, as fractions of the image."""
    cells: Int[np.ndarray, "shapes 2"]
    """The number of columns and rows of the shape's level."""
    reach: Float[np.ndarray, " shapes"]
    """The `scale_xy` of the shape's level."""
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
        """Builds a grid. `anchors` are (width, height) and `size` is (height, width), in pixels."""
        per_level = len(anchors) // len(levels)
        frame = np.array(size[::-1])
        cells = frame // 2 ** np.repeat(levels, per_level)[:, None]
        reach = np.repeat(scale_xy, per_level).astype(np.float32)
        return cls((np.array(anchors) / frame).astype(np.float32), cells, reach, per_level, sizing)

    def decode(self, codes: Float[Array, "... anchors 4"]) -> Float[Array, "... anchors 4"]:
        """Turns each anchor's codes into a box (x, y, w, h), in fractions of the image."""
        shape, cell = self._of_each_anchor()
        reach = self.reach[shape, None]
        within = reach * jax.nn.sigmoid(codes[..., :2]) - (reach - 1) / 2
        centres = (cell + within) / self.cells[shape].astype(np.float32)
        return jnp.concatenate([centres, self.growth(codes[..., 2:]) * self.shapes[shape]], -1)

    def growth(self, codes: Array) -> Array:
        """Returns the factors by which size codes scale an anchor's sides."""
        if self.sizing == "squared":
            return jnp.square(2 * jax.nn.sigmoid(codes))
        return jnp.exp(jnp.minimum(codes, _MAX_LOG_SCALE))

    def rows_at(self, centres: Float[Array, "n 2"]) -> Int[Array, "n shapes"]:
        """Returns, for each centre and shape, the index of the anchor whose cell holds it."""
        return self._rows_of(centres[:, None] * self.cells)

    def rows_around(
        self, centres: Float[Array, "n 2"]
    ) -> tuple[Int[Array, "n 5 shapes"], Bool[Array, "n 5 shapes"]]:
        """Returns the anchors of each centre's cell and of its four neighbours.

        The mask tells which of them can reach the centre with their `scale_xy`.
        """
        points = centres[:, None] * self.cells
        margin = (self.reach[:, None] - 1) / 2
        within = points - jnp.floor(points)
        before = (within < margin) & (points > 1)
        after = (within > 1 - margin) & (points < self.cells - 1)
        own = jnp.ones_like(before[..., :1])
        reaches = jnp.concatenate([own, before, after], -1).swapaxes(1, 2)
        return self._rows_of(points[:, None] + _STEPS[:, None] * margin), reaches

    def level_spans(self) -> list[slice]:
        """Returns the slice of all anchors that belongs to each level."""
        counts = self.cells[:: self.per_level].prod(1) * self.per_level
        return [slice(*span) for span in itertools.pairwise([0, *np.cumsum(counts).tolist()])]

    def _rows_of(self, points: Float[Array, "... shapes 2"]) -> Int[Array, "... shapes"]:
        """Returns the anchors whose cells hold the points, which are measured in cells."""
        cell = jnp.clip(points.astype(jnp.int32), 0, self.cells - 1)
        level, place = np.divmod(np.arange(len(self.shapes)), self.per_level)
        first = np.array([span.start for span in self.level_spans()])[level] + place
        return first + (cell[..., 1] * self.cells[:, 0] + cell[..., 0]) * self.per_level

    def _of_each_anchor(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the index of each anchor's shape, and the column and row of its cell."""
        shapes, cells = [], []
        for first in range(0, len(self.shapes), self.per_level):
            row, column, place = np.indices((*self.cells[first, ::-1], self.per_level))
            shapes.append(first + place.ravel())
            cells.append(np.stack([column.ravel(), row.ravel()], 1))
        return np.concatenate(shapes), np.concatenate(cells).astype(np.float32)


class AssignmentConfig(Config):
    """Chooses the anchor shapes that are responsible for each object."""

    by: Literal["iou", "ratio"] = setting(
        "How the fit of a shape to an object is measured: by their IoU around a common centre, or "
        "by the worse of the ratios of their widths and heights, smaller over larger.",
        default="iou",
    )
    also_from: float | None = setting(
        "Besides its best shape, an object gets those that fit at least this well. With null, it "
        "gets only the best.",
        default=0.4,
        gt=0,
        le=1,
    )
    always_best: bool = setting(
        "Whether an object gets its best shape even if that fits less well than `also_from`. "
        "Otherwise such an object is not learned.",
        default=True,
    )
    neighbours: bool = setting(
        "Whether an object also goes to the adjacent cells that `scale_xy` lets reach its centre. "
        "It needs the scaled loss.",
        default=False,
    )

    def inert_settings(self) -> dict[str, str]:
        return {"always_best": "also_from is null"} if self.also_from is None else {}

    def chosen(
        self, sides: Float[Array, "n 2"], shapes: Float[np.ndarray, "shapes 2"]
    ) -> Bool[Array, "n shapes"]:
        """Returns a mask of the shapes that are assigned to each object."""
        smaller, larger = jnp.minimum(sides[:, None], shapes), jnp.maximum(sides[:, None], shapes)
        if self.by == "ratio":
            fit = (smaller / larger).min(-1)
        else:
            fit = smaller.prod(-1) / (sides.prod(-1)[:, None] + shapes.prod(-1) - smaller.prod(-1))
        is_best = fit.argmax(1)[:, None] == np.arange(len(shapes))
        if self.also_from is None:
            return is_best
        return (is_best & self.always_best) | (fit >= self.also_from)


def centred(boxes: Float[Array, "... 4"], size: tuple[int, int]) -> Float[Array, "... 4"]:
    """Converts (y0, x0, y1, x1) in pixels to (x, y, w, h) in fractions of the image."""
    start, stop = (x[..., ::-1] / np.array(size[::-1], np.float32) for x in jnp.split(boxes, 2, -1))
    return jnp.concatenate([(start + stop) / 2, stop - start], -1)


def corners(boxes: Float[Array, "... 4"], size: tuple[int, int] = (1, 1)) -> Float[Array, "... 4"]:
    """Converts (x, y, w, h) in fractions of the image to (y0, x0, y1, x1) in pixels."""
    centre, sides = (x[..., ::-1] * np.array(size, np.float32) for x in jnp.split(boxes, 2, -1))
    return jnp.concatenate([centre - sides / 2, centre + sides / 2], -1)
