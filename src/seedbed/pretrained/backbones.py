"""Adapts a backbone's arrays to a new image size or to video, whatever the task."""

import contextlib
import logging
import math
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from PIL import Image

from seedbed.config.base import Tree
from seedbed.experiment.init import Inflation, Interpolation
from seedbed.pretrained.weights import Pretrained, Shapes

logger = logging.getLogger(__name__)

REPRESENTATION = "backbone/representation/"
"""The optional last layer of a ViT. A head that was trained on top of it is useless without it."""

TOP = "backbone/top/"
"""The layers around a backbone's pooling. See `BackboneConfig.build_for_classifier`."""

_MAX_LEVEL = 10
_REGISTERS = "backbone/registers"
_POSITIONS = "backbone/positions"
_TOKEN = "backbone/token"
_PATCHES = "backbone/embedding/kernel"


def resized_positions(
    weights: Pretrained, shapes: Shapes, task: Tree, method: Interpolation
) -> dict[str, np.ndarray]:
    """Returns a ViT's position embeddings at the model's image size, if only that size differs."""
    table = weights.arrays.get(_POSITIONS)
    if table is None or table.ndim != 2 or table.shape[1:] != shapes.get(_POSITIONS, ())[1:]:
        return {}
    tokens = int(_TOKEN in shapes)
    patch = shapes.get(_PATCHES, (1,))[0]
    old = _patch_grid(weights.task, patch, len(table) - tokens)
    new = _patch_grid(task, patch, shapes[_POSITIONS][0] - tokens)
    if not (old and new) or old == new:
        return {}
    logger.info("The position embeddings are resized from %d x %d to %d x %d.", *old, *new)
    # The libraries that publish models with registers antialias when they resize.
    antialias = _REGISTERS in shapes
    rows = _resize_matrix(old[0], new[0], method, antialias)
    columns = _resize_matrix(old[1], new[1], method, antialias)
    grid = table[tokens:].astype(np.float64).reshape(*old, -1)
    grid = np.einsum("ab,cd,bdw->acw", rows, columns, grid, optimize=True)
    return {_POSITIONS: np.concatenate([table[:tokens], grid.reshape(-1, table.shape[1])])}


def inflated_kernels(
    arrays: Mapping[str, np.ndarray], shapes: Shapes, method: Inflation
) -> dict[str, np.ndarray]:
    """Returns 3D versions of the 2D kernels that lack only the model's time axis."""
    kernels = {}
    for path, kernel in arrays.items():
        if len(shapes.get(path, ())) == 5 and shapes[path][1:] == kernel.shape:
            frames = shapes[path][0]
            if method == "mean":
                frame_weights = np.full(frames, 1 / frames)
            else:
                frame_weights = np.eye(frames)[frames // 2]
            kernels[path] = np.multiply.outer(frame_weights.astype(np.float32), kernel)
    return kernels


def without_video_layers(shapes: Shapes) -> dict[str, tuple[int, ...]]:
    """Leaves out the layers of a video backbone that no image backbone can supply."""
    return {path: shape for path, shape in shapes.items() if "/self_gate/" not in path}


def _patch_grid(task: Any, patch: int, patches: int) -> tuple[int, int] | None:
    """Returns the rows and columns of patches, from the image size or else as a square.

    A detector pads its images to a multiple of its top level's stride. DINOv2 is published with
    the positions of larger images than its processor gives.
    """
    with contextlib.suppress(KeyError, TypeError, ValueError):
        height, width = map(int, task["image"]["size"])
        for level in range(_MAX_LEVEL + 1):
            rows, columns = ((side + -side % 2**level) // patch for side in (height, width))
            if rows * columns == patches > 0:
                return rows, columns
    side = math.isqrt(max(patches, 0))
    return (side, side) if side * side == patches > 0 else None


def _resize_matrix(old: int, new: int, method: Interpolation, antialias: bool) -> np.ndarray:
    """Returns the (new, old) matrix that resizes one axis."""
    if method == "bicubic" and antialias:
        identity = Image.fromarray(np.eye(old, dtype=np.float32))
        return np.asarray(identity.resize((old, new), Image.Resampling.BICUBIC))
    if method == "bicubic":
        return cv2.resize(np.eye(old), (old, new), interpolation=cv2.INTER_CUBIC)
    return np.maximum(1 - np.abs(np.linspace(0, old - 1, new)[:, None] - np.arange(old)), 0)
