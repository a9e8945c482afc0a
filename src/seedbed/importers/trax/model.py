"""`train.model`, and its sizes and positions."""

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
_LACKING = {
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


def refuse_other_models(ledger: Ledger) -> None:
    have = f"From Trax it has {', '.join(MODELS)}."
    if "train.model" in ledger.entries:
        if (name := model_of(ledger).name) not in MODELS:
            place = ledger.place_of("train.model")
            raise UnsupportedError(f"{place}: Seedbed has no {name}. {have}")
    elif trainer := next((key for key in ledger.entries if key.startswith("train_rl.")), None):
        raise UnsupportedError(
            f"{ledger.place_of(trainer)}: train_rl is reinforcement learning (RL), which Seedbed "
            f"does not do. {have}"
        )
    elif not ledger.mistakes:
        raise UnsupportedError(
            f"{ledger.source}: this gin file sets train.model to none of the models, so it is a "
            f"fragment, or its model was built in Python. {have} Add train.model = @ReformerLM, "
            "or another, with its sizes."
        )


def model_of(ledger: Ledger) -> Call:
    train = Call(ledger, "train")
    return train.referred_to("model", train.get("model"))


def read_model(ledger: Ledger) -> None:
    train, model = Call(ledger, "train"), model_of(ledger)
    train.map("model", "task.model.type")
    train.put("task.type", "sequence")
    train.put("task.model.type", MODELS[model.name], "model")
    model.copy("vocab_size", "task.vocabulary", int)
    for name, (target, default) in _SIZES.items():
        model.copy(name, f"task.model.{target}", int, default)
    model.copy("dropout", "task.model.dropout", float, 0.1)
    model.inert("The trainer sets the mode.", "mode")

    usual = "Relu" if model.name == "TransformerLM" else "FastGelu"
    activation = model.follow("ff_activation", "task.model.activation", _ACTIVATIONS, usual)
    model.put("task.model.activation", _ACTIVATIONS[activation.name])
    norm = Call(ledger, "LayerNorm", model.scopes)
    norm.copy("epsilon", "task.model.norm_epsilon", float, 1e-6)
    norm.only("center", True)

    if model.name == "TransformerLM":
        model.only("dropout_shared_axes", None, [], lacking="such sharing in a Transformer")
        model.put(_POSITIONS, _learned(model), "max_len")
    else:
        _read_reformer(model)


def _read_reformer(model: Call) -> None:
    read_attention(model)
    model.put(
        "task.model.mlp_chunk", model.map("ff_chunk_size", "task.model.mlp_chunk", int, 0) or None
    )
    model.inert("It only trades memory for time. Set train.microbatches.", "attention_chunk_size")
    for name, lacking in _LACKING.items():
        model.only(name, 0, None, lacking=lacking)
    off = ("loss_sparsity_type", "loss_sparsity_prob", "pos_start_from_zero_prob")
    model.inert("It belongs to a feature that is off.", *off)
    if model.name == "ReformerShortenLM":
        model.copy("shorten_factor", "task.model.factor", int, 1)
        model.copy("d_embedding", "task.model.embedding_width", int, 256)

    # Before a rename, the shape chose the kind: axial for a tuple, or another by name.
    is_old = any(model.get(name) for name in _AXIAL_UNTIL_2021)
    names, others = (_AXIAL_UNTIL_2021, _AXIAL) if is_old else (_AXIAL, _AXIAL_UNTIL_2021)
    model.inert("Other keys choose the positions.", *others, *["pos_type"] * is_old)
    chooser = names[0] if is_old else "pos_type"
    positions = _positions(model, chooser, *names)
    model.put(_POSITIONS, positions, names[0] if positions["type"] == "axial" else "max_len")
    if positions["type"] != "learned":
        model.inert("Only a learned table of positions has this length.", "max_len")


def _positions(model: Call, chooser: str, shape: str, widths: str) -> dict[str, Any]:
    kind = model.map(chooser, _POSITIONS)
    is_stated = bool(model.get(shape) and model.get(widths))
    if kind in (*_OTHER_POSITIONS, "sin-cos") or not (kind or is_stated):
        model.inert("The positions are not axial.", *{shape, widths} - {chooser})
        if kind in _OTHER_POSITIONS:
            model.unsupported(chooser, f"Seedbed has no {kind} positions. It has: axial, sin-cos.")
        sinusoidal = {"type": "sinusoidal", "layout": "halves", "max_offset": 2048}
        return sinusoidal if kind == "sin-cos" else _learned(model)
    if not kind and model.ledger.as_upstream:
        model.inert("Upstream ignores it, as pos_type is not set.", shape, widths)
        return _learned(model)
    stated = {"shape": shape, "widths": widths}
    axial = {key: model.map(name, f"{_POSITIONS}.{key}", list[int]) for key, name in stated.items()}
    for key, name in () if kind else stated.items():
        model.changed(
            name,
            "Upstream ignores it, as pos_type is not set, and learns a full table. Seedbed "
            f"applies it, as {_POSITIONS}.{key}.",
        )
    return {"type": "axial", **axial}


def _learned(model: Call) -> dict[str, Any]:
    return {"type": "learned", "length": model.map("max_len", f"{_POSITIONS}.length", int, 2048)}
