"""Decodes sequences one token at a time, using each layer's cache of the earlier tokens."""

import contextlib
import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from seedbed.errors import InputError
from seedbed.nn import Mode
from seedbed.tasks.sequence.models import LanguageModel

FREE = -1
"""Marks a position whose token is still to be drawn."""


class Decoding:
    """Finds out how a model can be decoded, and up to what length.

    A model that does not implement `start` and `step` runs its whole forward pass for each token.
    """

    def __init__(self, model: LanguageModel, trained_length: int) -> None:
        self._trained_length = self.limit = trained_length
        self._has_steps = _has_steps(model, trained_length)
        if self._has_steps:
            with contextlib.suppress(AttributeError):  # A user's model need not have this layer.
                self.limit = model.embedding.positions.limit

    def stepwise(self, model: LanguageModel) -> LanguageModel:
        """Returns the model, in a form that has `start` and `step`."""
        return model if self._has_steps else _Recomputing(model, self._trained_length)


class _Recomputing(LanguageModel):
    """Decodes by running the whole model for each token.

    Its cache is the tokens so far, padded because the model may support only one length.
    """

    def __init__(self, model: LanguageModel, length: int) -> None:
        self.model = model
        self.length = length

    def features(self, tokens: Array, mode: Mode) -> Array:
        return self.model.features(tokens, mode)

    def start(self, batch: int, length: int, mode: Mode) -> Array:
        return jnp.zeros((batch, self.length), jnp.int32)

    def step(self, memory: Any, previous: Array, position: Array, mode: Mode) -> tuple[Array, Any]:
        tokens = memory.at[:, jnp.maximum(position - 1, 0)].set(previous)
        features = lax.dynamic_slice_in_dim(self.features(tokens, mode), position, 1, axis=1)
        return self.model.head(features)[:, 0], tokens


def _has_steps(model: LanguageModel, length: int) -> bool:
    """Traces one step, since a user's model may have these methods only as stubs."""
    if not (hasattr(model, "start") and hasattr(model, "step")):
        return False

    def first_step() -> Any:
        mode = Mode(False, jax.random.key(0), jnp.zeros(1, jnp.uint32))
        return model.step(model.start(1, length, mode), jnp.zeros(1, jnp.int32), jnp.int32(0), mode)

    try:
        return jax.eval_shape(first_step) is not None
    except NotImplementedError:
        return False


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Draws tokens from the `allowed` range, with a temperature and optional top-k filtering."""

    allowed: range
    temperature: float = 1
    top_k: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise InputError("--temperature must be 0, for the likeliest token, or more.")
        if self.top_k is not None and self.top_k < 1:
            raise InputError("--top-k must be 1 or more.")

    def draw(self, logits: Float[Array, " vocabulary"], key: Array) -> Array:
        """Draws one token from one row of logits."""
        logits = logits[self.allowed.start : self.allowed.stop].astype(jnp.float32)
        ids = jnp.asarray(self.allowed.start + jnp.arange(len(logits)))
        if self.top_k is not None and self.top_k < len(logits):
            logits, best = lax.top_k(logits, self.top_k)
            ids = ids[best]
        # Scaling the noise, not the logits, also works at a temperature of 0.
        return ids[(logits + self.temperature * jax.random.gumbel(key, logits.shape)).argmax()]

    def advance(
        self,
        model: LanguageModel,
        state: tuple[Any, Int[Array, "batch length"]],
        span: tuple[Array, Array],
        mode: Mode,
        key: Array,
    ) -> tuple[Any, Int[Array, "batch length"]]:
        """Feeds the model the positions in `span`, and draws the tokens that are still `FREE`."""

        def feed(position: Array, state: Any) -> Any:
            memory, tokens = state
            previous = jnp.where(position > 0, tokens[:, position - 1], 0)
            logits, memory = model.step(memory, previous, position, mode)
            keys = Mode(False, key, mode.example_ids).at(position).keys()
            given = tokens[:, position]
            drawn = jax.vmap(self.draw)(logits, keys)
            return memory, tokens.at[:, position].set(jnp.where(given == FREE, drawn, given))

        return lax.fori_loop(*span, feed, state)
