"""Decodes sequences one token at a time, using each layer's cache of the earlier tokens."""

import contextlib
import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from seedbed.errors import InputError
from seedbed.nn import Mode
from seedbed.tasks.sequence.models import LanguageModel


class Decoding:
    """Finds out how a model can be decoded, and how many positions it can see at once.

    A model that does not implement `start` and `step` runs its whole forward pass for each token.
    """

    def __init__(self, model: LanguageModel, trained_length: int) -> None:
        self._trained_length = self.limit = trained_length
        self.start_token: int = getattr(model, "start_token", 0)
        self.has_steps = _has_steps(model, trained_length)
        if self.has_steps:
            with contextlib.suppress(AttributeError):  # A user's model need not have this layer.
                self.limit = model.embedding.positions.limit
                self.start_token = model.embedding.start_token

    def stepwise(self, model: LanguageModel) -> LanguageModel:
        """Returns the model, in a form that has `start` and `step`."""
        return model if self.has_steps else _Recomputing(model, self._trained_length)

    def prefilled(self, model: LanguageModel, previous: Array, length: int, mode: Mode) -> Any:
        """Returns a cache for `length` positions that has read the tokens `previous`."""
        model = self.stepwise(model)
        memory = model.start(len(previous), length, mode)
        if previous.shape[1] == 0:
            return memory
        prefill = getattr(type(model), "prefill", LanguageModel.prefill)
        return prefill(model, memory, previous, mode)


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

    def prefill(self, memory: Any, previous: Array, mode: Mode) -> Any:
        return memory.at[:, : previous.shape[1] - 1].set(previous[:, 1:])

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
    """Draws tokens from the `allowed` range, with a temperature and top-k and top-p filters."""

    allowed: range
    temperature: float = 1
    top_k: int | None = None
    top_p: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise InputError("--temperature must be 0, for the likeliest token, or more.")
        if self.top_k is not None and self.top_k < 1:
            raise InputError("--top-k must be 1 or more.")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise InputError("--top-p must be above 0, and at most 1.")

    def draw(self, logits: Float[Array, " vocabulary"], key: Array) -> Array:
        """Draws one token from one row of logits."""
        logits = logits[self.allowed.start : self.allowed.stop].astype(jnp.float32)
        ids = jnp.asarray(self.allowed.start + jnp.arange(len(logits)))
        if self.top_k is not None and self.top_k < len(logits):
            logits, best = lax.top_k(logits, self.top_k)
            ids = ids[best]
        if self.temperature == 0:
            return ids[logits.argmax()]
        if self.top_p is not None and self.top_p < 1:
            lowest = self._lowest_in_nucleus(logits, self.top_p)
            logits = jnp.where(logits >= lowest, logits, -jnp.inf)
        # Scaling the noise, not the logits, cannot overflow at a tiny temperature.
        return ids[(logits + self.temperature * jax.random.gumbel(key, logits.shape)).argmax()]

    def _lowest_in_nucleus(self, logits: Array, top_p: float) -> Array:
        """Returns the last logit of the fewest likeliest tokens whose probability reaches top_p."""
        falling = jnp.sort(logits)[::-1]
        probabilities = jax.nn.softmax((falling - falling[0]) / self.temperature)
        return falling[(probabilities.cumsum()[:-1] < top_p).sum()]
