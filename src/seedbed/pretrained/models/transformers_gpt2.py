"""Converts GPT-2 from Hugging Face Transformers."""

import re
from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from seedbed.config.base import Tree
from seedbed.pretrained.converter import HubConverter
from seedbed.pretrained.formats.repository import CONFIG, Repository
from seedbed.pretrained.models.torch_layout import path_of
from seedbed.pretrained.models.transformers_language import (
    ACTIVATIONS,
    ActivationName,
    LanguageConfig,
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


class TransformersGpt2(HubConverter):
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
                for layer, part in zip(("query", "key", "value"), parts, strict=True):
                    arrays[path.replace("qkv", layer)] = part
            else:
                arrays[path] = tensor.T if path == "head/kernel" else tensor
        return without_a_tied_head(arrays)
