"""Converts the ResNets of timm."""

import re
from collections.abc import Mapping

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
_LETTERS: dict[int, tuple[tuple[str, ...], tuple[str, ...]]] = {
    18: (("", "d"), ()),
    34: (("", "d"), ()),
    50: (("", "c", "d"), ("",)),
    101: (("", "c", "d"), ("",)),
    152: (("", "c", "d"), ("", "d")),
    200: (("", "d"), ("d",)),
}
"""By depth, the forms that timm has: without squeeze-and-excitation, and with it."""
_GATE = ("gate/reduce", "gate/expand")


def _backbones() -> dict[str, Tree]:
    forms = {
        "": {},
        "c": {"stem": "v1", "shortcut": "strided"},
        "d": {"stem": "v1", "shortcut": "average_pool"},
    }
    found: dict[str, Tree] = {}
    for depth, (plain, gated) in _LETTERS.items():
        for letter, form in forms.items():
            backbone: Tree = {"type": "resnet", "depth": depth, "norm": PYTORCH_NORM, **form}
            if letter in plain:
                found[f"resnet{depth}{letter}"] = backbone
            if letter in gated:
                found[f"seresnet{depth}{letter}"] = backbone | {"se_ratio": 1 / 16}
    return found


class TimmResNet(TimmClassifier):
    """Converts ResNet, ResNet-C, ResNet-D and SE-ResNet. torchvision uses the same names."""

    modules = _MODULES
    backbones = _backbones()
    head = "fc"

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        tensors = self.without_prefix(tensors)
        modules = dict(self.modules)
        if "conv1.0.weight" in tensors:
            modules |= _DEEP_STEM
        if any(".downsample.2." in name for name in tensors):
            modules |= _POOLED_SHORTCUT
        arrays = convert_classifier(tensors, modules)
        return _with_stages_shifted(with_dense_kernels(arrays, *_GATE), -1)

    def tensors_of(
        self, architecture: str, task: Tree, arrays: Mapping[str, np.ndarray]
    ) -> Tensors:
        return self.classifier_tensors(task, arrays, self.backbone_of(task["backbone"], arrays))

    def backbone_of(self, backbone: Tree, arrays: Mapping[str, np.ndarray]) -> Tensors:
        """Returns the tensors of a ResNet with these settings, without its head."""
        modules = dict(self.modules)
        if backbone["stem"] == "v1":
            modules |= _DEEP_STEM
        if backbone["shortcut"] == "average_pool":
            modules |= _POOLED_SHORTCUT
        arrays = _with_stages_shifted(with_convolution_kernels(arrays, *_GATE), 1)
        return backbone_tensors(arrays, modules)


def _with_stages_shifted(arrays: Mapping[str, np.ndarray], by: int) -> Tensors:
    """timm counts its stages from 1, and Seedbed from 0."""
    number = re.compile(r"(?<=^backbone/stage)\d{1,3}")
    return {number.sub(lambda n: str(int(n[0]) + by), path): x for path, x in arrays.items()}
