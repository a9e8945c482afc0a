"""Translates the names that TensorFlow libraries give to RandAugment's operations."""

from typing import get_args

from seedbed.data.distortions import Operation


def operations_named(names: list[str]) -> list[str]:
    """Returns Seedbed's names for the operations, such as `auto_contrast` for `AutoContrast`.

    An unknown name is returned unchanged, so that validation rejects it.
    """
    ours = {name.replace("_", ""): name for name in get_args(Operation)}
    return [ours.get(name.lower(), name) for name in names]
