"""Reads `task.model.backbone.vit`."""

from typing import Any

from seedbed.importers.garden.backbone_section import BackboneSection
from seedbed.importers.garden.bases import VIT
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import SHARDING
from seedbed.nn.initializers import TRUNCATED_NORMAL_STD

_SIZE_KEYS = {
    "patch_size": "patch",
    "hidden_size": "width",
    "transformer.num_layers": "depth",
    "transformer.num_heads": "heads",
    "transformer.mlp_dim": "mlp_width",
}
_SIZES_BY_NAME = {
    "vit-b16": (16, 768, 12, 12, 3072),
    "vit-ti16": (16, 192, 12, 3, 768),
    "vit-s16": (16, 384, 12, 6, 1536),
    "vit-b32": (32, 768, 12, 12, 3072),
    "vit-l16": (16, 1024, 24, 16, 4096),
    "vit-l32": (32, 1024, 24, 16, 4096),
    "vit-h14": (14, 1280, 32, 16, 5120),
    "vit-g14": (14, 1408, 40, 16, 5632),
    "vit-G14": (14, 1664, 48, 16, 8192),
    "vit-e14": (14, 1792, 56, 16, 15360),
}
_INERT_KEYS = {
    SHARDING: "transformer_partition_dims",
    "A classifier reads only the pooled output.": "output_encoded_tokens output_2d_feature_maps "
    "output_attention_scores",
}


def read_vit(section: Section) -> None:
    """Translates a Vision Transformer's sizes, pooling, dropout and initialisation."""
    section.inert_by_table(_INERT_KEYS)
    section.require("layer_scale_init_value", 0, feature="layer scale")
    section.require("pos_embed_shape", None, feature="position embeddings for another image size")
    vit = BackboneSection(section, VIT)
    vit.put("type", "vit")
    sizes = _read_sizes(vit)
    vit.copy_choice("pooler", "pooling", {"token": "token", "gap": "mean"})
    if not vit.copy("representation_size", "representation", int | None):
        vit.put("representation", None)
    vit.copy("init_stochastic_depth_rate", "stochastic_depth", float)
    if vit.copy("transformer.dropout_rate", "dropout", float):
        vit.put("hidden_dropout", 0)
    # Upstream uses this one rate for both the attention weights and the attention's output.
    rate = vit.copy("transformer.attention_dropout_rate", "attention_dropout", float)
    vit.put("projection_dropout", rate)
    is_original = vit.map("original_init", "init", bool)
    vit.put("init", _original_init(sizes) if is_original else _deit_init())


def _read_sizes(vit: BackboneSection) -> dict[str, int]:
    """Translates and returns the model's sizes, all of which upstream derives from `model_name`."""
    section = vit.section
    named = section.choose("model_name", "task.backbone", _SIZES_BY_NAME, "vit-b16")
    sizes = {}
    for (name, ours), named_size in zip(_SIZE_KEYS.items(), named, strict=True):
        target = f"task.backbone.{ours}"
        if section.get(name, int, named_size) in (named_size, vit.defaults[name]):
            section.inert(f"model_name sets it to {named_size}.", name)
            if section.stated(name) and not section.ledger.as_upstream:
                # It is not inert, since any other size would be applied.
                section.map(name, f"{target}, which model_name sets to {named_size}")
            sizes[ours] = named_size
        else:
            sizes[ours] = section.ignored_upstream(name, target, int, named_size)
        vit.put(ours, sizes[ours], name)
    return sizes


def _original_init(sizes: dict[str, int]) -> dict[str, Any]:
    """Returns Glorot initialisation, with the fans that Keras computes for per-head kernels."""
    width, heads = (max(sizes[name], 1) for name in ("width", "heads"))
    depth = width / heads
    uniform = {"fan": "none", "distribution": "uniform"}
    return {
        "attention": {"scale": 2 / (width * (heads + depth)), **uniform},
        "projection": {"scale": 2 / (heads * (depth + width)), **uniform},
    }


def _deit_init() -> dict[str, Any]:
    variance = (0.02 * TRUNCATED_NORMAL_STD) ** 2  # Keras's 0.02 is the std before truncation.
    small = {"scale": variance, "fan": "none", "distribution": "truncated_normal"}
    he = {"scale": 2, "fan": "in", "distribution": "uniform"}
    return {"embedding": he, "attention": small, "projection": small, "mlp": small}
