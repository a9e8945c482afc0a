"""Weights that follow from a tensor's kind and shape, so that two frameworks need no name map."""

import numpy as np

_CENTRES = {"bias": 0, "mean": 0, "scale": 1, "variance": 1}


def shaped_weights(kind, shape):
    sides = [side for side in shape if side > 1]
    rng = np.random.default_rng([len(kind), *sides])
    if kind == "kernel":
        return np.float32(rng.normal(size=shape) / np.prod(shape[:-1]) ** 0.5)
    return np.float32(_CENTRES[kind] + rng.uniform(-0.2, 0.2, shape))
