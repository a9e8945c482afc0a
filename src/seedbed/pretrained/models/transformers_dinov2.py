"""Converts the DINOv2 of Hugging Face Transformers, with or without registers."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pydantic

from seedbed.backbones.vit import VitConfig
from seedbed.config.base import Tree
from seedbed.errors import UnsupportedError
from seedbed.pretrained.converter import HubFiles
from seedbed.pretrained.formats.repository import CONFIG, Repository
from seedbed.pretrained.models.torch_classifier import is_plain_classifier
from seedbed.pretrained.models.transformers_images import classification_task, classifier_files
from seedbed.pretrained.models.transformers_vit import (
    EncoderConfig,
    TransformersVit,
    encoder_fields,
    encoder_tensors,
)

_BLOCK = r"encoder\.layer\.(\d+)\."
_GATED_MLP = {
    _BLOCK + r"mlp\.weights_in": r"block\1/expand",
    _BLOCK + r"mlp\.weights_out": r"block\1/reduce",
}
_PLAIN_MODULES = {
    **TransformersVit.modules,
    _BLOCK + r"(norm[12]|layer_scale[12])": r"block\1/\2",
    _BLOCK + r"mlp\.fc1": r"block\1/expand",
    _BLOCK + r"mlp\.fc2": r"block\1/reduce",
}
_MODULES = _PLAIN_MODULES | _GATED_MLP
_LAYER_SCALE = r"(?<=layer_scale[12]\.)weight"
_REGISTERS = "embeddings.register_tokens"
_MASK_TOKEN = "embeddings.mask_token"


class _Config(EncoderConfig):
    model_type: str
    architectures: list[str] | None = None
    mlp_ratio: float = pydantic.Field(4, gt=0, le=64)
    patch_size: int = 14
    layer_norm_eps: float = 1e-6
    layerscale_value: float = 1.0
    use_swiglu_ffn: bool = False
    num_register_tokens: int = 4


class TransformersDinov2(TransformersVit):
    """Converts `Dinov2Model`, `Dinov2ForImageClassification` and their forms with registers."""

    model_types = ("dinov2", "dinov2_with_registers")
    modules = _MODULES

    def recognises_names(self, names: Collection[str]) -> bool:
        return any(name.endswith("encoder.layer.0.layer_scale1.lambda1") for name in names)

    def task(self, repository: Repository) -> Tree:
        config = repository.read(CONFIG, _Config)
        hidden = _mlp_width(config.hidden_size, config.mlp_ratio, config.use_swiglu_ffn)
        backbone = config.backbone(hidden) | {"layer_scale": config.layerscale_value}
        if config.use_swiglu_ffn:
            backbone |= {"gated_mlp": True, "activation": "swish"}
        if config.model_type == "dinov2_with_registers":
            backbone["registers"] = config.num_register_tokens
        if any(name.endswith("ForImageClassification") for name in config.architectures or ()):
            backbone["pooling"] = "token_and_mean"
        return classification_task(repository, config, backbone)

    def without_prefix(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            name.removeprefix("dinov2.").removeprefix("dinov2_with_registers."): tensor
            for name, tensor in tensors.items()
        }

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        tensors = {
            name.replace(".lambda1", ".weight"): tensor
            for name, tensor in self.without_prefix(tensors).items()
            if name != _MASK_TOKEN  # Only DINOv2's own pre-training hides patches.
        }
        arrays = {}
        if _REGISTERS in tensors and tensors[_REGISTERS].shape[:-2] == (1,):
            arrays["backbone/registers"] = tensors.pop(_REGISTERS)[0]
        return arrays | super().convert(tensors)

    def export(self, task: Tree, arrays: Mapping[str, np.ndarray]) -> HubFiles | None:
        if not is_plain_classifier(task, arrays) or "backbone/token" not in arrays:
            return None
        if task["backbone"]["type"] != "vit" or task["backbone"]["layer_scale"] is None:
            return None
        vit, config = VitConfig.model_validate(task["backbone"]), encoder_fields(task)
        if not isinstance(config["image_size"], int):
            raise UnsupportedError("Transformers' DINOv2 stores only a square grid of positions.")
        width, layers = vit.sizes.width, dict(arrays)
        ratios = (
            x for x in range(1, 9) if _mlp_width(width, x, vit.gated_mlp) == vit.sizes.mlp_width
        )
        config |= {
            "model_type": "dinov2",
            "architectures": ["Dinov2ForImageClassification"],
            "mlp_ratio": next(ratios, 4),
            "layerscale_value": vit.layer_scale,
            "use_swiglu_ffn": vit.gated_mlp,
        }
        tensors = {_MASK_TOKEN: np.zeros((1, width), np.float32)}
        if vit.registers:
            tensors[_REGISTERS] = layers.pop("backbone/registers")[None]
            config |= {
                "model_type": "dinov2_with_registers",
                "architectures": ["Dinov2WithRegistersForImageClassification"],
                "num_register_tokens": vit.registers,
            }
        if vit.pooling == "token":  # Transformers' head always reads the patches' mean too.
            layers["head/kernel"] = np.pad(layers["head/kernel"], ((0, width), (0, 0)))
        tensors |= encoder_tensors(layers, _MODULES if vit.gated_mlp else _PLAIN_MODULES)
        backbone = {
            f"{config['model_type']}.{re.sub(_LAYER_SCALE, 'lambda1', name)}": tensor
            for name, tensor in tensors.items()
        }
        return classifier_files(task, config, self.classifier_tensors(task, layers, backbone))


def _mlp_width(width: int, ratio: float, is_gated: bool) -> int:
    """A gated MLP has two thirds of the width, rounded up to a multiple of 8."""
    hidden = int(width * ratio)
    return (hidden * 2 // 3 + 7) // 8 * 8 if is_gated else hidden
