"""Darknet's `.weights` files, under Seedbed's paths.

After a short header come the convolutions in the order of the network, with no names or shapes:
each one's biases, its norm's scales, means and variances, and its kernel as (out, in, row, column).
So the model gives the shapes, and only the file's size and its variances can show a misfit.
"""

import contextlib
import logging
import math
import os
import re
from typing import Any, NamedTuple

import numpy as np

from seedbed.checkpoints.pretrained import Pretrained, Shapes
from seedbed.errors import InputError

logger = logging.getLogger(__name__)

CONVENTIONS: dict[str, Any] = {
    "image.mean": [0, 0, 0],
    "image.std": [1, 1, 1],
    **{f"{part}.padding": "symmetric" for part in ("backbone", "neck")},
    **{f"{part}.norm.epsilon": 1e-5 for part in ("backbone", "neck")},
}
_NAME = re.compile(r"\.(weights|backup|conv\.[0-9]+)$", re.IGNORECASE)
_ORDER = (
    *("backbone", "neck", "head", "stem", "stage", "top", "down", "bypass", "enter", "lateral"),
    *("block", "reduce", "expand", "leave", "join", "unit", "descent", "ascent"),
)
_CURE = "Use the backbone, neck and levels that it was trained with."


class _Layer(NamedTuple):
    """The paths of its tensors in the file's order, the kernel last."""

    paths: list[str]
    kernel: tuple[int, ...]

    @property
    def is_head(self) -> bool:
        return len(self.paths) == 2

    @property
    def size(self) -> int:
        return math.prod(self.kernel) + (len(self.paths) - 1) * self.kernel[-1]


def is_darknet_file(location: str) -> bool:
    """By name, since the format has no mark. A safetensors file has one, and may have any name."""
    if not (_NAME.search(location) and os.path.isfile(location)):
        return False
    with contextlib.suppress(OSError), open(location, "rb") as file:
        return file.read(9)[8:] != b"{"
    return True


def read_darknet(file: str, shapes: Shapes, whole: bool) -> Pretrained:
    """`shapes` are the model's. Unless they are `whole`, the file may go on after them."""
    values, layers = _values_in(file), _layers(file, shapes)
    ends = np.cumsum([layer.size for layer in layers]).tolist()
    needed = sum(x.size for x in layers if x.paths[0].startswith("backbone/"))
    if len(values) >= needed and len(values) in ends:  # Such as yolov4.conv.137.
        layers = layers[: ends.index(len(values)) + 1]
    elif whole or len(values) < needed:
        layers = _with_the_files_heads(file, layers, len(values))

    arrays, start = {}, 0
    for layer in layers:
        *window, inputs, outputs = layer.kernel
        for path in layer.paths[:-1]:
            arrays[path], start = np.array(values[start : start + outputs]), start + outputs
            if path.endswith("variance") and not (arrays[path] >= 0).all():
                raise InputError(f"{file}: is for another model: {path} is negative. {_CURE}")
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
    return Pretrained(arrays, CONVENTIONS, _CURE, is_partial=True)


def _values_in(file: str) -> np.ndarray:
    try:
        version, size = np.fromfile(file, "<i4", 3).tolist(), os.path.getsize(file)
        if len(version) == 3 and all(0 <= n < 1000 for n in version) and size > 20 and not size % 4:
            # The count of images seen has had 64 bits since version 0.2.
            return np.memmap(file, "<f4", "r", 20 if 10 * version[0] + version[1] >= 2 else 16)
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error.strerror}.") from error
    raise InputError(f"{file}: is not a whole Darknet weights file. Download it again.")


def _layers(file: str, shapes: Shapes) -> list[_Layer]:
    kernels, layers = [path for path in shapes if path.endswith("/kernel")], {}
    goes_up = any(path.startswith("neck/ascent") for path in kernels)
    for kernel in kernels:
        unit = kernel.removesuffix("/kernel").removesuffix("/conv")
        norm = [f"{unit}/norm/{name}" for name in ("bias", "scale", "mean", "variance")]
        paths = [*(norm if kernel.endswith("/conv/kernel") else [f"{unit}/bias"]), kernel]
        layers[_place(unit, goes_up)] = _Layer(paths, shapes[kernel])
    if not layers or {path for layer in layers.values() for path in layer.paths} != shapes.keys():
        raise InputError(
            f"{file}: Darknet's weights fit only the backbones darknet and darknet_tiny, alone or "
            "in YOLO. Set task.backbone, or init.part=backbone."
        )
    return [layers[place] for place in sorted(layers)]


def _place(unit: str, goes_up: bool) -> tuple[tuple[int, ...], ...]:
    """Sorts as Darknet's layers do: each output follows the last mixing of its level."""
    parts = [(name, int(number or 0)) for name, number in re.findall(r"([a-z_]+)([0-9]*)", unit)]
    ranks = [(_ORDER.index(name) if name in _ORDER else -1, number) for name, number in parts]
    if parts[0][0] not in ("neck", "per_class"):
        return tuple(ranks)
    name, level = parts[1]
    is_ascending = goes_up and name != "descent"
    step = {"output": 1, "scores": 2}.get(name, 0)
    return (_ORDER.index("neck"), is_ascending, level if is_ascending else -level, step), *ranks[2:]


def _with_the_files_heads(file: str, layers: list[_Layer], count: int) -> list[_Layer]:
    """Their width is all that the number of classes changes."""
    fixed = sum(layer.size for layer in layers if not layer.is_head)
    per_output = sum(layer.size // layer.kernel[-1] for layer in layers if layer.is_head)
    if not per_output or count <= fixed or (count - fixed) % per_output:
        raise InputError(
            f"{file}: has {count:,} numbers, and the model {sum(x.size for x in layers):,}. It is "
            f"cut short, or for another model. {_CURE} If only the backbone is the same, set "
            "init.part=backbone."
        )
    outputs = (count - fixed) // per_output
    return [x._replace(kernel=(*x.kernel[:-1], outputs)) if x.is_head else x for x in layers]
