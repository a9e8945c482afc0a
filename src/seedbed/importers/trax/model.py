"""Reads `train.model`: the architecture, its sizes and its position encoding."""

import math
from typing import Any

from seedbed.errors import UnsupportedError
from seedbed.importers.ledger import Ledger
from seedbed.importers.reasons import SET_BY_THE_MODEL
from seedbed.importers.trax.attention import read_attention
from seedbed.importers.trax.bindings import Call, configured
from seedbed.importers.trax.choosing import choose, names_data
from seedbed.importers.trax.names import ALL_MODELS, ENCODER_DECODERS

MODELS = {"ReformerLM": "reformer", "ReformerShortenLM": "shorten", "TransformerLM": "transformer"}

_ACTIVATIONS = {"FastGelu": "gelu", "Gelu": "exact_gelu", "Relu": "relu", "Swish": "swish"}
_SIZES = {
    "d_model": ("width", 512),
    "d_ff": ("mlp_width", 2048),
    "n_layers": ("depth", 6),
    "n_heads": ("heads", 8),
}
_MISSING_FEATURES = {
    "ff_use_sru": "recurrent feed-forward layer",
    "ff_sparsity": "sparse feed-forward layer",
    "loss_sparsity": "sparse output layer",
    "loss_d_lowrank": "low-rank output layer",
    "pos_max_offset_to_add": "random offset into a table of positions",
    "share_qk": "shared queries and keys outside LSH",
}
_AXIAL = ("pos_axial_shape", "pos_d_axial_embs")
_AXIAL_UNTIL_2021 = ("axial_pos_shape", "d_axial_pos_embs")
_OTHER_POSITIONS = ("infinite", "infinite-affine", "time-bin", "no")
_WITHOUT_SIZES: dict[str, dict[str, Any]] = {
    "sin-cos": {"type": "sinusoidal", "layout": "halves", "max_offset": 2048},
    "fixed-base": {"type": "fixed_base"},
}
_POSITIONS = "task.model.positions"


def reject_other_models(ledger: Ledger) -> None:
    """Raises `UnsupportedError` unless the file is for one of the supported language models."""
    supported = f"From Trax, it imports {', '.join(MODELS)}."
    if trainer := next((key for key in ledger.entries if key.startswith("train_rl.")), None):
        raise UnsupportedError(
            f"{ledger.place_of(trainer)}: train_rl is reinforcement learning (RL), which Seedbed "
            f"does not support. {supported}"
        )
    names = configured(ledger, MODELS) or configured(ledger, ALL_MODELS)
    if "train.model" in ledger.entries:
        chosen = model_of(ledger).name
        # Some files keep the line from Trax's notebook, and give another model to their trainer.
        if chosen not in MODELS or not names or names[0] in MODELS:
            names = [chosen]
    if names and names[0] not in MODELS:
        name = names[0]
        key = next(iter(ledger[name].stated()), "train.model")
        kind = ", which is an encoder-decoder model" if name in ENCODER_DECODERS else ""
        raise UnsupportedError(f"{ledger.place_of(key)}: Seedbed has no {name}{kind}. {supported}")
    if not (names or ledger.errors):
        raise UnsupportedError(
            f"{ledger.source}: this gin file sets train.model to none of the models, so it is a "
            f"fragment, or its model was built in Python. {supported} Add train.model=@ReformerLM, "
            "or another, and the sizes that Python gave it, such as ReformerLM.n_layers=6."
        )


def model_of(ledger: Ledger) -> Call:
    """Returns the call that `train.model` refers to, or else the one that the file configures."""
    train = Call(ledger, "train")
    if train.stated("model"):
        return train.referred_to("model", train.get("model"))
    return choose(ledger, "model", "task.model.type", MODELS, "")


def longest_sequence(ledger: Ledger) -> int:
    """Returns the most tokens that the model takes, for data that has no length of its own."""
    model = model_of(ledger)
    positions = ledger.draft.tree.get("task", {}).get("model", {}).get("positions", {})
    grid = math.prod(positions["shape"]) if "shape" in positions else None
    if grid and not model.stated("max_len"):
        return int(grid)
    target = "task.tokens.length"
    if positions.get("type") == "learned":
        target += f", {_POSITIONS}.length"
    length: int = model.map("max_len", target, int, 2048)
    return min(length, grid or length)


def read_model(ledger: Ledger) -> None:
    """Translates the model's type, sizes, activation and normalisation."""
    train = Call(ledger, "train")
    model = model_of(ledger)
    train.map("model", "task.model.type")
    train.put("task.type", "sequence")
    train.put("task.model.type", MODELS[model.name], "model")
    model.copy("vocab_size", "task.vocabulary", int if names_data(ledger) else int | None)
    for name, (target, default) in _SIZES.items():
        model.copy(name, f"task.model.{target}", int, default)
    model.copy("dropout", "task.model.dropout", float, 0.1)
    model.inert("The trainer sets the mode.", "mode")

    default_activation = "Relu" if model.name == "TransformerLM" else "FastGelu"
    activation = model.follow(
        "ff_activation", "task.model.activation", _ACTIVATIONS, default_activation
    )
    model.put("task.model.activation", _ACTIVATIONS[activation.name])
    norm = Call(ledger, "LayerNorm", model.scopes)
    norm.copy("epsilon", "task.model.norm_epsilon", float, 1e-6)
    norm.require("center", True)

    if model.name == "TransformerLM":
        _read_transformer(model)
    else:
        _read_reformer(model)


def _read_transformer(model: Call) -> None:
    model.require(
        "dropout_shared_axes", None, [], feature="dropout with shared axes in a Transformer"
    )
    model.put(_POSITIONS, _learned(model), "max_len")
    attention = Call(model.ledger, "CausalAttention", model.scopes)
    attention.inert(SET_BY_THE_MODEL, "d_feature", "n_heads", "dropout")
    attention.inert("It only sets the size of a buffer.", "max_inference_length")
    attention.require("use_dconv", False, feature="convolutions in attention")


def _read_reformer(model: Call) -> None:
    read_attention(model)
    chunk = model.map("ff_chunk_size", "task.model.mlp_chunk", int, 0)
    model.put("task.model.mlp_chunk", chunk or None)
    model.inert("It only trades memory for time. Set train.microbatches.", "attention_chunk_size")
    for name, feature in _MISSING_FEATURES.items():
        model.require(name, 0, None, feature=feature)
    off = ("loss_sparsity_type", "loss_sparsity_prob", "pos_start_from_zero_prob")
    model.inert("It belongs to a feature that is off.", *off)
    if model.name == "ReformerShortenLM":
        model.copy("shorten_factor", "task.model.factor", int, 1)
        model.copy("d_embedding", "task.model.embedding_width", int, 256)

    # Before these keys were renamed, the shape also chose the kind of positions: a tuple meant
    # axial, and a string named another kind.
    if any(model.get(name) for name in _AXIAL_UNTIL_2021):
        shape, widths = _AXIAL_UNTIL_2021
        chooser = shape
        unused = [*_AXIAL, "pos_type"]
    else:
        shape, widths = _AXIAL
        chooser = "pos_type"
        unused = [*_AXIAL_UNTIL_2021]
    model.inert("Other keys choose the positions.", *unused)
    positions = _positions(model, chooser, shape, widths)
    model.put(_POSITIONS, positions, shape if positions["type"] == "axial" else "max_len")
    if positions["type"] != "learned":
        model.inert("Only a learned table of positions has this length.", "max_len")


def _positions(model: Call, chooser: str, shape: str, widths: str) -> dict[str, Any]:
    """Returns the position encoding's settings. The string arguments are the keys to read."""
    kind = model.map(chooser, _POSITIONS)
    is_stated = bool(model.get(shape) and model.get(widths))
    if kind in (*_OTHER_POSITIONS, *_WITHOUT_SIZES) or not (kind or is_stated):
        model.inert("The positions are not axial.", *{shape, widths} - {chooser})
        if kind in _OTHER_POSITIONS:
            supported = ", ".join(["axial", *_WITHOUT_SIZES])
            model.unsupported(
                chooser, f"Seedbed has no {kind} positions. It supports: {supported}."
            )
        elif kind:
            return _WITHOUT_SIZES[kind]
        return _learned(model)
    if not kind and model.ledger.as_upstream:
        model.inert("Upstream ignores it, as pos_type is not set.", shape, widths)
        return _learned(model)
    stated = {"shape": shape, "widths": widths}
    axial = {key: model.map(name, f"{_POSITIONS}.{key}", list[int]) for key, name in stated.items()}
    if not kind:
        for key, name in stated.items():
            model.changed(
                name,
                "Upstream ignores it, as pos_type is not set, and learns a full table. "
                f"Seedbed applies it as {_POSITIONS}.{key}.",
            )
    return {"type": "axial", **axial}


def _learned(model: Call) -> dict[str, Any]:
    table = Call(model.ledger, "PositionalEncoding", model.scopes)
    table.inert(SET_BY_THE_MODEL, "max_len")
    table.require("d_feature", None, feature="projection of the table of positions")
    table.require("dropout_broadcast_dims", [-2])
    neutral = {"dropout": 0, "use_bfloat16": False, "start_from_zero_prob": 1}
    for name, value in (neutral | {"max_offset_to_add": 0}).items():
        if model.name == "TransformerLM":
            table.require(name, value)
        else:
            table.inert(SET_BY_THE_MODEL, name)
    return {"type": "learned", "length": model.map("max_len", f"{_POSITIONS}.length", int, 2048)}
