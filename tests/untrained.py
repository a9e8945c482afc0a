"""Models with random weights, which cost no training."""

import numpy as np

import seedbed
from seedbed.exports import write_safetensors
from seedbed.exports.shareable import shareable_settings
from seedbed.nn import Blueprint
from seedbed.resolve.experiment import resolve
from seedbed.training.job import fill_in_from_data


def untrained(folder, recipe, *overrides, data=None):
    """Its weights are far enough from their start for every part to matter."""
    config, splits = resolve(recipe, overrides, data)
    if config.data.train:
        config = fill_in_from_data(config, splits)
    blueprint = Blueprint(config.task.build().build_model)
    rng = np.random.default_rng(1)
    arrays = {}
    for path, x in (blueprint.param_shapes | blueprint.buffer_shapes).items():
        is_factor = path.endswith(("/scale", "/variance"))
        deviation = np.prod(x.shape[:-1]) ** -0.5 if path.endswith("/kernel") else 0.1
        arrays[path] = np.float32(rng.normal(is_factor, deviation, x.shape))
    about = shareable_settings(config) | {"step": 1}
    return seedbed.load(write_safetensors(folder / "in.safetensors", arrays, about))
