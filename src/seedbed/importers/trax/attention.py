"""Reads a Reformer's `attention_type`, which is one kind of attention or a list of them."""

from typing import Any

from seedbed.importers.reasons import SET_BY_THE_MODEL
from seedbed.importers.trax.bindings import Call

_TARGET = "task.model.attention"
_MODELS_ARGUMENTS = ("n_heads", "d_qk", "d_v", "d_feature", "causal", "masked", "mode")
_NOT_CAUSAL = (
    "Upstream's LSH lets later tokens change earlier outputs, so its scores are not likelihoods. "
    "Seedbed trains in the same way, but scores and samples by a causal rule, with at least 8 "
    "hashes."
)


def read_attention(model: Call) -> None:
    """Translates each attention layer that the model refers to."""
    stated = model.map("attention_type", _TARGET, Any, "@SelfAttention")
    references = stated if isinstance(stated, list) else [stated]
    layers = [model.referred_to("attention_type", each) for each in references]
    readers = {"SelfAttention": _softmax, "LSHSelfAttention": _lsh, "CausalFavor": _favor}
    model.inert(
        "CausalFavor always divides d_model among its heads.",
        "d_attention_key",
        "d_attention_value",
    )
    kinds = []
    for layer in layers:
        if layer.name in readers:
            layer.inert(SET_BY_THE_MODEL, *_MODELS_ARGUMENTS)
            kinds.append(readers[layer.name](layer, model))
        else:
            kinds.append({"type": "full"})
            note = f"Seedbed has no {layer.name}. It supports: {', '.join(readers)}."
            model.unsupported("attention_type", note)
    model.put(_TARGET, kinds, "attention_type")


def _favor(layer: Call, model: Call) -> dict[str, Any]:
    layer.inert("It has no attention weights to drop.", "dropout")
    stabiliser = layer.map("numerical_stabilizer", f"{_TARGET}.N.stabiliser", float, 1e-3)
    return {"type": "favor", "stabiliser": stabiliser}


def _softmax(layer: Call, model: Call) -> dict[str, Any]:
    layer.require("share_qk", False, feature="shared queries and keys outside LSH")
    chunk = layer.map("chunk_len", f"{_TARGET}.N.chunk", int | None)
    common = _common(layer, model, parallel_heads=None, memory=None, forget=chunk)
    if chunk is None:
        layer.inert("There are no chunks.", "n_chunks_before", "n_chunks_after")
        return {"type": "full", **common}
    layer.require("n_chunks_after", 0, feature="attention to later chunks")
    before = layer.map("n_chunks_before", f"{_TARGET}.N.chunks_before", int, 0)
    return {"type": "local", **common, "chunk": chunk, "chunks_before": before}


def _lsh(layer: Call, model: Call) -> dict[str, Any]:
    layer.inert("LSH always shares queries and keys.", "share_qk")
    layer.inert("It only sets the size of a buffer.", "max_length_for_buckets")
    layer.require("n_chunks_after", 0, feature="attention to later chunks")
    kind = {
        "type": "lsh",
        **_common(layer, model, parallel_heads=1, memory=2048, forget=256),
        "chunk": layer.map("chunk_len", f"{_TARGET}.N.chunk", int, 128),
        "chunks_before": layer.map("n_chunks_before", f"{_TARGET}.N.chunks_before", int, 1),
        "rounds": layer.map("n_hashes", f"{_TARGET}.N.rounds", int, 1),
        "buckets": layer.map("n_buckets", f"{_TARGET}.N.buckets", int | list[int] | None),
        "causal": False,
    }
    if not model.ledger.as_upstream:
        kind["causal"] = "evaluation"
        model.changed("attention_type", _NOT_CAUSAL)
    return kind


def _common(
    layer: Call, model: Call, parallel_heads: int | None, memory: int | None, forget: int | None
) -> dict[str, Any]:
    """Returns the settings that softmax and LSH attention share, given the layer's defaults."""
    layer.require("bias", False, feature="biases in this attention")
    layer.inert("It only chooses an implementation.", "use_python_loop", "use_reference_code")
    layer.require(
        "output_dropout",
        0,
        model.get("dropout", float, 0.1),
        feature="separate dropout rate for the attention's output",
    )
    head_count = layer.map(
        "n_parallel_heads", f"{_TARGET}.N.parallel_heads", int | None, parallel_heads
    )
    kind = {
        "key_width": model.map("d_attention_key", f"{_TARGET}.N.key_width", int, 64),
        "parallel_heads": head_count or None,
        "dropout": _dropout(layer, model),
        "memory": layer.map("predict_mem_len", f"{_TARGET}.N.memory", int | None, memory),
    }
    value_width = model.map("d_attention_value", f"{_TARGET}.N.value_width", int, 64)
    kind["value_width"] = None if value_width == kind["key_width"] else value_width
    if kind["memory"]:
        dropped = layer.map("predict_drop_len", f"{_TARGET}.N.forget", int | None, forget) or 1
        if not layer.stated("predict_drop_len"):
            dropped = min(dropped, kind["memory"])
        kind["forget"] = dropped
    else:
        layer.inert("Decoding caches everything that the layer can attend to.", "predict_drop_len")
    return kind


def _dropout(layer: Call, model: Call) -> float | None:
    """Returns the attention's dropout rate, or None if it should use the model's."""
    model_rate = model.get("dropout", float, 0.1)
    layer_rate = layer.get("attention_dropout", float, model_rate)
    if model.ledger.as_upstream:
        layer.inert("Upstream replaces it by the model's dropout.", "attention_dropout")
    elif layer_rate == model_rate:  # It is not inert, since another rate would be applied.
        layer.map("attention_dropout", f"{_TARGET}.N.dropout")
    else:
        layer.changed(
            "attention_dropout",
            f"Upstream replaces it by the model's dropout of {model_rate:g}. Seedbed applies it as "
            f"{_TARGET}.N.dropout.",
        )
        return layer_rate
    return None
