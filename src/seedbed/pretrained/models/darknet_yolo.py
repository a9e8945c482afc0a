"""Converts the YOLO models that Darknet trains, and their backbones.

The file holds the convolutions in the order of the network, with no names or shapes:
each one's biases, its norm's scales, means and variances, and its kernel as (out, in, row, column).
So the model gives the shapes, and only the file's size and its variances can show a misfit.
"""

import logging
import math
import re
from typing import Any, NamedTuple

import numpy as np

from seedbed.errors import InputError
from seedbed.pretrained.weights import Pretrained, Shapes

logger = logging.getLogger(__name__)

CONVENTIONS: dict[str, Any] = {
    "image.mean": [0, 0, 0],
    "image.std": [1, 1, 1],
    "backbone.padding": "symmetric",
    "neck.padding": "symmetric",
    "backbone.norm.epsilon": 1e-5,
    "neck.norm.epsilon": 1e-5,
}
"""The settings that all of Darknet's weights were trained with."""

_ORDER = (
    *("backbone", "neck", "head", "stem", "stage", "top", "down", "bypass", "enter", "lateral"),
    *("block", "reduce", "expand", "leave", "join", "unit", "descent", "ascent"),
)
_HINT = "Use the backbone, neck and levels that it was trained with."


class _Layer(NamedTuple):
    """One convolution. `paths` lists its tensors in the file's order, with the kernel last."""

    paths: list[str]
    kernel: tuple[int, ...]

    @property
    def is_head(self) -> bool:
        """Whether this is an output layer, which has a bias in place of a norm."""
        return len(self.paths) == 2

    @property
    def size(self) -> int:
        """The number of values that the layer takes up in the file."""
        return math.prod(self.kernel) + (len(self.paths) - 1) * self.kernel[-1]


def convert(file: str, values: np.ndarray, shapes: Shapes, whole: bool) -> Pretrained:
    """Cuts the file's values into `shapes`. Values may be left over unless the model is `whole`."""
    if whole and any(re.match("neck/.*/bypass/", path) for path in shapes):
        raise InputError(
            f"{file}: Seedbed does not read a CSP neck from Darknet's weights. Set "
            "init.part=backbone."
        )
    layers = _layers(file, shapes)
    ends = np.cumsum([layer.size for layer in layers]).tolist()
    needed = sum(layer.size for layer in layers if layer.paths[0].startswith("backbone/"))
    if len(values) >= needed and len(values) in ends:  # Such as yolov4.conv.137.
        layers = layers[: ends.index(len(values)) + 1]
    elif whole or len(values) < needed:
        layers = _with_the_files_heads(file, layers, len(values))

    arrays = {}
    start = 0
    for layer in layers:
        *window, inputs, outputs = layer.kernel
        for path in layer.paths[:-1]:
            arrays[path] = np.array(values[start : start + outputs])
            start += outputs
            if path.endswith("variance") and not (arrays[path] >= 0).all():
                raise InputError(f"{file}: is for another model: {path} is negative. {_HINT}")
        kernel = values[start : start + math.prod(layer.kernel)].reshape(outputs, inputs, *window)
        arrays[layer.paths[-1]] = np.moveaxis(np.array(kernel), (0, 1), (-1, -2))
        start += kernel.size
    last = layers[-1].paths[-1]
    if last.startswith("per_class/") and arrays[last].shape == shapes[last]:
        logger.warning(
            "%s has no anchors or class names. Its head needs the task.anchors and task.scale_xy "
            "of its .cfg, and the classes in the order of its .names.",
            file,
        )
    return Pretrained(arrays, CONVENTIONS, _HINT, is_partial=True)


def _layers(file: str, shapes: Shapes) -> list[_Layer]:
    """Returns the model's convolutions in Darknet's order."""
    kernels = [path for path in shapes if path.endswith("/kernel")]
    layers = {}
    has_bottom_up_path = any(path.startswith("neck/ascent") for path in kernels)
    for kernel in kernels:
        unit = kernel.removesuffix("/kernel").removesuffix("/conv")
        if kernel.endswith("/conv/kernel"):
            vectors = [f"{unit}/norm/{name}" for name in ("bias", "scale", "mean", "variance")]
        else:
            vectors = [f"{unit}/bias"]
        layers[_sort_key(unit, has_bottom_up_path)] = _Layer([*vectors, kernel], shapes[kernel])
    if not layers or {path for layer in layers.values() for path in layer.paths} != shapes.keys():
        raise InputError(
            f"{file}: Darknet's weights fit only the backbones darknet and darknet_tiny, alone or "
            "in YOLO. Set task.backbone, or init.part=backbone."
        )
    return [layers[key] for key in sorted(layers)]


def _sort_key(unit: str, has_bottom_up_path: bool) -> tuple[tuple[int, ...], ...]:
    """Orders layers as Darknet does: each output follows the last neck block of its level."""
    parts = [(name, int(number or 0)) for name, number in re.findall(r"([a-z_]+)([0-9]*)", unit)]
    ranks = [(_ORDER.index(name) if name in _ORDER else -1, number) for name, number in parts]
    if parts[0][0] not in ("neck", "per_class"):
        return tuple(ranks)
    name, level = parts[1]
    is_ascending = has_bottom_up_path and name != "descent"
    step = {"output": 1, "scores": 2}.get(name, 0)
    return (_ORDER.index("neck"), is_ascending, level if is_ascending else -level, step), *ranks[2:]


def _with_the_files_heads(file: str, layers: list[_Layer], count: int) -> list[_Layer]:
    """Resizes the output layers to fill the file. Nothing else depends on the number of classes."""
    fixed = sum(layer.size for layer in layers if not layer.is_head)
    per_output = sum(layer.size // layer.kernel[-1] for layer in layers if layer.is_head)
    if not per_output or count <= fixed or (count - fixed) % per_output:
        raise InputError(
            f"{file}: has {count:,} numbers, and the model {sum(x.size for x in layers):,}. It is "
            f"cut short, or for another model. {_HINT} If only the backbone is the same, set "
            "init.part=backbone."
        )
    outputs = (count - fixed) // per_output
    return [
        layer._replace(kernel=(*layer.kernel[:-1], outputs)) if layer.is_head else layer
        for layer in layers
    ]
