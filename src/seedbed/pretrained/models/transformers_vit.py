"""Converts the Vision Transformer of Hugging Face Transformers."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np

from seedbed.backbones.vit import VitConfig
from seedbed.config.base import Tree
from seedbed.pretrained.converter import HubFiles, Tensors
from seedbed.pretrained.formats.repository import CONFIG, Repository
from seedbed.pretrained.models.torch_classifier import (
    TorchClassifier,
    backbone_tensors,
    convert_classifier,
    is_plain_classifier,
)
from seedbed.pretrained.models.torch_layout import NameTable
from seedbed.pretrained.models.transformers_images import (
    ClassifierConfig,
    classification_task,
    classifier_files,
)

_BLOCK = r"encoder\.layer\.(\d+)\."
_MODULES = {
    r"embeddings\.patch_embeddings\.projection": "embedding",
    _BLOCK + r"layernorm_before": r"block\1/norm1",
    _BLOCK + r"attention\.attention\.(query|key|value)": r"block\1/attention/\2",
    _BLOCK + r"attention\.output\.dense": r"block\1/attention/out",
    _BLOCK + r"layernorm_after": r"block\1/norm2",
    _BLOCK + r"intermediate\.dense": r"block\1/expand",
    _BLOCK + r"output\.dense": r"block\1/reduce",
    r"layernorm": "norm",
    r"pooler\.dense": "representation",
}
_TOKEN = "embeddings.cls_token"
_POSITIONS = "embeddings.position_embeddings"
_ACTIVATIONS = {
    "gelu": "exact_gelu",
    "gelu_new": "gelu",
    "gelu_pytorch_tanh": "gelu",
    "relu": "relu",
}


class EncoderConfig(ClassifierConfig):
    """The fields of `config.json` that Transformers' Vision Transformers share."""

    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    patch_size: int = 16
    hidden_act: Literal["gelu", "gelu_new", "gelu_pytorch_tanh", "relu"] = "gelu"
    layer_norm_eps: float = 1e-12
    qkv_bias: Literal[True] = True

    def backbone(self, mlp_width: int) -> Tree:
        """Returns the settings of the backbone that these fields describe."""
        return {
            "type": "vit",
            "width": self.hidden_size,
            "depth": self.num_hidden_layers,
            "heads": self.num_attention_heads,
            "mlp_width": mlp_width,
            "patch": self.patch_size,
            "activation": _ACTIVATIONS[self.hidden_act],
            "norm_epsilon": self.layer_norm_eps,
        }


def encoder_fields(task: Tree) -> Tree:
    """Reverses `EncoderConfig.backbone`, and adds the size of the images."""
    vit = VitConfig.model_validate(task["backbone"])
    height, width = task["image"]["size"]
    activations = {ours: theirs for theirs, ours in _ACTIVATIONS.items()}
    return {
        "hidden_size": vit.sizes.width,
        "num_hidden_layers": vit.sizes.depth,
        "num_attention_heads": vit.sizes.heads,
        "patch_size": vit.patch,
        "image_size": height if height == width else [height, width],
        "hidden_act": activations.get(vit.activation, "gelu"),
        "layer_norm_eps": vit.norm_epsilon,
    }


class _Config(EncoderConfig):
    intermediate_size: int = 3072


class TransformersVit(TorchClassifier):
    """Converts `ViTForImageClassification` and `ViTModel`."""

    model_types: ClassVar[tuple[str, ...]] = ("vit",)
    prefix = "vit."
    modules = _MODULES

    def task(self, repository: Repository) -> Tree:
        config = repository.read(CONFIG, _Config)
        return classification_task(repository, config, config.backbone(config.intermediate_size))

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        tensors = self.without_prefix(tensors)
        arrays = {}
        if _TOKEN in tensors:
            arrays["backbone/token"] = tensors.pop(_TOKEN).ravel()
        positions = tensors.get(_POSITIONS)
        if positions is not None and positions.ndim == 3 and len(positions) == 1:
            arrays["backbone/positions"] = tensors.pop(_POSITIONS)[0]
        return arrays | convert_classifier(tensors, self.modules)

    def export(self, task: Tree, arrays: Mapping[str, np.ndarray]) -> HubFiles | None:
        if not is_plain_classifier(task, arrays) or task["backbone"]["type"] != "vit":
            return None
        if "backbone/token" not in arrays:
            return None
        config = encoder_fields(task) | {
            "model_type": "vit",
            "architectures": ["ViTForImageClassification"],
            "intermediate_size": VitConfig.model_validate(task["backbone"]).sizes.mlp_width,
        }
        backbone = {self.prefix + k: x for k, x in encoder_tensors(arrays, self.modules).items()}
        return classifier_files(task, config, self.classifier_tensors(task, arrays, backbone))


def encoder_tensors(arrays: Mapping[str, np.ndarray], modules: NameTable) -> Tensors:
    """Reverses `TransformersVit.convert` for the backbone."""
    layers = dict(arrays)
    token, positions = layers.pop("backbone/token"), layers.pop("backbone/positions")
    embeddings = {_TOKEN: token[None, None], _POSITIONS: positions[None]}
    return embeddings | backbone_tensors(layers, modules)
