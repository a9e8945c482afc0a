"""Renames and transposes tensors between PyTorch and Seedbed, by a converter's one table."""

import re
from collections.abc import Mapping

import numpy as np

NameTable = Mapping[str, str]
"""Maps a regular expression for a PyTorch module's name to that module's path in the model.

To be read backwards too, a pattern has only plain text and groups, and its path uses each group
that captures. Of several names for one path, the last is written, and an optional part is not.
"""

PYTORCH_NORM = {"unbiased_moving_variance": True}
"""The settings with which Seedbed's batch norm behaves as PyTorch's does."""

_PARAMETER_NAMES = {"weight": "scale", "running_mean": "mean", "running_var": "variance"}
_TORCH_NAMES = {ours: theirs for theirs, ours in _PARAMETER_NAMES.items()} | {"kernel": "weight"}
_CAPTURING_GROUP = r"\((?!\?)[^()]*\)"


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


def as_torch_tensors(arrays: Mapping[str, np.ndarray], modules: NameTable) -> dict[str, np.ndarray]:
    """Reverses `convert_torch_tensors`. An array that matches no pattern keeps its path."""
    tensors = {}
    for path, array in arrays.items():
        layer, _, parameter = path.rpartition("/")
        module = module_of(layer, modules)
        if module is None:
            tensors[path] = array
            continue
        if parameter == "kernel":
            array = array.transpose(-1, -2, *range(array.ndim - 2))
        tensors[f"{module}.{_TORCH_NAMES.get(parameter, parameter)}"] = array
    return tensors


def with_dense_kernels(arrays: Mapping[str, np.ndarray], *layers: str) -> dict[str, np.ndarray]:
    """Turns 1x1 convolutions into dense layers, where a layer's path ends in one of `layers`."""
    endings = tuple(f"/{layer}/kernel" for layer in layers)
    return {
        path: array[0, 0] if path.endswith(endings) and array.shape[:-2] == (1, 1) else array
        for path, array in arrays.items()
    }


def with_convolution_kernels(
    arrays: Mapping[str, np.ndarray], *layers: str
) -> dict[str, np.ndarray]:
    """Reverses `with_dense_kernels`."""
    endings = tuple(f"/{layer}/kernel" for layer in layers)
    return {path: x[None, None] if path.endswith(endings) else x for path, x in arrays.items()}


def path_of(module: str, modules: NameTable) -> str | None:
    """Returns the path that the first matching pattern gives a module, or None."""
    for pattern, path in modules.items():
        if match := re.fullmatch(pattern, module):
            return match.expand(path)
    return None


def module_of(path: str, modules: NameTable) -> str | None:
    """Reverses `path_of`: returns the name that the last matching entry gives a path, or None."""
    for pattern, template in reversed(list(modules.items())):
        if (module := _name_by(pattern, template, path)) is not None:
            return module
    return None


def _name_by(pattern: str, template: str, path: str) -> str | None:
    groups = re.findall(_CAPTURING_GROUP, pattern)
    of_paths = re.sub(r"\\(\d)", lambda n: f"(?P<g{n[1]}>{groups[int(n[1]) - 1]})", template)
    if not (match := re.fullmatch(of_paths, path)):
        return None
    name = re.sub(r"\(\?:[^()]*\)\?", "", pattern)
    name = re.sub(r"\(\?:(?:[^()]*\|)?([^()|]*)\)", r"\1", name)
    values = (match[f"g{number}"] for number in range(1, len(groups) + 1))
    return re.sub(_CAPTURING_GROUP, lambda _: next(values), name).replace("\\", "")
