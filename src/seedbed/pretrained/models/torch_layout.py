"""Renames PyTorch tensors by a converter's table, and transposes them into Seedbed's layouts."""

import re
from collections.abc import Mapping

import numpy as np

NameTable = Mapping[str, str]
"""Maps a regular expression for a PyTorch module's name to that module's path in the model."""

PYTORCH_NORM = {"unbiased_moving_variance": True}
"""The settings with which Seedbed's batch norm behaves as PyTorch's does."""

_PARAMETER_NAMES = {"weight": "scale", "running_mean": "mean", "running_var": "variance"}


def convert_torch_tensors(
    tensors: Mapping[str, np.ndarray], modules: NameTable
) -> dict[str, np.ndarray]:
    r"""Converts the tensors of linear, convolution and norm layers.

    `modules` maps patterns to paths, such as `r"layers\.(\d+)"` to `r"backbone/block\1"`. A weight
    with two or more axes becomes a `kernel` of shape (..., inputs, outputs). A tensor that matches
    no pattern keeps its name, so that loading reports it, even if only the backbone is loaded.
    """
    arrays = {}
    for name, tensor in tensors.items():
        module, _, parameter = name.rpartition(".")
        if parameter == "num_batches_tracked":
            continue
        path = path_of(module, modules)
        if path is None:
            arrays[f"backbone/{name}"] = tensor
        elif parameter == "weight" and tensor.ndim >= 2:
            arrays[f"{path}/kernel"] = tensor.transpose(*range(2, tensor.ndim), 1, 0)
        else:
            arrays[f"{path}/{_PARAMETER_NAMES.get(parameter, parameter)}"] = tensor
    return arrays


def with_dense_kernels(arrays: Mapping[str, np.ndarray], *layers: str) -> dict[str, np.ndarray]:
    """Turns 1x1 convolutions into dense layers, where a layer's path ends in one of `layers`."""
    endings = tuple(f"/{layer}/kernel" for layer in layers)
    return {
        path: array[0, 0] if path.endswith(endings) and array.shape[:-2] == (1, 1) else array
        for path, array in arrays.items()
    }


def path_of(module: str, modules: NameTable) -> str | None:
    """Returns the path that the first matching pattern gives a module, or None."""
    for pattern, path in modules.items():
        if match := re.fullmatch(pattern, module):
            return match.expand(path)
    return None
