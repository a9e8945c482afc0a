"""The `config.json` and `preprocessor_config.json` of a Transformers ResNet or ViT."""

from typing import Any, Literal

import pydantic

from seedbed.checkpoints.hub.labels import distinct
from seedbed.checkpoints.hub.repository import CONFIG, Repository
from seedbed.checkpoints.hub.timm_resnet import PYTORCH_NORM
from seedbed.config.base import Tree
from seedbed.errors import InputError, UnsupportedError

_ACTIVATIONS = {
    "gelu": "exact_gelu",
    "gelu_new": "gelu",
    "gelu_pytorch_tanh": "gelu",
    "relu": "relu",
}
_NO_CROP_FROM = 384
"""ConvNeXt's processor, which the ResNets use, squeezes images of this size or more."""


class _Model(pydantic.BaseModel):
    model_type: Literal["resnet", "vit"]
    num_channels: Literal[3] = 3
    id2label: dict[int, str] = {0: "LABEL_0", 1: "LABEL_1"}
    problem_type: Literal["single_label_classification", "multi_label_classification"] | None = None


class _ResNet(_Model):
    depths: list[int] = [3, 4, 6, 3]
    embedding_size: int = 64
    hidden_sizes: list[int] = pydantic.Field([256, 512, 1024, 2048], min_length=1)
    layer_type: Literal["basic", "bottleneck"] = "bottleneck"
    hidden_act: Literal["relu"] = "relu"
    downsample_in_first_stage: Literal[False] = False
    downsample_in_bottleneck: Literal[False] = False

    def backbone(self) -> Tree:
        return {
            "type": "resnet",
            "blocks": self.depths,
            "block": self.layer_type,
            "width": self.hidden_sizes[0] // (4 if self.layer_type == "bottleneck" else 1),
            "stem_width": self.embedding_size,
            "norm": PYTORCH_NORM,
        }


class _Vit(_Model):
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    patch_size: int = 16
    hidden_act: Literal["gelu", "gelu_new", "gelu_pytorch_tanh", "relu"] = "gelu"
    layer_norm_eps: float = 1e-12
    qkv_bias: Literal[True] = True

    def backbone(self) -> Tree:
        return {
            "type": "vit",
            "width": self.hidden_size,
            "depth": self.num_hidden_layers,
            "heads": self.num_attention_heads,
            "mlp_width": self.intermediate_size,
            "patch": self.patch_size,
            "activation": _ACTIVATIONS[self.hidden_act],
            "norm_epsilon": self.layer_norm_eps,
        }


class _Size(pydantic.BaseModel):
    height: pydantic.PositiveInt
    width: pydantic.PositiveInt

    @pydantic.model_validator(mode="before")
    @classmethod
    def _one_side_is_a_square(cls, size: Any) -> Any:
        side = size.get("shortest_edge") if isinstance(size, dict) else size
        return {"height": side, "width": side} if side else size


class _Processor(pydantic.BaseModel):
    """What is left out has the default of ViT's processor, or of ConvNeXt's."""

    kind: str = pydantic.Field(
        validation_alias=pydantic.AliasChoices("image_processor_type", "feature_extractor_type"),
        default="ViTImageProcessor",
    )
    size: _Size
    do_resize: Literal[True] = True
    resample: Literal[2, 3] | None = None
    crop_pct: float | None = None
    do_center_crop: bool | None = None
    crop_size: _Size | None = None
    do_rescale: Literal[True] = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    image_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    image_std: tuple[float, float, float] = (0.5, 0.5, 0.5)


def describe(repository: Repository) -> Tree:
    is_vit = repository.read(CONFIG, _Model).model_type == "vit"
    model = repository.read(CONFIG, _Vit) if is_vit else repository.read(CONFIG, _ResNet)
    if sorted(model.id2label) != list(range(len(model.id2label))):
        raise InputError(f"{repository.location}/{CONFIG}: id2label skips an id. Count from 0.")
    classes = distinct([name for _, name in sorted(model.id2label.items())])
    task = {"backbone": model.backbone(), **_preprocessing(repository), "classes": classes or None}
    if model.problem_type == "multi_label_classification":
        task |= {"multi_label": True, "loss": "sigmoid_cross_entropy"}
    return task


def _preprocessing(repository: Repository) -> Tree:
    stated = repository.read("preprocessor_config.json", _Processor)
    if not stated.kind.startswith(("ViT", "DeiT", "ConvNext")) or stated.rescale_factor <= 0:
        raise UnsupportedError(
            f"{repository.location}: Seedbed has no {stated.kind} of this kind. It has ViT's, "
            "DeiT's and ConvNeXt's."
        )
    size, fraction, keep_aspect = stated.size, 1.0, False
    if stated.kind.startswith("ConvNext") and size.height < _NO_CROP_FROM:
        fraction, keep_aspect = stated.crop_pct or 0.875, True
    elif stated.do_center_crop and stated.crop_size:
        size, fraction = stated.crop_size, stated.crop_size.height / size.height
    is_bicubic = stated.resample == 3 if stated.resample else not stated.kind.startswith("ViT")
    crop = {
        "type": "resize_and_crop",
        "fraction": fraction,
        "filter": "bicubic" if is_bicubic else "bilinear",
        "keep_aspect": keep_aspect,
    }
    mean, std = (stated.image_mean, stated.image_std) if stated.do_normalize else ([0] * 3, [1] * 3)
    white = 255 * stated.rescale_factor
    image = {
        "size": [size.height, size.width],
        "mean": [x / white for x in mean],
        "std": [x / white for x in std],
    }
    return {"image": image, "eval_transforms": [crop]}
