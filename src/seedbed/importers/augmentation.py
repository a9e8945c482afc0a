"""The names that TensorFlow's stacks give RandAugment's operations."""

from typing import get_args

from seedbed.data.distortions import Operation


def operations_named(names: list[str]) -> list[str]:
    """From AutoContrast to auto_contrast. An unknown name stays, for validation to refuse."""
    ours = {name.replace("_", ""): name for name in get_args(Operation)}
    return [ours.get(name.lower(), name) for name in names]
