"""Converts the Flax Vision Transformer of Uncertainty Baselines and of big_vision.

The two number their layers differently. Uncertainty Baselines may have a heteroscedastic or a
Gaussian-process head, or be a BatchEnsemble. big_vision may stack its blocks along a first axis, or
compute its position embeddings.
"""

import re
from typing import Any

import numpy as np

from seedbed.backbones.vit import VitConfig
from seedbed.nn import Arrays
from seedbed.pretrained.models.heads_layout import heads_of, merged_heads
from seedbed.pretrained.weights import TargetModel

CONVENTIONS: dict[str, Any] = {
    "image.mean": [0.5, 0.5, 0.5],
    "image.std": [0.5, 0.5, 0.5],
    "backbone.activation": "gelu",
    "backbone.norm_epsilon": 1e-6,
}
"""The settings that both projects' models have, and that no shape reveals."""

_POSITIONS = "backbone/positions"
_STACKED = "Transformer/encoderblock/"
_BLOCK = r"Transformer/encoderblock_([0-9]+)"
_NOISY_HEAD = "(?:multiclass_|multilabel_)?head"
_NAMES = {
    "embedding": "backbone/embedding",
    "cls": "backbone/token",
    "(?:Transformer/posembed_input/)?pos_embedding": _POSITIONS,
    f"{_BLOCK}/LayerNorm_0": r"backbone/block\1/norm1",
    f"{_BLOCK}/MultiHeadDotProductAttention_[01]": r"backbone/block\1/attention",
    f"{_BLOCK}/LayerNorm_[12]": r"backbone/block\1/norm2",
    f"{_BLOCK}/MlpBlock_[03]/Dense_0": r"backbone/block\1/expand",
    f"{_BLOCK}/MlpBlock_[03]/Dense_1": r"backbone/block\1/reduce",
    "Transformer/encoder_norm": "backbone/norm",
    "pre_logits": "backbone/representation",
    f"{_NOISY_HEAD}/loc_layer(?:/output_layer)?|head/output_layer|batchensemble_head": "head",
    f"{_NOISY_HEAD}/diag_layer": "noise/deviation",
    f"{_NOISY_HEAD}/scale_layer(?:_homoscedastic)?": "noise/factors",
    f"{_NOISY_HEAD}/scale_layer_heteroscedastic": "noise/factor_scale",
    f"{_NOISY_HEAD}/pre_sigmoid_temperature": "noise/temperature",
}
_FAST_WEIGHTS = {"fast_weight_alpha": "input_scale", "fast_weight_gamma": "output_scale"}
_STATES = {
    "random_features/head/hidden_layer/kernel": "gaussian_process/frequencies",
    "random_features/head/hidden_layer/bias": "gaussian_process/phases",
    "laplace_covariance/head/covmat_layer/precision_matrix": "gaussian_process/precision",
}
_AXIS_OF_THE_HEADS = {"(query|key|value)/kernel": 1, "(query|key|value)/bias|out/kernel": 0}


def converted(tree: Arrays, model: TargetModel) -> Arrays:
    """Returns the parameters, or one of their slots, under Seedbed's paths and in its layouts."""
    arrays = {}
    for name, array in _unstacked(tree).items():
        layer, _, kind = name.rpartition("/")
        if f"{layer}/fast_weight_alpha" in tree:  # An ensemble's layers have no axis of heads.
            arrays[_path_of(f"{layer}/{_FAST_WEIGHTS.get(kind, kind)}")] = array
        else:
            path = _path_of(name)
            arrays[path] = _laid_out(path, array, heads_of(model.task))
    if _adds_its_token_late(tree) and _POSITIONS in arrays:
        arrays[_POSITIONS] = _with_a_blank_first_row(arrays[_POSITIONS])
    return arrays


def converted_states(states: Arrays, model: TargetModel) -> Arrays:
    """Returns the arrays of a Gaussian process. Any other keeps its name, and is then reported."""
    # HetSNGP has the same layer one level down.
    arrays = {_STATES.get(name.replace("/loc_layer", ""), name): x for name, x in states.items()}
    if "gaussian_process/precision" in arrays:
        # Upstream's precision counts as the last whole pass over the data, and a new one begins.
        recent = [path for path in model.shapes if path.startswith("gaussian_process/recent")]
        arrays |= {path: np.zeros(model.shapes[path], np.float32) for path in recent}
    return arrays


def fixed_positions(params: Arrays, model: TargetModel) -> Arrays:
    """Returns big_vision's `sincos2d` position embeddings, if it has no learned ones."""
    backbone, image = (getattr(model.task, name, None) for name in ("backbone", "image"))
    if not (_computes_its_positions(params) and isinstance(backbone, VitConfig) and image):
        return {}
    grid = np.indices([side // backbone.patch for side in image.size])
    frequencies = 10_000.0 ** -np.linspace(0, 1, backbone.sizes.width // 4)
    y, x = (np.outer(places.ravel(), frequencies) for places in grid)
    table = np.concatenate([np.sin(x), np.cos(x), np.sin(y), np.cos(y)], 1, dtype=np.float32)
    return {_POSITIONS: _with_a_blank_first_row(table) if "cls" in params else table}


def differences(params: Arrays) -> list[str]:
    """Returns a sentence for each way in which Seedbed would train the model otherwise."""
    if _computes_its_positions(params):
        return [
            "Its sine and cosine position embeddings are parameters here. "
            f"optimizer.frozen=[{_POSITIONS}] keeps them fixed."
        ]
    if _adds_its_token_late(params):
        return ["Its class token has no position embedding. Here it has one, which starts at zero."]
    return []


def _unstacked(tree: Arrays) -> Arrays:
    arrays: Arrays = {}
    for name, array in tree.items():
        if name.startswith(_STACKED) and array.ndim > 1:
            inner = name.removeprefix(_STACKED)
            arrays |= {f"Transformer/encoderblock_{n}/{inner}": x for n, x in enumerate(array)}
        else:
            arrays[name] = array
    return arrays


def _path_of(name: str) -> str:
    """A name that is not listed stays, and is then reported, unless it is the head's."""
    for theirs, ours in _NAMES.items():
        if match := re.match(f"(?:{theirs})(?=/|$)", name):
            return match.expand(ours) + name[match.end() :]
    return name


def _laid_out(path: str, array: np.ndarray, heads: int) -> np.ndarray:
    for pattern, axis in _AXIS_OF_THE_HEADS.items():
        if re.fullmatch(f".*/attention/(?:{pattern})", path):
            return merged_heads(array, axis, heads)
    if path == _POSITIONS and array.ndim == 3:
        return array[0]
    return array.squeeze() if path in ("backbone/token", "noise/temperature") else array


def _adds_its_token_late(tree: Arrays) -> bool:
    return "cls" in tree and "pos_embedding" in tree


def _computes_its_positions(params: Arrays) -> bool:
    return "embedding/kernel" in params and not any(x.endswith("pos_embedding") for x in params)


def _with_a_blank_first_row(table: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros_like(table[:1]), table])
