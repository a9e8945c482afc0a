"""The base classes of language models, and the Reformer and the Transformer."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import pydantic
from flax import nnx
from jax import Array
from jaxtyping import Float, Int

from seedbed.config import Choice, Share, setting
from seedbed.nn import Activation, Dense, Mode, VarianceScaling, parameter
from seedbed.nn.initializers import GLOROT
from seedbed.nn.ops.matmul import matmul
from seedbed.nn.residual import Streams
from seedbed.tasks.sequence.attention.base import MAX_WIDTH, AttentionConfig, Site
from seedbed.tasks.sequence.attention.lsh import Lsh
from seedbed.tasks.sequence.attention.softmax import Full
from seedbed.tasks.sequence.layers import Layers
from seedbed.tasks.sequence.positions import Axial, Extent, Learned, PositionsConfig
from seedbed.tasks.sequence.positionwise import (
    PackedPositions,
    Positions,
    Sequences,
    dropped,
    positions_in_documents,
)
from seedbed.tasks.sequence.relative import Alibi, Rotary
from seedbed.tasks.sequence.stack import BlockPlan, Stack

Tokens = Int[Array, "batch length"]
Logits = Float[Array, "batch length vocabulary"]

_Kinds = tuple[AttentionConfig, ...]
_KINDS = "The kinds of attention, which the layers cycle through."


def is_built_in(part: object) -> bool:
    """Tells Seedbed's own configs and modules from those of a user's package."""
    return type(part).__module__.startswith("seedbed.")


class ModelConfig(Choice):
    """The base class of language model configs. A subclass defines `build`."""

    types: ClassVar[Mapping[str, str]] = {
        "decoder": "seedbed.tasks.sequence.decoder:DecoderOnly",
        "reformer": "seedbed.tasks.sequence.models:Reformer",
        "shorten": "seedbed.tasks.sequence.shorten:Shorten",
        "transformer": "seedbed.tasks.sequence.models:Transformer",
    }

    width: int = setting("The width of each residual stream.", default=512, gt=0, le=MAX_WIDTH)
    depth: int = setting("The number of blocks.", default=6, gt=0, le=1024)
    heads: int = setting("The number of heads in each attention layer.", default=8, gt=0, le=1024)
    mlp_width: int = setting(
        "The hidden width of the feed-forward layers.", default=2048, gt=0, le=8 * MAX_WIDTH
    )
    mlp_chunk: int | None = setting(
        "The number of positions that a feed-forward layer takes at once, to save memory. If "
        "unset, it takes all.",
        default=None,
        gt=0,
    )
    attention: _Kinds = setting(_KINDS, default=(Lsh(),), min_length=1)
    positions: PositionsConfig = setting("The position encoding.", default=Axial())
    activation: Activation = setting(
        "The activation of the feed-forward layers. `gelu` is Trax's FastGelu.", default="gelu"
    )
    dropout: Share = setting(
        "The dropout rate of the embeddings, the attention and the feed-forward layers.",
        default=0.0,
    )
    norm_epsilon: float = setting("The epsilon of the layer norms.", default=1e-6, gt=0)

    @abc.abstractmethod
    def build(self, vocabulary: int, extent: Extent) -> "LanguageModel":
        """Returns a model for `vocabulary` token ids and sequences of this extent."""

    @property
    def token_width(self) -> int:
        """The width of a token's embedding."""
        return self.width

    @property
    def can_pack(self) -> bool:
        """Whether the model's `features` takes `segments`, and keeps those documents apart."""
        return False

    @property
    def layers(self) -> Layers:
        """The kinds of dense layers and norms in the blocks."""
        return Layers(norm_epsilon=self.norm_epsilon)

    def build_head(self, width: int, vocabulary: int) -> Dense | None:
        """Returns the layer that turns features into logits, if it has weights of its own."""
        return Dense(width, vocabulary, GLOROT)

    def plan(self, length: int, reformer_dropout: bool) -> BlockPlan:
        """Returns the settings that every block shares, for sequences of `length` positions."""
        site = Site(self.width, self.heads, length, self.dropout, layers=self.layers)
        if isinstance(self.positions, Rotary | Alibi):
            site = site._replace(relative=self.positions)
        return BlockPlan(site, self.mlp_width, self.mlp_chunk, self.activation, reformer_dropout)

    @pydantic.model_validator(mode="after")
    def _parts_divide(self) -> Self:
        if self.depth % len(self.attention):
            raise ValueError(
                f"depth is {self.depth}, and must be a multiple of the {len(self.attention)} "
                "kinds of attention."
            )
        if self.width % self.heads and not all(kind.key_width for kind in self.attention):
            raise ValueError(
                f"{self.heads} heads cannot share a width of {self.width}. Change either, or set "
                "the attention's key_width."
            )
        return self

    @pydantic.model_validator(mode="after")
    def _attention_suits_the_positions(self) -> Self:
        for kind in self.attention:
            depth = kind.key_width or self.width // self.heads
            if isinstance(self.positions, Rotary) and depth % 2:
                raise ValueError(
                    f"rotary positions turn pairs of features, and a head has {depth}. Change "
                    "width or heads, or set the attention's key_width."
                )
            if isinstance(self.positions, Alibi) and not kind.takes_slopes:
                raise ValueError(
                    f"{kind.type_name()} attention cannot use alibi positions. Choose full, "
                    "sliding or sigmoid attention, or other positions."
                )
        return self


class Reformer(ModelConfig):
    """Trax's ReformerLM, whose two streams let each block's input be rebuilt from its output."""

    reversible: bool = setting(
        "Whether to rebuild activations in the backward pass instead of storing them. With false, "
        "the results are the same, and training is faster but needs more memory.",
        default=True,
    )

    def build(self, vocabulary: int, extent: Extent) -> "LanguageModel":
        plan = self.plan(extent.length, reformer_dropout=True)
        stack = Stack(self.attention, self.depth, plan, self.reversible)
        embedding = Embedder(self, vocabulary, extent, reformer_dropout=True)
        return Decoder(self, stack, embedding, streams=2)


class Transformer(ModelConfig):
    """Trax's TransformerLM: one stream, with a layer norm before each branch."""

    attention: _Kinds = setting(_KINDS, default=(Full(projections="dense"),), min_length=1)
    positions: PositionsConfig = setting("The position encoding.", default=Learned())
    activation: Activation = setting(
        "The activation of the feed-forward layers. `gelu` is Trax's FastGelu.", default="relu"
    )

    def build(self, vocabulary: int, extent: Extent) -> "LanguageModel":
        plan = self.plan(extent.length, reformer_dropout=False)
        stack = Stack(self.attention, self.depth, plan, is_reversible=False)
        embedding = Embedder(self, vocabulary, extent, reformer_dropout=False)
        return Decoder(self, stack, embedding, streams=1)

    @property
    def can_pack(self) -> bool:
        # A user's subclass may build a model that takes no segments.
        builds_a_decoder = type(self).build.__module__.startswith("seedbed.")
        return builds_a_decoder and all(kind.can_pack for kind in self.attention)


class Embedder(nnx.Module):
    """Adds token embeddings and position encodings, with dropout.

    If `init` is given, it initialises a learned table of positions too.
    """

    def __init__(
        self,
        config: ModelConfig,
        vocabulary: int,
        extent: Extent,
        reformer_dropout: bool,
        init: VarianceScaling | None = None,
    ) -> None:
        self.vocabulary = vocabulary
        self.start_token = extent.start_token
        width = config.token_width
        default = VarianceScaling(scale=1, fan="out", distribution="uniform")
        self.tokens = parameter((vocabulary, width), init or default)
        if init and type(config.positions) is Learned:
            self.positions = config.positions.build(width, extent, init)
        else:
            self.positions = config.positions.build(width, extent)
        self.rate = config.dropout
        self.shares_masks = reformer_dropout
        self.drops_positions = reformer_dropout and config.positions.takes_dropout

    def __call__(
        self, previous: Tokens, positions: Positions, mode: Mode, packed: Array | None = None
    ) -> Sequences:
        x = self.tokens[...][previous].astype(jnp.float32)
        if packed is None:
            encodings = jnp.broadcast_to(self.positions(positions, mode.fork("offsets")), x.shape)
        else:
            encodings = self._for_each_row(packed, mode.fork("offsets"))
        if self.drops_positions:
            encodings = dropped(encodings, self.rate, mode.fork("positions"), None)
        keyed_by = None if self.shares_masks else positions
        return dropped(x, self.rate, mode.fork("embedding"), keyed_by) + encodings

    def _for_each_row(self, packed: PackedPositions, mode: Mode) -> Sequences:
        def encode(positions: Array, example_id: Array) -> Array:
            alone = dataclasses.replace(mode, example_ids=example_id[None])
            return self.positions(positions, alone)[0]

        return jax.vmap(encode)(packed, mode.example_ids)


class LanguageModel(nnx.Module):
    """A model whose output at a position predicts the token there from the earlier tokens only.

    The model shifts its own input, as `embedded` does, so that a start token precedes the first
    token. `start` and `step` are optional, and make sampling faster, as does `prefill`.
    """

    embedding: Embedder
    head: Callable[[Array], Array]

    def __call__(self, tokens: Tokens, mode: Mode) -> Logits:
        return self.head(self.features(tokens, mode))

    @abc.abstractmethod
    def features(self, tokens: Tokens, mode: Mode) -> Sequences:
        """Returns the features that `head` turns into logits.

        If the config `can_pack`, there is a third argument, as in `Decoder.features`.
        """

    def start(self, batch: int, length: int, mode: Mode) -> Any:
        """Returns an empty cache for decoding up to `length` tokens."""
        raise NotImplementedError

    def step(
        self, memory: Any, previous: Int[Array, " batch"], position: Array, mode: Mode
    ) -> tuple[Float[Array, "batch vocabulary"], Any]:
        """Returns the logits at `position`, given the token before it, and the updated cache."""
        raise NotImplementedError

    def prefill(self, memory: Any, previous: Tokens, mode: Mode) -> Any:
        """Returns the cache after a `step` for each column of `previous`, from position 0."""

        def feed(position: Array, memory: Any) -> Any:
            return self.step(memory, previous[:, position], position, mode)[1]

        return jax.lax.fori_loop(0, previous.shape[1], feed, memory)

    def embedded(self, tokens: Tokens, mode: Mode, packed: Array | None = None) -> Sequences:
        """Shifts the tokens one position to the right, and embeds them."""
        start = self.embedding.start_token
        previous = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=start)
        if packed is not None:
            previous = jnp.where(packed == 0, start, previous)
        return self.embedding(previous, jnp.arange(tokens.shape[1]), mode, packed)


class Decoder(LanguageModel):
    """A stack of blocks over one or two residual streams, with a final norm and a linear head."""

    def __init__(self, config: ModelConfig, stack: Stack, embedding: Embedder, streams: int):
        self.embedding = embedding
        self.blocks = stack
        self.streams = streams
        self.norm = config.layers.norm(streams * config.width)
        if (head := config.build_head(streams * config.width, embedding.vocabulary)) is not None:
            self.head = head
        self.last_dropout = config.dropout if embedding.shares_masks else 0

    def features(self, tokens: Tokens, mode: Mode, segments: Tokens | None = None) -> Sequences:
        """Returns the features that `head` turns into logits.

        `segments` has a document id for each token, and a document starts wherever that changes.
        Each document then gets the features that it would have in a sequence of its own.
        """
        packed = None if segments is None else positions_in_documents(segments)
        streams = (self.embedded(tokens, mode, packed),) * self.streams
        return self._joined(self.blocks(streams, mode, packed), mode)

    def logits_after(self, inputs: Tokens, mode: Mode) -> Logits:
        """Returns the logits of the token after each input, with no start token or shift.

        This is the convention of Transformers and AXLearn.
        """
        return self.head(self.features_after(inputs, mode))

    def features_after(
        self, inputs: Tokens, mode: Mode, segments: Tokens | None = None
    ) -> Sequences:
        """Returns the features behind `logits_after`. `segments` are as in `features`."""
        packed = None if segments is None else positions_in_documents(segments)
        x = self.embedding(inputs, jnp.arange(inputs.shape[1]), mode, packed)
        return self._joined(self.blocks((x,) * self.streams, mode, packed), mode)

    def start(self, batch: int, length: int, mode: Mode) -> Any:
        return self.blocks.start(batch, length, mode)

    def prefill(self, memory: Any, previous: Tokens, mode: Mode) -> Any:
        x = self.embedding(previous, jnp.arange(previous.shape[1]), mode)
        return self.blocks.step(memory, (x,) * self.streams, None, mode)[1]

    def step(self, memory: Any, previous: Array, position: Array, mode: Mode) -> tuple[Array, Any]:
        x = self.embedding(previous[:, None], position[None], mode)
        streams, memory = self.blocks.step(memory, (x,) * self.streams, position, mode)
        return self.head(self._joined(streams, mode))[:, 0], memory

    def _joined(self, streams: Streams, mode: Mode) -> Sequences:
        x = self.norm(jnp.concatenate(streams, -1)).astype(mode.dtype)
        return dropped(x, self.last_dropout, mode.fork("features"), None)


class TiedDecoder(Decoder):
    """A decoder whose head is the table of token embeddings."""

    def head(self, features: Float[Array, "... width"]) -> Float[Array, "... vocabulary"]:
        """Returns the product of the features with every token's embedding."""
        table = self.embedding.tokens[...].astype(features.dtype)
        # With more than two axes, the gradient would need a transpose on a CPU.
        logits = matmul(features.reshape(-1, table.shape[1]), table, is_transposed=True)
        return logits.reshape(*features.shape[:-1], -1)
