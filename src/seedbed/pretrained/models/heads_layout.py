"""Converts the attention kernels of Keras and Flax, which have an axis for the heads."""

import numpy as np

from seedbed.backbones.vit import VitConfig
from seedbed.task import TaskConfig


def heads_of(task: TaskConfig) -> int:
    """Returns the number of attention heads in the task's backbone, or 0 if that is no ViT."""
    backbone = getattr(task, "backbone", None)
    return backbone.sizes.heads if isinstance(backbone, VitConfig) else 0


def merged_heads(array: np.ndarray, axis: int, heads: int) -> np.ndarray:
    """Merges the axis of the heads with the next one.

    An array with another number of heads keeps its shape. Merged, it would fit and be wrong.
    """
    if array.shape[axis : axis + 1] != (heads,):
        return array
    return array.reshape(*array.shape[:axis], -1, *array.shape[axis + 2 :])
