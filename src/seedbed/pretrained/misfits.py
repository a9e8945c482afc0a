"""Finds and reports the arrays that do not fit a model."""

from collections.abc import Mapping

import numpy as np

from seedbed.chunked import Chunked, chunks_of
from seedbed.errors import InputError, some_of
from seedbed.pretrained.weights import BACKBONE, Pretrained, Shapes


def find_misfits(arrays: Mapping[str, np.ndarray], shapes: Shapes) -> dict[str, str]:
    """Returns the paths that are missing, misshapen or unexpected, each with what is wrong."""
    misfits = dict.fromkeys(arrays.keys() - shapes.keys(), "has no place in the model")
    for path, shape in shapes.items():
        if path not in arrays:
            misfits[path] = "is missing"
        elif arrays[path].shape != shape:
            misfits[path] = f"is {arrays[path].shape}, not {shape}"
    return misfits


def describe_misfits(misfits: Mapping[str, str]) -> str:
    """Lists the first few misfits for a message."""
    return some_of([f"{path} {problem}" for path, problem in sorted(misfits.items())], 4, "; ")


def refuse_misfits(location: str, weights: Pretrained, shapes: Shapes) -> None:
    """Raises an error unless the arrays are exactly the model's, and all are finite."""
    misfits = find_misfits(weights.arrays, shapes)
    if misfits or not shapes:
        has_backbone = any(path.startswith(BACKBONE) for path in shapes)
        backbone_fits = has_backbone and not any(path.startswith(BACKBONE) for path in misfits)
        problems = describe_misfits(misfits) or "it has no backbone"
        hint = "Set init.part=backbone." if backbone_fits else weights.hint
        raise InputError(f"{location}: does not fit the model: {problems}. {hint}")
    if broken := not_finite(weights.arrays):
        raise InputError(f"{location}: {some_of(broken, 3)} is not finite. Use other weights.")


def not_finite(arrays: Mapping[str, np.ndarray]) -> list[str]:
    """Returns the names of the arrays that hold a NaN or an infinity."""
    return [name for name, array in arrays.items() if not _is_finite(array)]


def _is_finite(array: np.ndarray | Chunked) -> bool:
    if isinstance(array, Chunked):
        return all(np.isfinite(array[rows]).all() for rows in chunks_of(array))
    return bool(np.isfinite(array).all())
