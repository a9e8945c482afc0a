"""Converts GPT-2 from Hugging Face Transformers."""

import re
from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from seedbed.config.base import Tree
from seedbed.pretrained.converter import HubFiles
from seedbed.pretrained.formats.repository import CONFIG, Repository
from seedbed.pretrained.models.torch_layout import module_of, path_of
from seedbed.pretrained.models.transformers_language import (
    ACTIVATIONS,
    ActivationName,
    LanguageConfig,
    LanguageConverter,
    activation_name,
    decoder_of,
    language_files,
    sequence_task,
    without_a_tied_head,
)

_BLOCK = r"h\.(\d+)\."
# GPT-2 stores its kernels as (inputs, outputs) already, so the table names whole tensors.
_TENSORS = {
    r"wte\.weight": "embedding/tokens",
    r"wpe\.weight": "embedding/positions/table",
    r"lm_head\.weight": "head/kernel",
    r"ln_f\.weight": "norm/scale",
    r"ln_f\.bias": "norm/bias",
} | {
    rf"{_BLOCK}{module}\.{theirs}": rf"blocks/block\1/{path}/{ours}"
    for module, path, weight in (
        (r"ln_1", "attention/norm", "scale"),
        (r"attn\.c_attn", "attention/heads/qkv", "kernel"),
        (r"attn\.c_proj", "attention/heads/out", "kernel"),
        (r"ln_2", "mlp/norm", "scale"),
        (r"mlp\.c_fc", "mlp/hidden", "kernel"),
        (r"mlp\.c_proj", "mlp/out", "kernel"),
    )
    for theirs, ours in (("weight", weight), ("bias", "bias"))
}
_ROLES = ("query", "key", "value")
_MASKS = re.compile(_BLOCK + r"attn\.(masked_)?bias")


class _Config(LanguageConfig):
    vocab_size: PositiveInt = 50257
    n_positions: PositiveInt = 1024
    n_embd: PositiveInt = 768
    n_layer: PositiveInt = 12
    n_head: PositiveInt = 12
    n_inner: PositiveInt | None = None
    activation_function: ActivationName = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    tie_word_embeddings: bool = True
    scale_attn_weights: Literal[True] = True
    scale_attn_by_inverse_layer_idx: Literal[False] = False
    add_cross_attention: Literal[False] = False


class TransformersGpt2(LanguageConverter):
    """Converts `GPT2LMHeadModel`."""

    model_types: ClassVar[tuple[str, ...]] = ("gpt2",)

    def task(self, repository: Repository) -> Tree:
        config = repository.read(CONFIG, _Config)
        model = {
            "width": config.n_embd,
            "depth": config.n_layer,
            "heads": config.n_head,
            "mlp_width": config.n_inner or 4 * config.n_embd,
            "positions": {"type": "learned", "length": config.n_positions},
            "activation": ACTIVATIONS[config.activation_function],
            "gated": False,
            "norm": "layer",
            "norm_epsilon": config.layer_norm_epsilon,
            "biases": ["qkv", "out", "mlp"],
            "tied_embeddings": config.tie_word_embeddings,
        }
        return sequence_task(repository, config, model, config.n_positions)

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        arrays = {}
        for full_name, tensor in tensors.items():
            name = full_name.removeprefix("transformer.")
            if _MASKS.fullmatch(name):
                continue
            path = path_of(name, _TENSORS) or full_name
            if "/qkv/" in path and tensor.ndim:
                parts = np.array_split(tensor, 3, axis=-1)
                for layer, part in zip(_ROLES, parts, strict=True):
                    arrays[path.replace("qkv", layer)] = part
            else:
                arrays[path] = tensor.T if path == "head/kernel" else tensor
        return without_a_tied_head(arrays)

    def export(self, task: Tree, arrays: Mapping[str, np.ndarray]) -> HubFiles | None:
        if not (model := decoder_of(task, "learned")):
            return None
        tensors = {}
        for path, array in arrays.items():
            if "/query/" in path:
                array = np.concatenate([arrays[path.replace("query", x)] for x in _ROLES], axis=-1)
                path = path.replace("query", "qkv")
            if path == "head/kernel":
                tensors["lm_head.weight"] = array.T
            elif not any(f"/{role}/" in path for role in _ROLES):
                tensors[f"transformer.{module_of(path, _TENSORS) or path}"] = array
        config = {
            "model_type": "gpt2",
            "architectures": ["GPT2LMHeadModel"],
            "n_positions": len(arrays["embedding/positions/table"]),
            "n_embd": model["width"],
            "n_layer": model["depth"],
            "n_head": model["heads"],
            "n_inner": model["mlp_width"],
            "activation_function": activation_name(model),
            "layer_norm_epsilon": model["norm_epsilon"],
        }
        return language_files(task, config, tensors, len(arrays["embedding/tokens"]))
