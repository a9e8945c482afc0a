"""Weights from elsewhere, and how they are fitted to a model."""

import logging
import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

from seedbed.chunked import Chunked, chunks_of
from seedbed.config.base import Tree
from seedbed.errors import InputError, some_of

logger = logging.getLogger(__name__)

Shapes = Mapping[str, tuple[int, ...]]
Interpolation = Literal["bicubic", "bilinear"]
Inflation = Literal["centre", "mean"]

_POSITIONS, _TOKEN, _PATCHES = "backbone/positions", "backbone/token", "backbone/embedding/kernel"
_REPRESENTATION, _HEAD, _NOISE = "backbone/representation/", "head/", "noise/"
_PER_CLASS = "per_class/"  # A detector's last layers.


class Pretrained(NamedTuple):
    arrays: dict[str, np.ndarray]
    """By Seedbed's paths."""
    task: Tree = {}
    """The settings of the task that they were trained in, as far as those are known.

    Where that is only some conventions, they stand by their dotted names.
    """
    cure: str = "Set the model to match."
    """For a backbone that does not fit."""
    is_partial: bool = False
    """Their reader has seen to it that only the model's last layers are missing."""
    is_own: bool = False
    """They come from a Seedbed run or its export, so `task` lists every setting."""


def parts_to_reset(arrays: Mapping[str, np.ndarray], shapes: Shapes) -> dict[str, str]:
    """The layers above the features that cannot carry over, each with the reason."""

    def is_on_one_side(part: str) -> bool:
        theirs, ours = (any(path.startswith(part) for path in side) for side in (arrays, shapes))
        return theirs != ours

    if is_on_one_side(_REPRESENTATION):
        reason = "only one of the two models has a representation layer"
        return dict.fromkeys((_REPRESENTATION, "head_norm/", _HEAD, _NOISE), reason)
    scores = [path for path in shapes if path.startswith(f"{_PER_CLASS}scores") and path in arrays]
    if any(arrays[path].shape[-1:] != shapes[path][-1:] for path in scores):
        return {_PER_CLASS: "it was made for another number of classes or anchors"}
    bias, kernel = arrays.get("head/bias"), arrays.get("head/kernel")
    if bias is not None and kernel is not None and "head/kernel" in shapes:
        inputs, outputs = shapes["head/kernel"]
        if kernel.shape == (inputs, *bias.shape) and bias.size != outputs:
            reason = f"it was made for {bias.size:,} classes, and the model has {outputs:,}"
            return dict.fromkeys((_HEAD, _NOISE), reason)
    return (
        {_NOISE: "only one of the two heads is heteroscedastic"} if is_on_one_side(_NOISE) else {}
    )


def misfits_in(arrays: Mapping[str, np.ndarray], shapes: Shapes) -> dict[str, str]:
    """The paths that are missing, misshapen or left over, each with its fault."""
    misfits = dict.fromkeys(arrays.keys() - shapes.keys(), "has no place in the model")
    for path, shape in shapes.items():
        if path not in arrays:
            misfits[path] = "is missing"
        elif arrays[path].shape != shape:
            misfits[path] = f"is {arrays[path].shape}, not {shape}"
    return misfits


def refuse_misfits(name: str, weights: Pretrained, shapes: Shapes) -> None:
    """Every tensor must be there, fit and be finite, and none may be left over."""
    arrays = weights.arrays
    misfits = misfits_in(arrays, shapes)
    if misfits or not shapes:
        has_backbone = any(path.startswith("backbone/") for path in shapes)
        only_the_head = has_backbone and not any(path.startswith("backbone/") for path in misfits)
        listed = some_of([f"{path} {fault}" for path, fault in sorted(misfits.items())], 4, "; ")
        raise InputError(
            f"{name}: does not fit the model: {listed or 'it has no backbone'}. "
            + ("Set init.part=backbone." if only_the_head else weights.cure)
        )
    if broken := [path for path, x in arrays.items() if not _is_finite(x)]:
        raise InputError(f"{name}: {some_of(broken, 3)} is not finite. Use other weights.")


def resized_positions(
    weights: Pretrained, shapes: Shapes, task: Tree, method: Interpolation
) -> dict[str, np.ndarray]:
    """A ViT's position embeddings for the model's image size, if that is all that differs."""
    table, tokens = weights.arrays.get(_POSITIONS), int(_TOKEN in shapes)
    if table is None or table.ndim != 2 or table.shape[1:] != shapes.get(_POSITIONS, ())[1:]:
        return {}
    patch = shapes.get(_PATCHES, (1,))[0]
    old = _grid(weights.task, patch, len(table) - tokens)
    new = _grid(task, patch, shapes[_POSITIONS][0] - tokens)
    if not (old and new) or old == new:
        return {}
    logger.info("The position embeddings are resized from %d x %d to %d x %d.", *old, *new)
    rows, columns = (_resampling(n, m, method) for n, m in zip(old, new, strict=True))
    grid = table[tokens:].astype(np.float64).reshape(*old, -1)
    grid = np.einsum("ab,cd,bdw->acw", rows, columns, grid, optimize=True)
    return {_POSITIONS: np.concatenate([table[:tokens], grid.reshape(-1, table.shape[1])])}


def inflated(
    arrays: Mapping[str, np.ndarray], shapes: Shapes, method: Inflation
) -> dict[str, np.ndarray]:
    """An image model's kernels, for those of a video model that differ only in spanning time."""
    found = {}
    for path, kernel in arrays.items():
        if len(shapes.get(path, ())) == 5 and shapes[path][1:] == kernel.shape:
            frames = shapes[path][0]
            shares = (
                np.full(frames, 1 / frames) if method == "mean" else np.eye(frames)[frames // 2]
            )
            found[path] = np.multiply.outer(shares.astype(np.float32), kernel)
    return found


def _is_finite(array: np.ndarray | Chunked) -> bool:
    if isinstance(array, Chunked):
        return all(np.isfinite(array[rows]).all() for rows in chunks_of(array))
    return bool(np.isfinite(array).all())


def _grid(task: Any, patch: int, patches: int) -> tuple[int, int] | None:
    """Without a stated image size, the grid is taken to be square."""
    try:
        rows, columns = (int(side) // patch for side in task["image"]["size"])
    except (KeyError, TypeError, ValueError):
        rows = columns = math.isqrt(max(patches, 0))
    return (rows, columns) if rows * columns == patches > 0 else None


def _resampling(old: int, new: int, method: Interpolation) -> np.ndarray:
    """The (new, old) matrix that resizes one axis."""
    if method == "bicubic":
        return cv2.resize(np.eye(old), (old, new), interpolation=cv2.INTER_CUBIC)
    return np.maximum(1 - np.abs(np.linspace(0, old - 1, new)[:, None] - np.arange(old)), 0)
