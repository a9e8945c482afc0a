"""Converts the ResNet of Hugging Face Transformers."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pydantic

from seedbed.backbones.resnet import ResNetConfig
from seedbed.config.base import Tree
from seedbed.pretrained.converter import HubFiles
from seedbed.pretrained.formats.repository import CONFIG, Repository
from seedbed.pretrained.models.torch_classifier import (
    TorchClassifier,
    backbone_tensors,
    convert_classifier,
    is_plain_classifier,
)
from seedbed.pretrained.models.torch_layout import PYTORCH_NORM
from seedbed.pretrained.models.transformers_images import (
    ClassifierConfig,
    classification_task,
    classifier_files,
)

_BLOCK = r"encoder\.stages\.(\d+)\.layers\.(\d+)\."
_UNITS = {
    r"embedder\.embedder\.": "stem/{}1",
    **{rf"{_BLOCK}layer\.{n}\.": rf"stage\1/block\2/{{}}{n + 1}" for n in range(3)},
    _BLOCK + r"shortcut\.": r"stage\1/block\2/shortcut/{}",
}
_MODULES = {
    unit + theirs: path.format(ours)
    for unit, path in _UNITS.items()
    for theirs, ours in (("convolution", "conv"), ("normalization", "norm"))
}


class ResNetFields(pydantic.BaseModel):
    """The fields of `config.json` that describe a ResNet, in a classifier or in a detector."""

    depths: list[int] = [3, 4, 6, 3]
    embedding_size: int = 64
    hidden_sizes: list[int] = pydantic.Field(default=[256, 512, 1024, 2048], min_length=1)
    layer_type: Literal["basic", "bottleneck"] = "bottleneck"
    hidden_act: Literal["relu"] = "relu"
    downsample_in_first_stage: Literal[False] = False
    downsample_in_bottleneck: Literal[False] = False

    def settings(self) -> Tree:
        """Returns the settings of the backbone that these fields describe."""
        expansion = 4 if self.layer_type == "bottleneck" else 1
        return {
            "type": "resnet",
            "blocks": self.depths,
            "block": self.layer_type,
            "width": self.hidden_sizes[0] // expansion,
            "stem_width": self.embedding_size,
            "norm": PYTORCH_NORM,
        }


class _Config(ResNetFields, ClassifierConfig):
    pass


class TransformersResNet(TorchClassifier):
    """Converts `ResNetForImageClassification` and `ResNetModel`."""

    model_types = ("resnet",)
    prefix = "resnet."
    modules = _MODULES
    head = "classifier.1"

    def task(self, repository: Repository) -> Tree:
        config = repository.read(CONFIG, _Config)
        return classification_task(repository, config, config.settings())

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return convert_classifier(self.without_prefix(tensors), self.modules)

    def export(self, task: Tree, arrays: Mapping[str, np.ndarray]) -> HubFiles | None:
        if not is_plain_classifier(task, arrays) or not (config := resnet_config(task["backbone"])):
            return None
        backbone = {self.prefix + k: x for k, x in backbone_tensors(arrays, self.modules).items()}
        config["architectures"] = ["ResNetForImageClassification"]
        return classifier_files(task, config, self.classifier_tensors(task, arrays, backbone))


def resnet_config(backbone: Tree) -> Tree | None:
    """Describes a ResNet that lists its blocks. One that has a `depth` instead is timm's."""
    if backbone["type"] != "resnet" or backbone["depth"]:
        return None
    resnet = ResNetConfig.model_validate(backbone)
    return {
        "model_type": "resnet",
        "depths": list(resnet.stage_sizes),
        "layer_type": resnet.block or "basic",
        "embedding_size": resnet.stem_width or resnet.width,
        "hidden_sizes": [resnet.layers_at(n, 0)[-1][0] for n in range(len(resnet.stage_sizes))],
    }
