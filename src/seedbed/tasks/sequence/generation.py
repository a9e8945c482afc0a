"""Runs a language model forward from a prompt, for as long as tokens are asked for."""

import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seedbed.errors import InputError
from seedbed.nn import Arrays, Mode
from seedbed.seeding import key_data
from seedbed.task import BoundModel
from seedbed.tasks.sequence.decoding import Decoding, Sampler

# Text is shown, a stop is noticed and Ctrl-C is handled only between calls of the compiled loop.
_MAX_TOKENS_PER_CALL = 128
_SECONDS_PER_CALL = 0.1


class Generation:
    """Draws `count` sequences of up to `length` tokens side by side.

    A draw depends on the seed, the sample's number and the token's place, and so not on how the
    work is divided into calls.
    """

    def __init__(
        self, model: BoundModel, decoding: Decoding, sampler: Sampler, count: int, length: int
    ) -> None:
        self._assemble, self._decoding, self._sampler = model.assemble, decoding, sampler
        self._count, self._length = count, length
        self._mode = Mode(False, model.key, jnp.arange(count, dtype=jnp.uint32), dtype=model.dtype)
        self._compiled_prefill = model.jit(self._prefill)
        self._compiled_advance = model.jit(self._advance, donate_argnums=1)

    def after(
        self, params: Arrays, prompt: np.ndarray, follows_start: bool, seed: int
    ) -> Iterator[np.ndarray]:
        """Yields the tokens after the prompt, in arrays with a row per sample.

        When the model's context is full, it starts again from the latest half.
        """
        if not (follows_start or self._decoding.has_steps):
            raise InputError(
                "A model without `start` and `step` always reads its start token. Set "
                "task.tokens.adds_start=true."
            )
        lead = int(follows_start or len(prompt) == 0)
        tokens = np.full((self._count, 1 + self._length), self._decoding.start_token, np.int32)
        tokens[:, 1 : 1 + len(prompt)] = prompt
        limit, known = self._decoding.limit, len(prompt)
        kept = known  # The number of known tokens that the model reads, after the start token.
        while known < self._length:
            if lead + kept > limit:
                kept = max(limit // 2, 1 - lead)
            context = np.hstack([tokens[:, :lead], tokens[:, 1 + known - kept : 1 + known]])
            for drawn in self._until_full(params, context, known, seed):
                tokens[:, 1 + known : 1 + known + drawn.shape[1]] = drawn
                known += drawn.shape[1]
                kept += drawn.shape[1]
                yield drawn

    def _until_full(
        self, params: Arrays, context: np.ndarray, place: int, seed: int
    ) -> Iterator[np.ndarray]:
        """Reads `context` in one pass, and draws from `place` on while the cache has room."""
        key = key_data(seed, "sample")
        memory = self._compiled_prefill(params, context[:, :-1])
        previous, position = context[:, -1], context.shape[1] - 1
        remaining = min(self._decoding.limit - position, self._length - place)
        size = 1
        while steps := min(size, remaining):
            began = time.monotonic()
            memory, drawn = self._compiled_advance(
                params, memory, previous, (position, place, steps), key
            )
            drawn = np.asarray(drawn)[:, :steps]
            if time.monotonic() - began < _SECONDS_PER_CALL / 2:
                size = min(2 * size, _MAX_TOKENS_PER_CALL)
            yield drawn
            previous = drawn[:, -1]
            position, place, remaining = position + steps, place + steps, remaining - steps

    def _prefill(self, params: Arrays, previous: Array) -> Any:
        size = min(self._length, self._decoding.limit)
        return self._decoding.prefilled(self._assemble(params), previous, size, self._mode)

    def _advance(
        self, params: Arrays, memory: Any, previous: Array, span: tuple[Array, ...], key: Array
    ) -> tuple[Any, Array]:
        """Draws a few tokens. `span` has the first one's position and place, and their number."""
        position, place, steps = span
        model = self._decoding.stepwise(self._assemble(params))
        key = jax.random.wrap_key_data(key, impl="threefry2x32")
        draws = Mode(False, key, self._mode.example_ids)

        def draw_next(step: Array, state: Any) -> Any:
            memory, previous, drawn = state
            logits, memory = model.step(memory, previous, position + step, self._mode)
            token = jax.vmap(self._sampler.draw)(logits, draws.at(place + step).keys())
            return memory, token, drawn.at[:, step].set(token)

        drawn = jnp.zeros((self._count, _MAX_TOKENS_PER_CALL), jnp.int32)
        memory, _, drawn = lax.fori_loop(0, steps, draw_next, (memory, previous, drawn))
        return memory, drawn
