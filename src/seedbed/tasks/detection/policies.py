"""Applies RandAugment and AutoAugment to an image together with its boxes and masks."""

import cv2
import numpy as np
from jaxtyping import Float

from seedbed.data import pixel_ops as ops
from seedbed.data.distortions import DrawnOperations
from seedbed.data.objects import masks
from seedbed.data.objects.annotations import Objects

# At full magnitude, `shift_objects` moves the content of a third of the boxes by 120 pixels.
_SHIFTED_SHARE = 1 / 3
_SHIFT = 120


def distorted(
    policy: DrawnOperations, image: np.ndarray, objects: Objects, rng: np.random.Generator
) -> tuple[np.ndarray, Objects]:
    """Applies the operations that a policy draws. Objects that leave the image are dropped."""
    image = ops.to_bytes(image)
    size = image.shape[:2]
    reflect = policy.fill == "reflect"
    for name, magnitude in policy.draw(rng):
        signed_level = magnitude / 10 * rng.choice((-1, 1))
        if source_of := policy.warp_of(name, signed_level, size):
            image = ops.warp(image, source_of, reflect)
            objects = objects._replace(
                boxes=warped_boxes(objects.boxes, source_of),
                masks=[_warped_mask(mask, source_of, size) for mask in objects.masks],
            ).within(size)
        elif name == "shift_objects":
            image = _with_shifted_objects(image, objects.boxes, signed_level, reflect, rng)
        else:
            image = policy.apply(name, magnitude, image, rng)
    return image, objects


def warped_boxes(
    boxes: Float[np.ndarray, "n 4"], source_of: list[list[float]]
) -> Float[np.ndarray, "n 4"]:
    """Returns the upright box around each box's corners after `pixel_ops.warp`."""
    forward = cv2.invertAffineTransform(np.array(source_of, np.float64))
    # The warp counts from the middle of the first pixel, and a box from its edge.
    corners = boxes[:, [[1, 0], [3, 0], [1, 2], [3, 2]]] - 0.5
    moved = (corners @ forward[:, :2].T + forward[:, 2] + 0.5)[..., ::-1]
    return np.concatenate([moved.min(1), moved.max(1)], 1)


def _warped_mask(
    mask: object, source_of: list[list[float]], size: tuple[int, int]
) -> np.ndarray | None:
    if mask is None:
        return None
    warped = ops.warp(masks.decode(mask, size), source_of, reflect=False)
    return (warped == 1).astype(np.uint8)  # What the warp uncovers is grey, and not 1.


def _with_shifted_objects(
    image: np.ndarray,
    boxes: Float[np.ndarray, "n 4"],
    signed_level: float,
    reflect: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Moves the pixels inside some of the boxes up or down. The boxes stay where they are."""
    image = image.copy()
    source_of: list[list[float]] = [[1, 0, 0], [0, 1, _SHIFT * signed_level]]
    for top, left, bottom, right in rng.permutation(boxes).astype(int):
        content = image[top : bottom + 1, left : right + 1]
        if rng.random() < _SHIFTED_SHARE * abs(signed_level):
            content[:] = ops.warp(np.ascontiguousarray(content), source_of, reflect)
    return image
