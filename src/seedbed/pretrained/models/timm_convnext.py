"""Converts the ConvNeXts of timm."""

from collections.abc import Collection, Mapping

import numpy as np

from seedbed.config.base import Tree
from seedbed.pretrained.converter import Tensors
from seedbed.pretrained.models.timm_classifier import TimmClassifier
from seedbed.pretrained.models.torch_classifier import backbone_tensors, convert_classifier
from seedbed.pretrained.models.torch_layout import with_convolution_kernels, with_dense_kernels

_BLOCK = r"stages\.(\d+)\.blocks\.(\d+)\."
_MODULES = {
    r"stem\.0": "stem/conv",
    r"stem\.1": "stem/norm",
    r"stages\.(\d+)\.downsample\.0": r"stage\1/down/norm",
    r"stages\.(\d+)\.downsample\.1": r"stage\1/down/conv",
    _BLOCK + r"conv_dw": r"stage\1/block\2/depthwise",
    _BLOCK + r"norm": r"stage\1/block\2/norm",
    _BLOCK + r"mlp\.fc1": r"stage\1/block\2/expand",
    _BLOCK + r"mlp\.grn": r"stage\1/block\2/response_norm",
    _BLOCK + r"mlp\.fc2": r"stage\1/block\2/reduce",
    _BLOCK + r"gamma": r"stage\1/block\2/layer_scale",
    r"head\.norm": "top/norm",
}

_SIZES = {
    "atto": {"blocks": [2, 2, 6, 2], "width": 40},
    "femto": {"blocks": [2, 2, 6, 2], "width": 48},
    "pico": {"blocks": [2, 2, 6, 2], "width": 64},
    "nano": {"blocks": [2, 2, 8, 2], "width": 80},
    "tiny": {"blocks": [3, 3, 9, 3], "width": 96},
    "small": {"blocks": [3, 3, 27, 3], "width": 96},
    "base": {"blocks": [3, 3, 27, 3], "width": 128},
    "large": {"blocks": [3, 3, 27, 3], "width": 192},
}
_WITH_CONVOLUTIONS = ("atto", "femto", "pico", "nano")
"""The sizes whose MLPs are 1x1 convolutions in timm."""
_V1_SIZES = _SIZES | {
    "xlarge": {"blocks": [3, 3, 27, 3], "width": 256},
    "xxlarge": {"blocks": [3, 4, 30, 3], "width": 384, "norm_epsilon": 1e-5},
}
_V2_SIZES = _SIZES | {"huge": {"blocks": [3, 3, 27, 3], "width": 352}}
_V2 = {"type": "convnext", "layer_scale": None, "response_norm": True}
_BACKBONES = {
    **{f"convnext_{name}": {"type": "convnext", **size} for name, size in _V1_SIZES.items()},
    **{f"convnextv2_{name}": {**_V2, **size} for name, size in _V2_SIZES.items()},
}


class TimmConvNext(TimmClassifier):
    """Converts ConvNeXt and ConvNeXt V2."""

    modules = _MODULES
    backbones = _BACKBONES
    head = "head.fc"

    def recognises_names(self, names: Collection[str]) -> bool:
        return any(name.endswith("stages.0.blocks.0.conv_dw.weight") for name in names)

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        # A layer scale is a bare parameter in timm, and a module here.
        tensors = {
            f"{name}.weight" if name.endswith(".gamma") else name: tensor
            for name, tensor in self.without_prefix(tensors).items()
        }
        return with_dense_kernels(convert_classifier(tensors, self.modules), "expand", "reduce")

    def tensors_of(
        self, architecture: str, task: Tree, arrays: Mapping[str, np.ndarray]
    ) -> Tensors:
        if architecture.endswith(_WITH_CONVOLUTIONS):
            arrays = with_convolution_kernels(arrays, "expand", "reduce")
        tensors = backbone_tensors(arrays, self.modules)
        renamed = {name.replace(".gamma.weight", ".gamma"): x for name, x in tensors.items()}
        return self.classifier_tensors(task, arrays, renamed)
