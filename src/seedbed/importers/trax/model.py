"""Reads `train.model`: the architecture, its sizes and its position encoding."""

from typing import Any

from seedbed.errors import UnsupportedError
from seedbed.importers.ledger import Ledger
from seedbed.importers.trax.attention import read_attention
from seedbed.importers.trax.bindings import Call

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
_OTHER_POSITIONS = ("fixed-base", "infinite", "infinite-affine", "time-bin", "no")
_POSITIONS = "task.model.positions"


def reject_other_models(ledger: Ledger) -> None:
    """Raises `UnsupportedError` unless `train.model` is one of the supported language models."""
    supported = f"From Trax, it imports {', '.join(MODELS)}."
    if "train.model" in ledger.entries:
        name = model_of(ledger).name
        if name not in MODELS:
            place = ledger.place_of("train.model")
            raise UnsupportedError(f"{place}: Seedbed has no {name}. {supported}")
    elif trainer := next((key for key in ledger.entries if key.startswith("train_rl.")), None):
        raise UnsupportedError(
            f"{ledger.place_of(trainer)}: train_rl is reinforcement learning (RL), which Seedbed "
            f"does not support. {supported}"
        )
    elif not ledger.errors:
        raise UnsupportedError(
            f"{ledger.source}: this gin file sets train.model to none of the models, so it is a "
            f"fragment, or its model was built in Python. {supported} Add train.model = "
            "@ReformerLM, "
            "or another, with its sizes."
        )


def model_of(ledger: Ledger) -> Call:
    """Returns the call that `train.model` refers to."""
    train = Call(ledger, "train")
    return train.referred_to("model", train.get("model"))


def read_model(ledger: Ledger) -> None:
    """Translates the model's type, sizes, activation and normalisation."""
    train = Call(ledger, "train")
    model = model_of(ledger)
    train.map("model", "task.model.type")
    train.put("task.type", "sequence")
    train.put("task.model.type", MODELS[model.name], "model")
    model.copy("vocab_size", "task.vocabulary", int)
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
        model.require(
            "dropout_shared_axes", None, [], feature="dropout with shared axes in a Transformer"
        )
        model.put(_POSITIONS, _learned(model), "max_len")
    else:
        _read_reformer(model)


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
    if kind in (*_OTHER_POSITIONS, "sin-cos") or not (kind or is_stated):
        model.inert("The positions are not axial.", *{shape, widths} - {chooser})
        if kind in _OTHER_POSITIONS:
            model.unsupported(
                chooser, f"Seedbed has no {kind} positions. It supports: axial, sin-cos."
            )
        if kind == "sin-cos":
            return {"type": "sinusoidal", "layout": "halves", "max_offset": 2048}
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
    return {"type": "learned", "length": model.map("max_len", f"{_POSITIONS}.length", int, 2048)}
