"""The Reformer and the Transformer language models, which are built from the same parts."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import pydantic
from flax import nnx
from jax import Array
from jaxtyping import Float, Int

from seedbed.config import Choice, Share, setting
from seedbed.nn import Activation, Dense, LayerNorm, Mode, VarianceScaling, parameter
from seedbed.nn.initializers import GLOROT
from seedbed.nn.residual import Streams
from seedbed.tasks.sequence.attention.base import MAX_WIDTH, AttentionConfig, Site
from seedbed.tasks.sequence.attention.lsh import Lsh
from seedbed.tasks.sequence.attention.softmax import Full
from seedbed.tasks.sequence.positions import Axial, Extent, Learned, PositionsConfig, Sinusoidal
from seedbed.tasks.sequence.positionwise import Positions, Sequences, dropped
from seedbed.tasks.sequence.stack import BlockPlan, Stack

Tokens = Int[Array, "batch length"]


_Kinds = tuple[AttentionConfig, ...]
_KINDS = "The kinds of attention, which the layers cycle through."


def is_built_in(part: object) -> bool:
    """Tells Seedbed's own configs and modules from those of a user's package."""
    return type(part).__module__.startswith("seedbed.")


class ModelConfig(Choice):
    """The base class of language model configs. A subclass defines `build`."""

    types: ClassVar[Mapping[str, str]] = {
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
    positions: PositionsConfig = setting(
        "The position encoding, which is added to the token embeddings.", default=Axial()
    )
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

    def plan(self, length: int, reformer_dropout: bool) -> BlockPlan:
        """Returns the settings that every block shares, for sequences of `length` positions."""
        site = Site(self.width, self.heads, length, self.dropout)
        return BlockPlan(
            site,
            self.mlp_width,
            self.mlp_chunk,
            self.activation,
            self.norm_epsilon,
            reformer_dropout,
        )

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
    positions: PositionsConfig = setting(
        "The position encoding, which is added to the token embeddings.", default=Learned()
    )
    activation: Activation = setting(
        "The activation of the feed-forward layers. `gelu` is Trax's FastGelu.", default="relu"
    )

    def build(self, vocabulary: int, extent: Extent) -> "LanguageModel":
        plan = self.plan(extent.length, reformer_dropout=False)
        stack = Stack(self.attention, self.depth, plan, is_reversible=False)
        embedding = Embedder(self, vocabulary, extent, reformer_dropout=False)
        return Decoder(self, stack, embedding, streams=1)


class Embedder(nnx.Module):
    """Adds token embeddings and position encodings, with dropout."""

    def __init__(
        self, config: ModelConfig, vocabulary: int, extent: Extent, reformer_dropout: bool
    ) -> None:
        self.vocabulary = vocabulary
        width = config.token_width
        init = VarianceScaling(scale=1, fan="out", distribution="uniform")
        self.tokens = parameter((vocabulary, width), init)
        self.positions = config.positions.build(width, extent)
        self.rate = config.dropout
        self.shares_masks = reformer_dropout
        self.drops_positions = reformer_dropout and not isinstance(config.positions, Sinusoidal)

    def __call__(self, previous: Tokens, positions: Positions, mode: Mode) -> Sequences:
        x = self.tokens[...][previous].astype(jnp.float32)
        encodings = jnp.broadcast_to(self.positions(positions, mode.fork("offsets")), x.shape)
        if self.drops_positions:
            encodings = dropped(encodings, self.rate, mode.fork("positions"), None)
        keyed_by = None if self.shares_masks else positions
        return dropped(x, self.rate, mode.fork("embedding"), keyed_by) + encodings


class LanguageModel(nnx.Module):
    """A model whose output at a position predicts the token there from the earlier tokens only.

    The model shifts its own input, as `embedded` does, and token 0 precedes the first token.
    `start` and `step` are optional, and make sampling faster.
    """

    embedding: Embedder
    head: Dense

    def __call__(self, tokens: Tokens, mode: Mode) -> Float[Array, "batch length vocabulary"]:
        return self.head(self.features(tokens, mode))

    @abc.abstractmethod
    def features(self, tokens: Tokens, mode: Mode) -> Sequences:
        """Returns the features that `head` turns into logits."""

    def start(self, batch: int, length: int, mode: Mode) -> Any:
        """Returns an empty cache for decoding up to `length` tokens."""
        raise NotImplementedError

    def step(
        self, memory: Any, previous: Int[Array, " batch"], position: Array, mode: Mode
    ) -> tuple[Float[Array, "batch vocabulary"], Any]:
        """Returns the logits at `position`, given the token before it, and the updated cache."""
        raise NotImplementedError

    def embedded(self, tokens: Tokens, mode: Mode) -> Sequences:
        """Shifts the tokens one position to the right, and embeds them."""
        previous = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)))
        return self.embedding(previous, jnp.arange(tokens.shape[1]), mode)


class Decoder(LanguageModel):
    """A stack of blocks over one or two residual streams, with a final norm and a linear head."""

    def __init__(self, config: ModelConfig, stack: Stack, embedding: Embedder, streams: int):
        self.embedding = embedding
        self.blocks = stack
        self.streams = streams
        self.norm = LayerNorm(streams * config.width, config.norm_epsilon)
        self.head = Dense(streams * config.width, embedding.vocabulary, GLOROT)
        self.last_dropout = config.dropout if embedding.shares_masks else 0

    def features(self, tokens: Tokens, mode: Mode) -> Sequences:
        streams = (self.embedded(tokens, mode),) * self.streams
        return self._joined(self.blocks(streams, mode), mode)

    def start(self, batch: int, length: int, mode: Mode) -> Any:
        return self.blocks.start(batch, length, mode)

    def step(self, memory: Any, previous: Array, position: Array, mode: Mode) -> tuple[Array, Any]:
        x = self.embedding(previous[:, None], position[None], mode)
        streams, memory = self.blocks.step(memory, (x,) * self.streams, position, mode)
        return self.head(self._joined(streams, mode))[:, 0], memory

    def _joined(self, streams: Streams, mode: Mode) -> Sequences:
        x = self.norm(jnp.concatenate(streams, -1)).astype(mode.dtype)
        return dropped(x, self.last_dropout, mode.fork("features"), None)
