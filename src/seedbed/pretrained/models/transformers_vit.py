"""Converts the Vision Transformer of Hugging Face Transformers."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np

from seedbed.config.base import Tree
from seedbed.pretrained.formats.repository import CONFIG, Repository
from seedbed.pretrained.models.torch_classifier import TorchClassifier, convert_classifier
from seedbed.pretrained.models.transformers_images import ClassifierConfig, classification_task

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
