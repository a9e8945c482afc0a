"""Reads `model.*` for a causal language model, such as Fuji, Gala or Honeycrisp."""

import math
from typing import Annotated

import pydantic

from seedbed.importers.axlearn.layers import (
    ACTIVATIONS,
    FLOAT32,
    agreed,
    read_init,
    read_shared_setting,
)
from seedbed.importers.axlearn.sections import class_of, expect, items
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import ONLY_SUMMARIES

_MODEL = "task.model"
_KERNEL_INIT = {"scale": 1.0, "fan": "fan_avg", "distribution": "uniform"}
_EMBEDDING_INIT = {"scale": 1.0, "fan": "fan_out", "distribution": "normal"}
_STACKS = ("RepeatedTransformerLayer", "StackedTransformerLayer", "PipelinedTransformerLayer")
_ATTENTIONS = ("MultiheadAttention", "GroupedQueryAttention", "FlashAttention", "SigmoidAttention")
_PROJECTIONS = ("QKVLinear", "FusedQKVLinear", "GroupedQKVLinear", "FusedGroupedQKVLinear")
_ONLY_SAMPLING = "It only affects how samples are decoded."


def read_language_model(root: Section) -> None:
    """Translates the decoder and its loss."""
    model, decoder = root["model"], root["model.decoder"]
    expect(model, "Model", target="task.type")
    model.put("task.type", "sequence")
    model.require("dtype", FLOAT32, None)
    _read_loss(model)

    expect(decoder, "Decoder", target=f"{_MODEL}.type")
    decoder.put(f"{_MODEL}.type", "decoder")
    decoder.copy("vocab_size", "task.vocabulary", int)
    decoder.inert(_ONLY_SAMPLING, "decoding")
    decoder.require("output_logits_modifier", None, feature="modifier of the logits")
    width = decoder.copy("dim", f"{_MODEL}.width", int)
    _read_embeddings(model)
    _read_stack(decoder["transformer"])

    layer = decoder["transformer.layer"]
    expect(layer, "TransformerLayer")
    layer.require("cross_attention", None, feature="cross-attention")
    branches = [layer["self_attention"], layer["feed_forward"]]
    expect(branches[0], "TransformerAttentionLayer")
    expect(branches[1], "TransformerFeedForwardLayer")
    structures = {"prenorm": False, "hybridnorm": True}
    read_shared_setting(branches, "structure", f"{_MODEL}.post_norms", "prenorm", structures)

    attention = layer["self_attention.attention"]
    biases = _read_attention(attention) | _read_feed_forward(layer["feed_forward"], width)
    layer.put(f"{_MODEL}.biases", [name for name, has_bias in biases.items() if has_bias])
    _read_positions(attention, decoder["attention_mask"])
    norms = [decoder["output_norm"], *(branch["norm"] for branch in branches)]
    _read_norms(norms, _read_scales(attention))
    _read_dropout(decoder, branches)


def projections_of(attention: Section) -> Section:
    """Returns the projections of the queries, keys and values, which rotary positions wrap."""
    outer = attention["input_linear"]
    return outer["input_linear"] if class_of(outer) == "RoFormerQKVLinear" else outer


def _read_loss(model: Section) -> None:
    model.copy("scan_chunk", "task.loss_chunk", int | None)
    metrics = model["metrics"]
    expect(metrics, "CompositeLossMetrics")
    expect(metrics["metrics['lm']"], "CrossEntropyLossMetrics")
    expect(metrics["metrics['aux']"], "AuxLossMetrics")
    # AXLearn had the key on the model until it gained `metrics`.
    holder = model if model.stated("z_loss_scale") else metrics["metrics['lm']"]
    if scale := holder.map("z_loss_scale", "task.z_loss", float | None):
        holder.put("task.z_loss", scale, "z_loss_scale")


def _read_embeddings(model: Section) -> None:
    embeddings, head = model["decoder.emb"], model["decoder.lm_head"]
    expect(embeddings, "TransformerTextEmbeddings")
    expect(embeddings["token_emb"], "Embedding")
    embeddings.require("pos_emb", None, feature="import of AXLearn's absolute positions")
    embeddings.require("soft_cap_logits", None, feature="cap on the logits")
    read_init(embeddings["token_emb.param_init"], f"{_MODEL}.embedding_init", _EMBEDDING_INIT)
    init = read_init(model["param_init"], f"{_MODEL}.init", _KERNEL_INIT)
    model.put(f"{_MODEL}.scale_residual_init", False)
    head.put(f"{_MODEL}.tied_embeddings", not head.is_set)
    if head.is_set:
        expect(head, "LmHead", target=f"{_MODEL}.tied_embeddings")
        # AXLearn stores the head transposed, so what it calls the fan in is the vocabulary.
        fan = {"in": "out", "out": "in"}.get(init["fan"], init["fan"])
        head.put(f"{_MODEL}.head_init", init | {"fan": fan})


def _read_stack(stack: Section) -> None:
    expect(stack, *_STACKS)
    stack.copy("num_layers", f"{_MODEL}.depth", int)
    stack.inert("It only affects how the layers are compiled.", "repeat")
    stack.inert(
        "A pipeline computes what one stack does. Seedbed shards the weights instead.",
        *("num_stages", "num_microbatches", "pipeline", "stage"),
    )
    remat = stack["layer.remat_spec"]
    remat.inert("It only trades memory for time. train.remat stores each block's input alone.")
    remat.put("train.remat", remat.is_set)


def _read_attention(attention: Section) -> dict[str, bool]:
    """Returns whether the projections into and out of attention have biases."""
    kind = expect(attention, *_ATTENTIONS, target=f"{_MODEL}.attention")
    attention.copy("num_heads", f"{_MODEL}.heads", int)
    attention.require("mask", None, feature="import of attention masks other than `causal`")
    attention.require("hidden_dim", None, feature="import of heads with another total width")
    attention.require("atten_logit_cap", None, 0, feature="cap on the attention's logits")
    attention.inert(_ONLY_SAMPLING, "kv_cache", "scale_kv_before_cache_update")
    attention.inert("It only tunes a fused kernel.", "tpu_block_size", "gpu_block_size")
    if kind == "SigmoidAttention":
        target, bias = f"{_MODEL}.attention", 0.0
        if attention.map("subtract_seq_len_bias", target, bool, True):
            bias = -math.log(attention.map("seq_len", target, pydantic.PositiveInt))
        else:
            attention.inert("subtract_seq_len_bias is off.", "seq_len")
        attention.put(target, [{"type": "sigmoid", "bias": bias}])

    projections = projections_of(attention)
    if "Grouped" in expect(projections, *_PROJECTIONS, target=f"{_MODEL}.kv_heads"):
        projections.copy("num_kv_heads", f"{_MODEL}.kv_heads", int)
    for linear in (attention["input_linear"], projections):
        linear.inert(_ONLY_SAMPLING, "cache_dtype")
    expect(projections["layer"], "MultiheadInputLinear")
    expect(attention["output_linear"], "MultiheadOutputLinear")
    return {
        "qkv": projections.map("layer.bias", f"{_MODEL}.biases", bool, True),
        "out": attention.map("output_linear.bias", f"{_MODEL}.biases", bool, True),
    }


def _read_positions(attention: Section, mask: Section) -> None:
    """Reads the rotary positions, or else the ALiBi that is a part of the decoder's mask."""
    target = f"{_MODEL}.positions"
    if mask.is_set:  # Both kinds of mask are causal, whatever the attention says.
        attention.inert("attention_mask is causal already.", "causal")
    elif attention.get("causal") is True:
        attention.require("causal", True)
    else:
        attention.unsupported("causal", "Seedbed's language models need causal attention.")
    rotary = attention["input_linear"]
    if class_of(rotary) == "RoFormerQKVLinear":
        expect(rotary, "RoFormerQKVLinear", target=target)
        expect(rotary["rope_pos_emb_layer"], "RoFormerSinusoidalPositionalEmbedding")
        rotary.require("rotary_value", False, feature="rotation of the values")
        rotary.require("partial_rope_factor", None, 1, feature="rotation of part of a head")
        base = rotary.map("rope_pos_emb_layer.theta", f"{target}.base", float, 10_000.0)
        positions = {"type": "rotary", "base": base, "pairing": "interleaved"}
        rotary.put(target, positions, "rope_pos_emb_layer.theta")
        if mask.is_set:
            expect(mask, "CausalAttentionLogitBiasLayer")
        else:
            mask.inert("It is off.")
    elif mask.is_set:
        expect(mask, "ALiBiAttentionLogitBiasLayer", target=target)
        mask.put(target, {"type": "alibi"})
        mask.require("num_heads", attention.get("num_heads"))
    else:
        rotary.unsupported("klass", "Seedbed imports models with rotary positions or ALiBi.")


def _read_scales(attention: Section) -> list[Section]:
    """Returns the norms of the queries and the keys, if the model has them."""
    scales = [attention["query_scale"], attention["key_scale"]]
    for scale, standard in zip(scales, ("ScaleQuery", "ScaleKey"), strict=True):
        expect(scale, standard)
        scale.require("scale_factor", None, feature="other scale than the root of a head's width")
        scale.require("per_dim_scale", None, feature="learned scale for each feature")
    if not agreed(scales, "norm", [scale["norm"].is_set for scale in scales]):
        return []
    attention.put(f"{_MODEL}.qk_norm", "after_rotary")
    for scale in scales:
        expect(scale["norm"], "RMSNorm", target=f"{_MODEL}.qk_norm")
    return [scale["norm"] for scale in scales]


def _read_feed_forward(mlp: Section, width: int) -> dict[str, bool]:
    """Returns whether the feed-forward layers have biases."""
    is_gated = bool(items(mlp, "activation"))
    mlp.put(f"{_MODEL}.gated", is_gated)
    name, target = "activation[0]" if is_gated else "activation", f"{_MODEL}.activation"
    mlp.copy_choice(name, target, ACTIVATIONS, "nn.relu")
    if is_gated:
        mlp.require("activation[1]", "linear")
    mlp.require("residual_weight", 1)
    mlp.inert(ONLY_SUMMARIES, "add_dead_neuron_summary", "add_value_rms_norm_summary")

    hidden, target = mlp["hidden_dim"], f"{_MODEL}.mlp_width"
    if hidden.get("") is None and class_of(hidden):
        expect(hidden, "scale_fn")
        scale = hidden.map("scale", target, Annotated[float, pydantic.Field(gt=0, le=1e6)])
        multiple = hidden.map("round_up_to_multiples_of", target, pydantic.PositiveInt, 1)
        hidden.put(target, math.ceil(width * scale / multiple) * multiple, "scale")
    else:
        hidden.inert("An override has replaced it with a number.")
        hidden.copy("", target, int)

    linears = [mlp["linear1"], mlp["linear2"]]
    for linear in linears:
        expect(linear, "Linear")
    has_biases = [linear.map("bias", f"{_MODEL}.biases", bool, True) for linear in linears]
    return {"mlp": agreed(linears, "bias", has_biases)}


def _read_norms(norms: list[Section], qk_norms: list[Section]) -> None:
    target = f"{_MODEL}.norm"
    kinds = [expect(norm, "LayerNorm", "RMSNorm", target=target) for norm in norms]
    norms[0].put(target, {"LayerNorm": "layer", "RMSNorm": "rms"}[agreed(norms, "klass", kinds)])
    read_shared_setting([*norms, *qk_norms], "eps", f"{_MODEL}.norm_epsilon", 1e-8)
    for norm in (*norms, *qk_norms):
        if norm.get("forward_dtype", default=FLOAT32) == FLOAT32:
            norm.require("forward_dtype", FLOAT32)
        else:
            norm.changed("forward_dtype", "Seedbed's norms and residual stream are in float32.")


def _read_dropout(decoder: Section, branches: list[Section]) -> None:
    """`dropout_rate` sets the rate of every one of the decoder's dropout layers."""
    layers = [decoder["emb.dropout"], decoder["output_dropout"], branches[0]["attention.dropout"]]
    for branch in branches:
        layers.append(branch["dropout"])
        expect(branch["stochastic_depth"], "StochasticDepth")
        branch["stochastic_depth"].require("mode", "row")
        branch["stochastic_depth"].require("rate", None, 0, feature="stochastic depth in a decoder")
    for layer in layers:
        expect(layer, "Dropout")
        layer.require("rate", None, feature="dropout rate for a single layer")
    if decoder.copy("dropout_rate", f"{_MODEL}.dropout", float, 0.0):
        decoder.changed(
            "dropout_rate",
            f"It is {_MODEL}.dropout, which spares the feed-forward layers' hidden values and the "
            "final features.",
        )
