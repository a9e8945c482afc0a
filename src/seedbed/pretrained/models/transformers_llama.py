"""Converts Llama from Hugging Face Transformers, and the models that differ only in settings."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import pydantic
from pydantic import PositiveInt

from seedbed.config.base import Tree
from seedbed.pretrained.converter import HubFiles
from seedbed.pretrained.formats.repository import CONFIG, Repository
from seedbed.pretrained.models.torch_layout import as_torch_tensors, convert_torch_tensors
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

_BLOCK = r"layers\.(\d+)\."
_ATTENTION = r"blocks/block\1/attention/"
_MLP = r"blocks/block\1/mlp/"
_MODULES = {
    _BLOCK + r"input_layernorm": _ATTENTION + "norm",
    _BLOCK + r"self_attn\.q_proj": _ATTENTION + "heads/query",
    _BLOCK + r"self_attn\.k_proj": _ATTENTION + "heads/key",
    _BLOCK + r"self_attn\.v_proj": _ATTENTION + "heads/value",
    _BLOCK + r"self_attn\.o_proj": _ATTENTION + "heads/out",
    _BLOCK + r"self_attn\.q_norm": _ATTENTION + "heads/query_norm",
    _BLOCK + r"self_attn\.k_norm": _ATTENTION + "heads/key_norm",
    _BLOCK + r"post_attention_layernorm": _MLP + "norm",
    _BLOCK + r"mlp\.gate_proj": _MLP + "gate",
    _BLOCK + r"mlp\.up_proj": _MLP + "hidden",
    _BLOCK + r"mlp\.down_proj": _MLP + "out",
    r"norm": "norm",
    r"lm_head": "head",
}
_EMBEDDINGS = "embed_tokens.weight"


class _Rope(pydantic.BaseModel):
    """`rope_parameters`, which was `rope_scaling` before Transformers 5."""

    rope_type: Literal["default", "linear", "llama3"] = pydantic.Field(
        default="default", validation_alias=pydantic.AliasChoices("rope_type", "type")
    )
    rope_theta: float | None = None
    partial_rotary_factor: Literal[1] = 1
    factor: float = 1
    original_max_position_embeddings: PositiveInt | None = None
    low_freq_factor: float = 1
    high_freq_factor: float = 4

    def scaling(self, context: int) -> Tree | None:
        if self.rope_type == "default":
            return None
        if self.rope_type == "linear":
            return {"rule": "linear", "factor": self.factor}
        return {
            "rule": "llama3",
            "factor": self.factor,
            "original_length": self.original_max_position_embeddings or context,
            "low_turns": self.low_freq_factor,
            "high_turns": self.high_freq_factor,
        }


class _Family(LanguageConfig):
    """The fields that all four types have. Each type has its own defaults for the others."""

    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    hidden_act: ActivationName = "silu"
    max_position_embeddings: PositiveInt = 2048
    rms_norm_eps: float = 1e-6
    tie_word_embeddings: bool = False
    rope_theta: float = 10_000
    rope_scaling: _Rope | None = None
    rope_parameters: _Rope | None = None
    partial_rotary_factor: Literal[1] = 1

    def model(self) -> Tree:
        rope = self.rope_scaling or self.rope_parameters or _Rope()
        positions = {
            "type": "rotary",
            "base": rope.rope_theta or self.rope_theta,
            "scaling": rope.scaling(self.max_position_embeddings),
            "context": self.max_position_embeddings,
        }
        return {
            "width": self.hidden_size,
            "depth": self.num_hidden_layers,
            "heads": self.num_attention_heads,
            "kv_heads": self.num_key_value_heads,
            "mlp_width": self.intermediate_size,
            "attention": [{"type": "full", "key_width": self.head_dim}],
            "positions": positions,
            "activation": ACTIVATIONS[self.hidden_act],
            "norm_epsilon": self.rms_norm_eps,
            "tied_embeddings": self.tie_word_embeddings,
        }


class _Llama(_Family):
    attention_bias: bool = False
    mlp_bias: bool = False

    def model(self) -> Tree:
        has_bias = {"qkv": self.attention_bias, "out": self.attention_bias, "mlp": self.mlp_bias}
        return super().model() | {"biases": [name for name in has_bias if has_bias[name]]}


class _Mistral(_Family):
    num_key_value_heads: PositiveInt | None = 8
    max_position_embeddings: PositiveInt = 131_072
    sliding_window: PositiveInt | None = 4096
    layer_types: Literal[None] = None

    def model(self) -> Tree:
        model = super().model()
        if self.sliding_window:
            model["attention"][0] |= {"type": "sliding", "window": self.sliding_window}
        return model


class _Qwen(_Family):
    num_key_value_heads: PositiveInt | None = 32
    max_position_embeddings: PositiveInt = 32_768
    use_sliding_window: Literal[False] = False
    layer_types: list[Literal["full_attention"]] | None = None


class _Qwen2(_Qwen):
    def model(self) -> Tree:
        return super().model() | {"biases": ["qkv"]}


class _Qwen3(_Qwen):
    head_dim: PositiveInt | None = 128
    attention_bias: bool = False

    def model(self) -> Tree:
        biases = ["qkv", "out"] if self.attention_bias else []
        return super().model() | {"qk_norm": "before_rotary", "biases": biases}


_CONFIGS: dict[str, type[_Family]] = {
    "llama": _Llama,
    "mistral": _Mistral,
    "qwen2": _Qwen2,
    "qwen3": _Qwen3,
}


class TransformersLlama(LanguageConverter):
    """Converts the causal language models of Llama, which SmolLM2 is too, Mistral and Qwen."""

    model_types: ClassVar[tuple[str, ...]] = tuple(_CONFIGS)

    def task(self, repository: Repository) -> Tree:
        model_type = repository.read(CONFIG, pydantic.RootModel[dict[str, Any]]).root["model_type"]
        config = repository.read(CONFIG, _CONFIGS[model_type])
        return sequence_task(repository, config, config.model(), config.max_position_embeddings)

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        # Older files also hold the rotary frequencies, which follow from the settings.
        weights = {
            name.removeprefix("model."): tensor
            for name, tensor in tensors.items()
            if not name.endswith("rotary_emb.inv_freq")
        }
        table = {"embedding/tokens": weights.pop(_EMBEDDINGS)} if _EMBEDDINGS in weights else {}
        return without_a_tied_head(table | convert_torch_tensors(weights, _MODULES))

    def export(self, task: Tree, arrays: Mapping[str, np.ndarray]) -> HubFiles | None:
        if not (model := decoder_of(task, "rotary")):
            return None
        layers = dict(arrays)
        table = layers.pop("embedding/tokens")
        tensors = {
            name if name.startswith("lm_head.") else f"model.{name}": tensor
            for name, tensor in ({_EMBEDDINGS: table} | as_torch_tensors(layers, _MODULES)).items()
        }
        positions = model["positions"]
        config: Tree = _type_of(model) | {
            "hidden_size": model["width"],
            "intermediate_size": model["mlp_width"],
            "num_hidden_layers": model["depth"],
            "num_attention_heads": model["heads"],
            "num_key_value_heads": model["kv_heads"] or model["heads"],
            "head_dim": model["attention"][0]["key_width"] or model["width"] // model["heads"],
            "hidden_act": activation_name(model),
            "rms_norm_eps": model["norm_epsilon"],
            "max_position_embeddings": max(positions["context"] or 0, task["tokens"]["length"]),
            "rope_theta": positions["base"],
            "rope_scaling": _rope_scaling(positions["scaling"]),
        }
        config["architectures"] = [f"{config['model_type'].capitalize()}ForCausalLM"]
        return language_files(task, config, tensors, len(table))


def _type_of(model: Tree) -> Tree:
    """Returns the type that has the model's attention and biases, and that type's own fields."""
    attention, biases = model["attention"][0], set(model["biases"])
    if model["qk_norm"]:
        return {"model_type": "qwen3", "attention_bias": "qkv" in biases}
    if attention["type"] == "sliding":
        return {"model_type": "mistral", "sliding_window": attention["window"]}
    if biases == {"qkv"}:
        return {"model_type": "qwen2"}
    return {"model_type": "llama", "attention_bias": "qkv" in biases, "mlp_bias": "mlp" in biases}


def _rope_scaling(scaling: Tree | None) -> Tree | None:
    """Reverses `_Rope.scaling`."""
    if scaling is None:
        return None
    fields = {"rope_type": scaling["rule"], "factor": scaling["factor"]}
    if scaling["rule"] == "llama3":
        fields |= {
            "original_max_position_embeddings": scaling["original_length"],
            "low_freq_factor": scaling["low_turns"],
            "high_freq_factor": scaling["high_turns"],
        }
    return fields
