"""The decoder-only Transformer of GPT-2, Llama and their relatives."""

from typing import Self

import pydantic

from seedbed.config import setting
from seedbed.nn import Activation, Dense, VarianceScaling
from seedbed.nn.initializers import normal
from seedbed.tasks.sequence.attention.base import AttentionConfig, QkNorm
from seedbed.tasks.sequence.layers import Biased, Layers, NormKind
from seedbed.tasks.sequence.models import (
    Decoder,
    Embedder,
    LanguageModel,
    TiedDecoder,
    Transformer,
)
from seedbed.tasks.sequence.positions import Extent, PositionsConfig
from seedbed.tasks.sequence.relative import Rotary
from seedbed.tasks.sequence.stack import BlockPlan, Stack


class DecoderOnly(Transformer):
    """A Transformer with today's conventions. The defaults are Llama's, with tied embeddings."""

    positions: PositionsConfig = setting("The position encoding.", default=Rotary())
    activation: Activation = setting(
        "The activation of the feed-forward layers. `gelu` is the tanh form, as in GPT-2.",
        default="swish",
    )
    norm_epsilon: float = setting("The epsilon of the norms.", default=1e-5, gt=0)
    kv_heads: int | None = setting(
        "The number of heads of keys and values, each of which serves a group of query heads. If "
        "unset, it is `heads`.",
        default=None,
        gt=0,
    )
    gated: bool = setting(
        "Whether the activation multiplies a second projection. With `swish`, that is SwiGLU.",
        default=True,
    )
    norm: NormKind = setting("RMSNorm, or a layer norm with a bias.", default="rms")
    post_norms: bool = setting(
        "Whether each branch's output is normalised too, before it is added.", default=False
    )
    qk_norm: QkNorm | None = setting(
        "Applies an RMSNorm to each head's queries and keys: before rotary positions, as in Qwen3, "
        "or after them, as in AXLearn.",
        default=None,
    )
    biases: tuple[Biased, ...] = setting(
        "The layers that have biases: `qkv` and `out` of the attention, and `mlp`.", default=()
    )
    tied_embeddings: bool = setting(
        "Whether the logits are computed with the table of token embeddings.", default=True
    )
    init: VarianceScaling = setting("The initialiser of the kernels.", default=normal(0.02))
    scale_residual_init: bool = setting(
        "Whether the last kernel of each branch starts smaller by the root of the number of "
        "branches, as in GPT-2.",
        default=True,
    )
    embedding_init: VarianceScaling = setting(
        "The initialiser of the token embeddings, and of `learned` positions.",
        default=normal(0.02),
    )
    head_init: VarianceScaling | None = setting(
        "The initialiser of a head that is not tied. If unset, it is `init`.", default=None
    )

    def build(self, vocabulary: int, extent: Extent) -> LanguageModel:
        plan = self.plan(extent.length, reformer_dropout=False)
        stack = Stack(self.attention, self.depth, plan, is_reversible=False)
        embedding = Embedder(
            self, vocabulary, extent, reformer_dropout=False, init=self.embedding_init
        )
        if self.tied_embeddings:
            return TiedDecoder(self, stack, embedding, streams=1)
        return Decoder(self, stack, embedding, streams=1)

    @property
    def layers(self) -> Layers:
        residual_init = self.init
        if self.scale_residual_init:
            residual_init = self.init.replace(scale=self.init.scale / (2 * self.depth))
        return Layers(self.norm, self.norm_epsilon, self.biases, self.init, residual_init)

    def plan(self, length: int, reformer_dropout: bool) -> BlockPlan:
        plan = super().plan(length, reformer_dropout)
        return plan._replace(
            site=plan.site._replace(kv_heads=self.kv_heads, qk_norm=self.qk_norm),
            is_gated=self.gated,
            has_post_norms=self.post_norms,
            drops_hidden=False,
        )

    def build_head(self, width: int, vocabulary: int) -> Dense | None:
        if self.tied_embeddings:
            return None
        return Dense(width, vocabulary, self.head_init or self.init, has_bias=False)

    def inert_settings(self) -> dict[str, str]:
        return {"head_init": "tied_embeddings is true"} if self.tied_embeddings else {}

    @pydantic.field_validator("attention")
    @classmethod
    def _with_dense_projections(
        cls, kinds: tuple[AttentionConfig, ...]
    ) -> tuple[AttentionConfig, ...]:
        """Only dense projections follow `biases` and `init`, so they are the default here."""
        for kind in kinds:
            if kind.projections != "dense" and "projections" in kind.model_fields_set:
                raise ValueError(
                    "a decoder's attention needs projections: dense. Set that in each kind, or "
                    "set attention to [full]."
                )
        return tuple(
            kind if kind.projections == "dense" else kind.replace(projections="dense")
            for kind in kinds
        )

    @pydantic.model_validator(mode="after")
    def _heads_form_groups(self) -> Self:
        if self.heads % (self.kv_heads or 1):
            raise ValueError(
                f"kv_heads is {self.kv_heads}, and must divide the {self.heads} heads."
            )
        return self
