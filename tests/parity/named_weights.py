"""Weights that follow from a PyTorch tensor's name and shape, so that none need be stored."""

import math
import zlib

import numpy as np


def named_weights(name, shape):
    """No two tensors are equal and none is constant, so that any mix-up changes the outputs."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    values = 2 * rng.random(shape, np.float32) - 1
    if name.endswith("weight") and len(shape) > 1:
        gain = 9 if "conv_dw" in name else 4  # On a small map, most of a window is padding.
        return values * np.float32(math.sqrt(gain / math.prod(shape[1:])))
    if name.endswith("se.conv_expand.bias"):
        return values + 1.5  # Half-closed gates would fade the image out within a few blocks.
    is_scale = name.endswith(("weight", "running_var"))
    return np.asarray(is_scale + (0.2 if len(shape) == 1 else 1) * values, np.float32)


def images(height, width):
    return np.random.default_rng(0).normal(size=(2, height, width, 3)).astype(np.float32)
