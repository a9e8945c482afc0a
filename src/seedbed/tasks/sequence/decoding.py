"""Draws sequences a token at a time, from what each layer remembers of the earlier ones."""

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
"""Stands where a token is still to be drawn."""


@dataclasses.dataclass(frozen=True)
class Sampler:
    allowed: range
    temperature: float = 1
    top_k: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise InputError("--temperature must be 0, for the likeliest token, or more.")
        if self.top_k is not None and self.top_k < 1:
            raise InputError("--top-k must be 1 or more.")

    def draw(self, logits: Float[Array, " vocabulary"], key: Array) -> Array:
        logits = logits[self.allowed.start : self.allowed.stop].astype(jnp.float32)
        ids = jnp.asarray(self.allowed.start + jnp.arange(len(logits)))
        if (self.top_k or len(logits)) < len(logits):
            logits, places = lax.top_k(logits, self.top_k or 1)
            ids = ids[places]
        # Scaling the noise, not the logits, also holds at a temperature of 0.
        return ids[(logits + self.temperature * jax.random.gumbel(key, logits.shape)).argmax()]

    def advance(
        self,
        model: LanguageModel,
        state: tuple[Any, Int[Array, "batch length"]],
        span: tuple[Array, Array],
        mode: Mode,
        key: Array,
    ) -> tuple[Any, Int[Array, "batch length"]]:
        """Feeds the positions of `span`, and fills those that are FREE."""

        def feed(position: Array, state: Any) -> Any:
            memory, tokens = state
            previous = jnp.where(position > 0, tokens[:, position - 1], 0)
            logits, memory = model.step(memory, previous, position, mode)
            keys = Mode(False, key, mode.example_ids).at(position).keys()
            given, drawn = tokens[:, position], jax.vmap(self.draw)(logits, keys)
            return memory, tokens.at[:, position].set(jnp.where(given == FREE, drawn, given))

        return lax.fori_loop(*span, feed, state)
