"""Boxes as (y0, x0, y1, x1) in pixels. Always float32: an area overflows float16."""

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
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def iou(a: Float[Array, "n 4"], b: Float[Array, "m 4"]) -> Float[Array, "n m"]:
    """0 for an empty box."""
    a, b = a.astype(jnp.float32)[:, None], b.astype(jnp.float32)[None]
    height, width = (
        jnp.maximum(
            jnp.minimum(a[..., i + 2], b[..., i + 2]) - jnp.maximum(a[..., i], b[..., i]), 0
        )
        for i in (0, 1)
    )
    return height * width / jnp.maximum(area(a) + area(b) - height * width, _TINY)


def clip(boxes: Boxes, size: tuple[int, int]) -> Boxes:
    return jnp.clip(boxes, 0, np.array([*size, *size], np.float32))


def encode(boxes: Boxes, anchors: Boxes, weights: Weights = _UNWEIGHTED) -> Float[Array, "... 4"]:
    """(dy, dx, dh, dw), which move the anchors onto the boxes. Finite for empty ones too."""
    (centre, size), (origin, unit) = _centre_and_size(boxes), _centre_and_size(anchors)
    size, unit = jnp.maximum(size, _TINY), jnp.maximum(unit, _TINY)
    codes = jnp.concatenate([(centre - origin) / unit, jnp.log(size / unit)], -1)
    return codes * np.array(weights, np.float32)


def decode(codes: Float[Array, "... 4"], anchors: Boxes, weights: Weights = _UNWEIGHTED) -> Boxes:
    codes = codes.astype(jnp.float32) / np.array(weights, np.float32)
    origin, unit = _centre_and_size(anchors)
    centre = origin + codes[..., :2] * unit
    half = jnp.exp(jnp.minimum(codes[..., 2:], _MAX_LOG_SCALE)) * unit / 2
    return jnp.concatenate([centre - half, centre + half], -1)


def _centre_and_size(boxes: Any) -> tuple[Array, Array]:
    size = boxes[..., 2:] - boxes[..., :2]
    return boxes[..., :2] + size / 2, size
