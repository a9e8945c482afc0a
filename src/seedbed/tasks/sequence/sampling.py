"""Draws new sequences from a trained language model."""

import functools
import logging
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seedbed.errors import InputError
from seedbed.nn import Mode
from seedbed.seeding import key_data
from seedbed.task import BoundModel, Sample, SampleRequest
from seedbed.tasks.sequence.decoding import FREE, Decoding, Sampler
from seedbed.tasks.sequence.tokens import TokensConfig

logger = logging.getLogger(__name__)

MAX_COUNT = 1024
_TOKENS_PER_CALL = 128  # Python handles Ctrl-C only between calls.
_SECONDS_BETWEEN_REPORTS = 10


def draw_samples(
    model: BoundModel, request: SampleRequest, encoding: TokensConfig, vocabulary: int
) -> list[Sample]:
    """Draws the requested samples one token at a time, continuing the prompt if there is one."""
    sampler = Sampler(encoding.drawable(vocabulary), request.temperature, request.top_k)
    decoding = Decoding(model.assemble(model.params), encoding.extent.length)
    tokens = _prompted(request, encoding, vocabulary, decoding.limit)
    count, length = tokens.shape
    mode = Mode(False, model.key, jnp.arange(count, dtype=jnp.uint32), dtype=model.dtype)

    @functools.partial(jax.jit, donate_argnums=1)
    def advance(params: Any, state: Any, span: Any, key: Array) -> Any:
        key = jax.random.wrap_key_data(key, impl="threefry2x32")
        return sampler.advance(decoding.stepwise(model.assemble(params)), state, span, mode, key)

    def start(params: Any) -> Any:
        return decoding.stepwise(model.assemble(params)).start(count, length, mode)

    state = (jax.jit(start)(model.params), tokens)
    reported = time.monotonic()
    for first in range(0, length, _TOKENS_PER_CALL):
        span = (first, min(first + _TOKENS_PER_CALL, length))
        state = jax.block_until_ready(
            advance(model.params, state, span, key_data(request.seed, "sample"))
        )
        if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            logger.info("Sampling: %d of %d tokens", span[1], length)
            reported = time.monotonic()
    return [Sample(row, encoding.decode(row)) for row in np.asarray(state[1])]


def _prompted(
    request: SampleRequest, encoding: TokensConfig, vocabulary: int, limit: int
) -> np.ndarray:
    """Returns one row per sample, which holds the prompt followed by `FREE` positions."""
    if not 1 <= request.count <= MAX_COUNT:
        raise InputError(f"--count must be from 1 to {MAX_COUNT:,}.")
    length = encoding.extent.length if request.length is None else request.length
    if not 1 <= length <= limit:
        raise InputError(f"--length must be from 1 to {limit:,}, the positions that the model has.")
    prompt = encoding.prompt(request.prompt) if request.prompt else np.zeros(0, int)
    if len(prompt) >= length:
        raise InputError(
            f"The prompt has {len(prompt):,} tokens, and a sample has {length:,} in all. Shorten "
            "it, or raise --length."
        )
    if prompt.max(initial=0) >= vocabulary:
        raise InputError(f"The prompt's ids must be below {vocabulary:,}, the vocabulary.")
    tokens = np.full((request.count, length), FREE, np.int32)
    tokens[:, : len(prompt)] = prompt
    return tokens
