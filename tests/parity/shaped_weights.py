"""Weights that follow from a tensor's kind and shape, so that two frameworks need no name map."""

import numpy as np

_CENTRES = {"bias": 0, "mean": 0, "scale": 1, "variance": 1}


def shaped_weights(kind, shape):
    sides = [side for side in shape if side > 1]
    rng = np.random.default_rng([len(kind), *sides])
    if kind == "kernel":
        return np.float32(rng.normal(size=shape) / np.prod(shape[:-1]) ** 0.5)
    return np.float32(_CENTRES[kind] + rng.uniform(-0.2, 0.2, shape))


def darknet_file(convolutions, version=(0, 2, 5)):
    """Random weights for convolutions given as (outputs, inputs, window, has a norm)."""
    rng, parts = np.random.default_rng(0), []
    for outputs, inputs, window, has_norm in convolutions:
        centres = (0, 1, 0, 1) if has_norm else (0,)
        parts += [centre + rng.uniform(-0.2, 0.2, outputs) for centre in centres]
        parts.append(rng.normal(size=outputs * inputs * window**2) * 1.1 / window / inputs**0.5)
    images_seen = bytes(8 if version >= (0, 2) else 4)
    return np.int32(version).tobytes() + images_seen + np.float32(np.concatenate(parts)).tobytes()
