"""Draws new sequences from a trained language model."""

import logging
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from seedbed.errors import InputError
from seedbed.task import BoundModel, Sample, SampleRequest
from seedbed.tasks.sequence.decoding import Decoding, Sampler
from seedbed.tasks.sequence.generation import Generation
from seedbed.tasks.sequence.pixels import Pixels
from seedbed.tasks.sequence.streaming import Draft
from seedbed.tasks.sequence.tokens import TokensConfig

logger = logging.getLogger(__name__)

T = TypeVar("T")

MAX_COUNT = 1024
_MAX_TOKENS = 2**27  # Of all samples together.
_SECONDS_BETWEEN_REPORTS = 10


def draw_samples(
    model: BoundModel, request: SampleRequest, encoding: TokensConfig, vocabulary: int
) -> list[Sample]:
    """Draws the requested samples one token at a time, continuing the prompt if there is one."""
    if not 1 <= request.count <= MAX_COUNT:
        raise InputError(f"--count must be from 1 to {MAX_COUNT:,}.")
    allowed = encoding.drawable(vocabulary)
    sampler = Sampler(allowed, request.temperature, request.top_k, request.top_p)
    decoding = _kept(
        model,
        "decoding",
        (),
        lambda: Decoding(model.assemble(model.params), encoding.extent.length),
    )
    length = _length(request, encoding, decoding.limit)
    prompt = _prompt(request, encoding, vocabulary, length)
    drafts = _drafts(request, encoding, prompt.tolist())

    settings = (sampler, request.count, length)
    generation = _kept(
        model, "generation", settings, lambda: Generation(model, decoding, *settings)
    )
    is_shown = request.on_text is not None and not isinstance(encoding, Pixels)
    known, reported = len(prompt), time.monotonic()
    for drawn in generation.after(model.params, prompt, encoding.follows_start, request.seed):
        for draft, tokens in zip(drafts, drawn.tolist(), strict=True):
            draft.extend(tokens)
        if all(draft.is_done for draft in drafts):
            break
        known += drawn.shape[1]
        if not is_shown and time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            logger.info("Sampling: %d of %d tokens", known, length)
            reported = time.monotonic()
    return [draft.finish() for draft in drafts]


def _kept(model: BoundModel, name: str, settings: Any, make: Callable[[], T]) -> T:
    """Returns what the previous call made, if it had these settings, since tracing takes long."""
    kept = {} if model.compiled is None else model.compiled
    if name not in kept or kept[name][0] != settings:
        kept[name] = settings, make()
    return kept[name][1]


def _length(request: SampleRequest, encoding: TokensConfig, positions: int) -> int:
    length = encoding.extent.length if request.length is None else request.length
    if isinstance(encoding, Pixels) and not 1 <= length <= positions:
        raise InputError(
            f"--length must be from 1 to {positions:,}, the positions that the model has."
        )
    longest = _MAX_TOKENS // request.count
    if not 1 <= length <= longest:
        raise InputError(f"--length must be from 1 to {longest:,} with this --count.")
    return length


def _prompt(
    request: SampleRequest, encoding: TokensConfig, vocabulary: int, length: int
) -> np.ndarray:
    prompt = encoding.prompt(request.prompt) if request.prompt else np.zeros(0, int)
    if len(prompt) >= length:
        raise InputError(
            f"The prompt has {len(prompt):,} tokens, and a sample has {length:,} in all. Shorten "
            "it, or raise --length."
        )
    if prompt.max(initial=0) >= vocabulary:
        raise InputError(f"The prompt's ids must be below {vocabulary:,}, the vocabulary.")
    return prompt


def _drafts(request: SampleRequest, encoding: TokensConfig, prompt: list[int]) -> list[Draft]:
    """Starts each sample. Only the first reports its text while it is drawn."""
    stop_tokens = set() if request.ignore_end else set(encoding.stop_tokens)
    stop_text, on_text = request.stop, request.on_text
    if isinstance(encoding, Pixels):
        if stop_text:
            raise InputError("This run draws pictures, which have a fixed size. Leave out --stop.")
        on_text = None
    elif stop_text and not encoding.is_text:
        if not (stop_text.isdecimal() and len(stop_text) < 10):
            raise InputError("For this run, --stop is one token id, such as 2.")
        stop_tokens.add(int(stop_text))
        stop_text = None
    listeners = [on_text, *[None] * (request.count - 1)]
    return [Draft(prompt, encoding.decode, stop_tokens, stop_text, each) for each in listeners]
