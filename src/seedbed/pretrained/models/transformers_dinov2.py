"""Converts the DINOv2 of Hugging Face Transformers, with or without registers."""

from collections.abc import Collection, Mapping

import numpy as np
import pydantic

from seedbed.config.base import Tree
from seedbed.pretrained.formats.repository import CONFIG, Repository
from seedbed.pretrained.models.transformers_images import classification_task
from seedbed.pretrained.models.transformers_vit import EncoderConfig, TransformersVit

_BLOCK = r"encoder\.layer\.(\d+)\."
_MODULES = {
    **TransformersVit.modules,
    _BLOCK + r"(norm[12]|layer_scale[12])": r"block\1/\2",
    _BLOCK + r"mlp\.(fc1|weights_in)": r"block\1/expand",
    _BLOCK + r"mlp\.(fc2|weights_out)": r"block\1/reduce",
}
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
        hidden = int(config.hidden_size * config.mlp_ratio)
        backbone = config.backbone(hidden) | {"layer_scale": config.layerscale_value}
        if config.use_swiglu_ffn:
            # Two thirds of the width, rounded up to a multiple of 8, keep the number of weights.
            narrower = (hidden * 2 // 3 + 7) // 8 * 8
            backbone |= {"gated_mlp": True, "activation": "swish", "mlp_width": narrower}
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
