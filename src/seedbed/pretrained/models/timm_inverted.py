"""Renames the blocks that timm's EfficientNets and MobileNets share."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from seedbed.config.base import Tree
from seedbed.pretrained.converter import Tensors
from seedbed.pretrained.models.timm_classifier import TimmClassifier
from seedbed.pretrained.models.torch_classifier import backbone_tensors, convert_classifier
from seedbed.pretrained.models.torch_layout import (
    PYTORCH_NORM,
    with_convolution_kernels,
    with_dense_kernels,
)

FROM_PYTORCH: Tree = {"norm": PYTORCH_NORM}
FROM_TENSORFLOW: Tree = {"norm": {**PYTORCH_NORM, "epsilon": 1e-3}, "padding": "same"}
"""The conventions of the models whose names start with tf_."""

_BLOCK = r"blocks\.(\d+)\.(\d+)\."
_PATH = r"stage\1/block\2/"
_MODULES = {
    r"conv_stem": "stem/unit/conv",
    r"bn1": "stem/unit/norm",
    _BLOCK + r"se\.conv_(reduce|expand)": _PATH + r"gate/\3",
    _BLOCK + r"dw_start\.(conv|norm)": _PATH + r"start/\3",
    _BLOCK + r"pw_exp\.(conv|norm)": _PATH + r"expand/\3",
    _BLOCK + r"dw_mid\.(conv|norm)": _PATH + r"depthwise/\3",
    _BLOCK + r"pw_proj\.(conv|norm)": _PATH + r"project/\3",
    _BLOCK + r"unit\.(conv|norm)": _PATH + r"unit/\3",
    r"conv_head": "top/conv",
    r"(?:norm_head|bn2)": "top/norm",
}
_DENSE_LAYERS = ("gate/reduce", "gate/expand", "top/dense")

# Older blocks number their norms, so what a name means depends on the block's other layers. Each
# entry lists a block's convolutions in order, with the names that MobileNetV4 has for them.
_NUMBERED_BLOCKS = (
    {"conv_pw": "pw_exp", "conv_dw": "dw_mid", "conv_pwl": "pw_proj"},
    {"conv_dw": "dw_mid", "conv_pw": "pw_proj"},
    {"conv_exp": "pw_exp", "conv_pwl": "pw_proj"},
    {"conv": "unit"},
)
_IN_A_BLOCK = re.compile(r"(blocks\.\d+\.\d+)\.(.+)\.(\w+)")


class TimmInverted(TimmClassifier):
    """Converts a network of inverted bottlenecks."""

    modules = _MODULES

    def recognises_names(self, names: Collection[str]) -> bool:
        return any(name.removeprefix(self.prefix) == "conv_stem.weight" for name in names)

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        tensors = self.without_prefix(tensors)
        modules = dict(self.modules)
        if "conv_head.bias" in tensors:
            modules["conv_head"] = "top/dense"
        renamed = {_in_one_scheme(name, tensors): tensor for name, tensor in tensors.items()}
        arrays = convert_classifier(renamed, modules)
        return with_dense_kernels(arrays, *_DENSE_LAYERS)

    def tensors_of(
        self, architecture: str, task: Tree, arrays: Mapping[str, np.ndarray]
    ) -> Tensors:
        modules, is_v4 = dict(self.modules), architecture.startswith("mobilenetv4")
        if "backbone/top/dense/bias" in arrays:
            modules["conv_head"] = "top/dense"
        if is_v4:
            modules["norm_head"] = "top/norm"
        tensors = backbone_tensors(with_convolution_kernels(arrays, *_DENSE_LAYERS), modules)
        renamed = {_in_timms_scheme(name, tensors, is_v4): x for name, x in tensors.items()}
        return self.classifier_tensors(task, arrays, renamed)


def _in_one_scheme(name: str, names: Collection[str]) -> str:
    """Returns a tensor's name with its layer called `UNIT.conv` or `UNIT.norm`."""
    match = _IN_A_BLOCK.fullmatch(name)
    if not match:
        return name
    block, layer, parameter = match.groups()
    for units in _NUMBERED_BLOCKS:
        if all(f"{block}.{conv}.weight" in names for conv in units):
            return f"{block}.{_layers_of(units).get(layer, layer)}.{parameter}"
    return f"{block}.{layer.replace('.bn', '.norm')}.{parameter}"


def _in_timms_scheme(name: str, tensors: Tensors, is_v4: bool) -> str:
    """Reverses `_in_one_scheme`. MobileNetV4 numbers only its plain and its fused blocks."""
    match = _IN_A_BLOCK.fullmatch(name)
    if not match:
        return name
    block, layer, parameter = match.groups()
    expansion = tensors.get(f"{block}.pw_exp.conv.weight")
    is_fused = expansion is not None and expansion.shape[-1] > 1
    if not is_v4 or is_fused or layer.startswith("unit."):
        for units in _NUMBERED_BLOCKS:
            if all(f"{block}.{unit}.conv.weight" in tensors for unit in units.values()):
                layers = {ours: theirs for theirs, ours in _layers_of(units).items()}
                return f"{block}.{layers.get(layer, layer)}.{parameter}"
    return f"{block}.{layer.replace('.norm', '.bn')}.{parameter}"


def _layers_of(units: Mapping[str, str]) -> dict[str, str]:
    """Maps the names of a numbered block's layers to those of the one scheme."""
    layers = {conv: f"{unit}.conv" for conv, unit in units.items()}
    return layers | {f"bn{n}": f"{unit}.norm" for n, unit in enumerate(units.values(), 1)}
