"""Converts timm's Vision Transformers: ViT, DeiT, DeiT III and DINOv2."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from seedbed.config.base import Tree
from seedbed.pretrained.converter import HubFiles, Tensors
from seedbed.pretrained.formats.repository import CONFIG
from seedbed.pretrained.models.timm_classifier import TimmClassifier
from seedbed.pretrained.models.torch_classifier import backbone_tensors, convert_classifier

_BLOCK = r"blocks\.(\d+)\."
_MODULES = {
    r"patch_embed\.proj": "embedding",
    _BLOCK + r"norm([12])": r"block\1/norm\2",
    _BLOCK + r"attn\.(query|key|value)": r"block\1/attention/\2",
    _BLOCK + r"attn\.proj": r"block\1/attention/out",
    _BLOCK + r"ls([12])": r"block\1/layer_scale\2",
    _BLOCK + r"mlp\.fc1": r"block\1/expand",
    _BLOCK + r"mlp\.fc2": r"block\1/reduce",
    r"norm": "norm",
}
_ROLES = ("query", "key", "value")

_SIZES: dict[str, Tree] = {
    "tiny": {"size": "Ti"},
    "small": {"size": "S"},
    "medium": {"size": "S", "width": 512, "heads": 8, "mlp_width": 2048},
    "base": {"size": "B"},
    "large": {"size": "L"},
    "huge": {"size": "H"},
}
_DINOV2_GIANT = {"width": 1536, "depth": 40, "heads": 24, "mlp_width": 4096}


def _vit(size: str, patch: int, **settings: Any) -> Tree:
    return {"type": "vit", **_SIZES[size], "patch": patch, "activation": "exact_gelu", **settings}


def _backbones() -> dict[str, Tree]:
    found = {}
    for side in (224, 384):
        for size in ("tiny", "small", "base", "large"):
            found[f"vit_{size}_patch16_{side}"] = _vit(size, 16)
        for size in ("small", "base", "large"):
            found[f"vit_{size}_patch32_{side}"] = _vit(size, 32)
            found[f"deit3_{size}_patch16_{side}"] = _vit(size, 16, layer_scale=1e-6)
    for size, patch in (("small", 8), ("base", 8), ("large", 14), ("huge", 14)):
        found[f"vit_{size}_patch{patch}_224"] = _vit(size, patch)
    for size, patch in (("medium", 16), ("huge", 14)):
        found[f"deit3_{size}_patch{patch}_224"] = _vit(size, patch, layer_scale=1e-6)
    for size, side in (("tiny", 224), ("small", 224), ("base", 224), ("base", 384)):
        found[f"deit_{size}_patch16_{side}"] = _vit(size, 16)
        distilled = _vit(size, 16, registers=1, pooling="two_tokens")
        found[f"deit_{size}_distilled_patch16_{side}"] = distilled
    dinov2 = {size: _vit(size, 14, layer_scale=1e-5) for size in ("small", "base", "large")}
    dinov2["giant"] = dinov2["base"] | _DINOV2_GIANT | {"gated_mlp": True, "activation": "swish"}
    for size, backbone in dinov2.items():
        found[f"vit_{size}_patch14_dinov2"] = backbone
        found[f"vit_{size}_patch14_reg4_dinov2"] = backbone | {"registers": 4}
    return found


class TimmVit(TimmClassifier):
    """Converts `VisionTransformer` and `VisionTransformerDistilled`."""

    modules = _MODULES
    backbones = _backbones()
    global_pool = "token"
    head = "head"

    def recognises_names(self, names: Collection[str]) -> bool:
        return any(name.removeprefix(self.prefix) == "blocks.0.attn.qkv.weight" for name in names)

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        tensors = _with_separate_projections(self.without_prefix(tensors))
        tokens = _take_tokens(tensors)
        _merge_heads(tensors)
        return tokens | convert_classifier(tensors, self.modules)

    def export(self, task: Tree, arrays: Mapping[str, np.ndarray]) -> HubFiles | None:
        if files := super().export(task, arrays):
            config = files.documents[CONFIG]
            config["model_args"] = {"img_size": task["image"]["size"]}
            config["pretrained_cfg"]["fixed_input_size"] = True
            if "head_dist.bias" in files.tensors:
                config["pretrained_cfg"]["classifier"] = ["head", "head_dist"]
        return files

    def tensors_of(
        self, architecture: str, task: Tree, arrays: Mapping[str, np.ndarray]
    ) -> Tensors:
        layers = dict(arrays)
        tokens = _timms_tokens(architecture, layers)
        tensors = tokens | _with_fused_projections(backbone_tensors(layers, self.modules))
        tensors = self.classifier_tensors(task, arrays, tensors)
        if "dist_token" in tensors:
            weights = np.hsplit(2 * tensors["head.weight"], 2)
            tensors["head.weight"], tensors["head_dist.weight"] = weights
            tensors["head_dist.bias"] = tensors["head.bias"]
        return tensors


def _with_separate_projections(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Splits each fused projection into those of the query, the key and the value."""
    separate: dict[str, np.ndarray] = {}
    for name, tensor in tensors.items():
        if ".qkv." in name and tensor.ndim:
            parts = zip(_ROLES, np.array_split(tensor, 3), strict=True)
            separate |= {name.replace(".qkv.", f".{role}."): part for role, part in parts}
        else:
            separate[re.sub(r"\.gamma$", ".weight", name)] = tensor
    return separate


def _with_fused_projections(tensors: Tensors) -> Tensors:
    """Reverses `_with_separate_projections`."""
    fused = {}
    for name, tensor in tensors.items():
        if ".query." in name:
            parts = [tensors[name.replace(".query.", f".{role}.")] for role in _ROLES]
            fused[name.replace(".query.", ".qkv.")] = np.concatenate(parts)
        elif not any(f".{role}." in name for role in _ROLES):
            fused[re.sub(r"(\.ls[12])\.weight$", r"\1.gamma", name)] = tensor
    return fused


def _timms_tokens(architecture: str, arrays: Tensors) -> Tensors:
    """Reverses `_take_tokens`."""
    token, positions = arrays.pop("backbone/token")[None], arrays.pop("backbone/positions")
    rows = {}
    if "_distilled_" in architecture:
        rows["dist_token"] = arrays.pop("backbone/registers")
        positions = np.insert(positions, 1, 0, axis=0)
    elif "backbone/registers" in arrays:
        rows["reg_token"] = arrays.pop("backbone/registers")
    if architecture.startswith("deit3_") or "reg_token" in rows:
        # Here the class token has no position, so the one that it has learned is added to it.
        token, positions = token + positions[0], positions[1:]
    rows |= {"cls_token": token, "pos_embed": positions}
    return {name: x[None] for name, x in rows.items()}


def _take_tokens(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Removes the learned tokens and positions from `tensors`, and returns them converted."""
    names = ("cls_token", "reg_token", "dist_token", "pos_embed")
    rows = {
        name: tensors.pop(name)[0].astype(np.float32)
        for name in names
        if name in tensors and tensors[name].ndim == 3 and len(tensors[name]) == 1
    }
    arrays = {}
    if "cls_token" in rows:
        arrays["backbone/token"] = rows["cls_token"].ravel()
    if "reg_token" in rows:
        arrays["backbone/registers"] = rows["reg_token"]
    if (positions := rows.get("pos_embed")) is None:
        return arrays
    if "dist_token" in rows and rows["dist_token"].shape == positions[1:2].shape:
        # The distillation token is a register here. Those have no position, so its own is added.
        arrays["backbone/registers"] = rows["dist_token"] + positions[1]
        positions = np.delete(positions, 1, axis=0)
    elif _covers_only_patches(positions, tensors):
        positions = np.pad(positions, ((1, 0), (0, 0)))
    return arrays | {"backbone/positions": positions}


def _covers_only_patches(positions: np.ndarray, tensors: Mapping[str, np.ndarray]) -> bool:
    """Returns whether the class token has no position, as in DeiT III and with registers."""
    has_layer_scale = "blocks.0.ls1.weight" in tensors
    return has_layer_scale and math.isqrt(len(positions)) ** 2 == len(positions)


def _merge_heads(tensors: dict[str, np.ndarray]) -> None:
    """Replaces a distilled model's two heads with one over both tokens, which gives their mean."""
    names = ("head.weight", "head.bias", "head_dist.weight", "head_dist.bias")
    if not all(name in tensors for name in names):
        return
    weight, bias, other_weight, other_bias = (tensors[name].astype(np.float32) for name in names)
    if (weight.shape, bias.shape) == (other_weight.shape, other_bias.shape):
        tensors["head.weight"] = np.hstack([weight, other_weight]) / 2
        tensors["head.bias"] = (bias + other_bias) / 2
        del tensors["head_dist.weight"], tensors["head_dist.bias"]
