"""Converts the ResNets of timm."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pydantic

from seedbed.config.base import Tree
from seedbed.errors import UnsupportedError
from seedbed.pretrained.class_names import distinct, imagenet_classes
from seedbed.pretrained.formats.repository import CONFIG, Repository
from seedbed.pretrained.models.torch_classifier import TorchClassifier, convert_classifier
from seedbed.pretrained.models.torch_layout import PYTORCH_NORM

_NAME = re.compile(r"resnet(18|34)(d?)|(se)?resnet(50|101|152|200)([cd]?)")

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


class _Preprocessing(pydantic.BaseModel):
    input_size: tuple[Literal[3], int, int] = (3, 224, 224)
    interpolation: Literal["bilinear", "bicubic"] = "bicubic"
    crop_pct: float = 0.875
    crop_mode: Literal["center", "squash"] = "center"
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


class _Config(pydantic.BaseModel):
    architecture: str
    num_classes: int = pydantic.Field(ge=0, le=2**20)
    global_pool: Literal["avg"] = "avg"
    model_args: dict[str, Any] = {}
    label_names: list[str] | None = None
    label_descriptions: dict[str, str] = {}
    pretrained_cfg: _Preprocessing


class TimmResNet(TorchClassifier):
    """Converts ResNet, ResNet-C, ResNet-D and SE-ResNet. torchvision uses the same names."""

    model_types = ("timm_wrapper",)
    prefix = "timm_model."
    modules = _MODULES

    def recognises(self, config: Mapping[str, Any]) -> bool:
        """timm's own `config.json` has an `architecture` in place of a `model_type`."""
        if config.get("model_type") is None:
            return config.get("architecture") is not None
        return super().recognises(config)

    def task(self, repository: Repository) -> Tree:
        config = repository.read(CONFIG, _Config)
        return {
            "type": "classification",
            "backbone": _backbone(config, repository.location),
            **_preprocessing(config.pretrained_cfg),
            "classes": _classes(config) or None,
        }

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        tensors = self.without_prefix(tensors)
        modules = dict(self.modules)
        if "conv1.0.weight" in tensors:
            modules |= _DEEP_STEM
        if any(".downsample.2." in name for name in tensors):
            modules |= _POOLED_SHORTCUT
        arrays = {}
        for path, array in convert_classifier(tensors, modules).items():
            if "/gate/" in path and array.ndim == 4:
                array = array[0, 0]  # The gate's 1x1 convolutions are dense layers here.
            arrays[_count_stages_from_zero(path)] = array
        return arrays


def _count_stages_from_zero(path: str) -> str:
    return re.sub(r"(?<=^backbone/stage)\d{1,3}", lambda stage: str(int(stage[0]) - 1), path)


def _backbone(config: _Config, location: str) -> Tree:
    name = _NAME.fullmatch(config.architecture)
    if not name or config.model_args:
        detail = " with model_args" if config.model_args else ""
        raise UnsupportedError(
            f"{location}: is timm's {config.architecture}{detail}. Of timm's models Seedbed reads "
            "resnet18 to resnet200, their c and d forms, and seresnet50 and deeper."
        )
    backbone = {"type": "resnet", "depth": int(name[1] or name[4]), "norm": PYTORCH_NORM}
    if variant := name[2] or name[5]:
        backbone |= {"stem": "v1", "shortcut": "average_pool" if variant == "d" else "strided"}
    if name[3]:
        backbone["se_ratio"] = 1 / 16
    return backbone


def _preprocessing(images: _Preprocessing) -> Tree:
    crop = {
        "type": "resize_and_crop",
        "fraction": images.crop_pct,
        "filter": images.interpolation,
        "keep_aspect": images.crop_mode == "center",
        "odd_margin": "round",
    }
    image = {"size": list(images.input_size[1:]), "mean": [*images.mean], "std": [*images.std]}
    return {"image": image, "eval_transforms": [crop]}


def _classes(config: _Config) -> list[str]:
    if config.label_names:
        return distinct([config.label_descriptions.get(name, name) for name in config.label_names])
    if config.num_classes == 1000:  # timm also infers ImageNet's classes from their number.
        return distinct(list(imagenet_classes().values()))
    return [str(number) for number in range(config.num_classes)]
