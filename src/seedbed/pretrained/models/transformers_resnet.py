"""Converts the ResNet of Hugging Face Transformers."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pydantic

from seedbed.config.base import Tree
from seedbed.pretrained.formats.repository import CONFIG, Repository
from seedbed.pretrained.models.torch_classifier import TorchClassifier, convert_classifier
from seedbed.pretrained.models.torch_layout import PYTORCH_NORM
from seedbed.pretrained.models.transformers_images import ClassifierConfig, classification_task

_BLOCK = r"encoder\.stages\.(\d+)\.layers\.(\d+)\."
_MODULES = {
    r"embedder\.embedder\.(conv|norm)\w+": r"stem/\g<1>1",
    _BLOCK + r"layer\.0\.(conv|norm)\w+": r"stage\1/block\2/\g<3>1",
    _BLOCK + r"layer\.1\.(conv|norm)\w+": r"stage\1/block\2/\g<3>2",
    _BLOCK + r"layer\.2\.(conv|norm)\w+": r"stage\1/block\2/\g<3>3",
    _BLOCK + r"shortcut\.(conv|norm)\w+": r"stage\1/block\2/shortcut/\3",
}


class _Config(ClassifierConfig):
    depths: list[int] = [3, 4, 6, 3]
    embedding_size: int = 64
    hidden_sizes: list[int] = pydantic.Field([256, 512, 1024, 2048], min_length=1)
    layer_type: Literal["basic", "bottleneck"] = "bottleneck"
    hidden_act: Literal["relu"] = "relu"
    downsample_in_first_stage: Literal[False] = False
    downsample_in_bottleneck: Literal[False] = False


class TransformersResNet(TorchClassifier):
    """Converts `ResNetForImageClassification` and `ResNetModel`."""

    model_types = ("resnet",)
    prefix = "resnet."
    modules = _MODULES

    def task(self, repository: Repository) -> Tree:
        config = repository.read(CONFIG, _Config)
        expansion = 4 if config.layer_type == "bottleneck" else 1
        backbone = {
            "type": "resnet",
            "blocks": config.depths,
            "block": config.layer_type,
            "width": config.hidden_sizes[0] // expansion,
            "stem_width": config.embedding_size,
            "norm": PYTORCH_NORM,
        }
        return classification_task(repository, config, backbone)

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return convert_classifier(self.without_prefix(tensors), self.modules)
