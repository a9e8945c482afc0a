"""Converts the ResNets of timm."""

import re
from collections.abc import Mapping

import numpy as np

from seedbed.config.base import Tree
from seedbed.pretrained.models.timm_classifier import TimmClassifier
from seedbed.pretrained.models.torch_classifier import convert_classifier
from seedbed.pretrained.models.torch_layout import PYTORCH_NORM, with_dense_kernels

_BLOCK = r"layer(\d+)\.(\d+)\."
_MODULES = {
    r"conv1": "stem/conv1",
    r"bn1": "stem/norm1",
    _BLOCK + r"conv(\d)": r"stage\1/block\2/conv\3",
    _BLOCK + r"bn(\d)": r"stage\1/block\2/norm\3",
    _BLOCK + r"downsample\.0": r"stage\1/block\2/shortcut/conv",
    _BLOCK + r"downsample\.1": r"stage\1/block\2/shortcut/norm",
    _BLOCK + r"se\.fc1": r"stage\1/block\2/gate/reduce",
    _BLOCK + r"se\.fc2": r"stage\1/block\2/gate/expand",
}
_DEEP_STEM = {
    r"conv1\.0": "stem/conv1",
    r"conv1\.1": "stem/norm1",
    r"conv1\.3": "stem/conv2",
    r"conv1\.4": "stem/norm2",
    r"conv1\.6": "stem/conv3",
    r"bn1": "stem/norm3",
}
_POOLED_SHORTCUT = {
    _BLOCK + r"downsample\.1": r"stage\1/block\2/shortcut/conv",
    _BLOCK + r"downsample\.2": r"stage\1/block\2/shortcut/norm",
}


def _backbones() -> dict[str, Tree]:
    forms = {
        "": {},
        "c": {"stem": "v1", "shortcut": "strided"},
        "d": {"stem": "v1", "shortcut": "average_pool"},
    }
    found: dict[str, Tree] = {}
    for depth in (18, 34, 50, 101, 152, 200):
        for letter, form in forms.items():
            backbone: Tree = {"type": "resnet", "depth": depth, "norm": PYTORCH_NORM, **form}
            if depth >= 50 or letter != "c":
                found[f"resnet{depth}{letter}"] = backbone
            if depth >= 50:
                found[f"seresnet{depth}{letter}"] = backbone | {"se_ratio": 1 / 16}
    return found


class TimmResNet(TimmClassifier):
    """Converts ResNet, ResNet-C, ResNet-D and SE-ResNet. torchvision uses the same names."""

    modules = _MODULES
    backbones = _backbones()

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        tensors = self.without_prefix(tensors)
        modules = dict(self.modules)
        if "conv1.0.weight" in tensors:
            modules |= _DEEP_STEM
        if any(".downsample.2." in name for name in tensors):
            modules |= _POOLED_SHORTCUT
        arrays = convert_classifier(tensors, modules)
        arrays = with_dense_kernels(arrays, "gate/reduce", "gate/expand")
        return {_count_stages_from_zero(path): array for path, array in arrays.items()}


def _count_stages_from_zero(path: str) -> str:
    return re.sub(r"(?<=^backbone/stage)\d{1,3}", lambda stage: str(int(stage[0]) - 1), path)
