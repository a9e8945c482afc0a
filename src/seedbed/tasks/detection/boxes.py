"""Operations on boxes, which are (y0, x0, y1, x1) in pixels.

Boxes are always float32, because an area would overflow float16.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

Boxes = Float[Array, "... 4"]
Weights = tuple[float, float, float, float]

_UNWEIGHTED = (1.0, 1.0, 1.0, 1.0)
_MAX_LOG_SCALE = math.log(1000 / 16)
_TINY = 1e-8


def area(boxes: Boxes) -> Float[Array, "..."]:
    """Returns the area of each box."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def iou(a: Float[Array, "n 4"], b: Float[Array, "m 4"]) -> Float[Array, "n m"]:
    """Returns the intersection over union of every pair of boxes. It is 0 for an empty box."""
    a, b = a.astype(jnp.float32)[:, None], b.astype(jnp.float32)[None]

    def overlap_along(axis: int) -> Array:
        start = jnp.maximum(a[..., axis], b[..., axis])
        stop = jnp.minimum(a[..., axis + 2], b[..., axis + 2])
        return jnp.maximum(stop - start, 0)

    height, width = overlap_along(0), overlap_along(1)
    return height * width / jnp.maximum(area(a) + area(b) - height * width, _TINY)


def generalised_iou(a: Boxes, b: Boxes) -> Float[Array, "..."]:
    """Returns the IoU less the share of the enclosing box that neither covers. Axes broadcast."""
    (a_start, a_stop), (b_start, b_stop) = jnp.split(a, 2, -1), jnp.split(b, 2, -1)
    inner = jnp.maximum(jnp.minimum(a_stop, b_stop) - jnp.maximum(a_start, b_start), 0)
    outer = jnp.maximum(a_stop, b_stop) - jnp.minimum(a_start, b_start)
    overlap, enclosing = (sides[..., 0] * sides[..., 1] for sides in (inner, outer))
    union = area(a) + area(b) - overlap
    return overlap / jnp.maximum(union, _TINY) - (enclosing - union) / jnp.maximum(enclosing, _TINY)


def to_centred(boxes: Boxes) -> Float[Array, "... 4"]:
    """Returns each box as its centre's y and x, its height and its width."""
    return jnp.concatenate(_centre_and_size(boxes), -1)


def from_centred(centred: Float[Array, "... 4"]) -> Boxes:
    """Returns the corners of boxes that are given by their centres and sizes."""
    centre, half = centred[..., :2], centred[..., 2:] / 2
    return jnp.concatenate([centre - half, centre + half], -1)


def clip(boxes: Boxes, size: tuple[int, int]) -> Boxes:
    """Clips boxes to an image of this height and width."""
    return jnp.clip(boxes, 0, np.array([*size, *size], np.float32))


def encode(boxes: Boxes, anchors: Boxes, weights: Weights = _UNWEIGHTED) -> Float[Array, "... 4"]:
    """Returns the codes (dy, dx, dh, dw) that move the anchors onto the boxes.

    The codes are finite even for empty boxes.
    """
    centre, size = _centre_and_size(boxes)
    anchor_centre, anchor_size = _centre_and_size(anchors)
    size, anchor_size = jnp.maximum(size, _TINY), jnp.maximum(anchor_size, _TINY)
    codes = jnp.concatenate(
        [(centre - anchor_centre) / anchor_size, jnp.log(size / anchor_size)], -1
    )
    return codes * np.array(weights, np.float32)


def decode(codes: Float[Array, "... 4"], anchors: Boxes, weights: Weights = _UNWEIGHTED) -> Boxes:
    """Applies codes to anchors, which is the inverse of `encode`."""
    codes = codes.astype(jnp.float32) / np.array(weights, np.float32)
    anchor_centre, anchor_size = _centre_and_size(anchors)
    centre = anchor_centre + codes[..., :2] * anchor_size
    half = jnp.exp(jnp.minimum(codes[..., 2:], _MAX_LOG_SCALE)) * anchor_size / 2
    return jnp.concatenate([centre - half, centre + half], -1)


def _centre_and_size(boxes: Any) -> tuple[Array, Array]:
    size = boxes[..., 2:] - boxes[..., :2]
    return boxes[..., :2] + size / 2, size
