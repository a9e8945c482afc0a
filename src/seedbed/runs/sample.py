"""New sequences from a run's model."""

import dataclasses
import functools
import io
import itertools
import logging
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from seedbed.errors import InputError
from seedbed.nn import Mode
from seedbed.runs.destinations import refuse_in_data
from seedbed.scores import Scores
from seedbed.seeding import key_data
from seedbed.storage import Location
from seedbed.storage.outputs import OutputFile, OutputKind, is_taken, output_folder
from seedbed.tasks.sequence.decoding import FREE, Decoding, Sampler
from seedbed.tasks.sequence.task import SequenceTask
from seedbed.tasks.sequence.tokens import Pixels
from seedbed.training.experiment import Experiment
from seedbed.training.network import Network, wrap_key
from seedbed.training.state import TrainState

logger = logging.getLogger(__name__)

MAX_COUNT = 1024
_TOKENS_A_CALL = 128  # So that Ctrl-C is heard.
_SECONDS_BETWEEN_REPORTS = 10
_SAMPLE = OutputKind("a sample", lambda file: False)  # Each takes a new name, and replaces none.


class Sample(NamedTuple):
    tokens: np.ndarray
    """With the prompt's."""
    content: str | np.ndarray
    """A text, or a picture's uint8 pixels."""


@dataclasses.dataclass(frozen=True)
class Request:
    prompt: str | None
    count: int
    length: int | None
    temperature: float
    top_k: int | None
    seed: int


def draw_samples(
    request: Request, experiment: Experiment, network: Network, weights: TrainState
) -> list[Sample]:
    if not isinstance(task := network.task, SequenceTask):
        raise InputError("Only a sequence model can be sampled. For this run, use predict.")
    if not all(kind.is_causal for kind in task.config.model.attention):
        logger.warning("Trax's LSH cannot be decoded exactly, so its causal form stands in.")
    kind = task.config.tokens
    sampler = Sampler(kind.drawable(task.vocabulary), request.temperature, request.top_k)
    decoding = Decoding(network.blueprint.assemble(weights.params, weights.buffers), task.length)
    tokens = _prompted(request, task, decoding.limit)
    (count, length), dtype = tokens.shape, network.eval_dtype
    # The hashes are evaluation's, so that the model drawn from is the one that was scored.
    hashes = wrap_key(key_data(experiment.seed, "evaluation"))
    mode = Mode(False, hashes, jnp.arange(count, dtype=jnp.uint32), dtype=dtype)
    params = {path: network.in_precision(path, x, dtype) for path, x in weights.params.items()}

    @functools.partial(jax.jit, donate_argnums=1)
    def advance(params: Any, state: Any, span: Any, key: Array) -> Any:
        model = decoding.stepwise(network.blueprint.assemble(params, weights.buffers))
        return sampler.advance(model, state, span, mode, wrap_key(key))

    def start(params: Any) -> Any:
        model = decoding.stepwise(network.blueprint.assemble(params, weights.buffers))
        return model.start(count, length, mode)

    state, reported = (jax.jit(start)(params), tokens), time.monotonic()
    for first in range(0, length, _TOKENS_A_CALL):
        span = (first, min(first + _TOKENS_A_CALL, length))
        state = jax.block_until_ready(
            advance(params, state, span, key_data(request.seed, "sample"))
        )
        if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            logger.info("Sampling: %d of %d tokens", span[1], length)
            reported = time.monotonic()
    return [Sample(row, kind.decode(row)) for row in np.asarray(state[1])]


def check_folder(folder: str | Location | None, experiment: Experiment, default: Location) -> None:
    """Refuses a folder for samples before any is drawn. Without one, pictures go to `default`."""
    if folder is not None:
        refuse_in_data(output_folder(folder), experiment.data)
    elif isinstance(getattr(experiment.task, "tokens", None), Pixels):
        output_folder(default)


def reported(
    samples: Sequence[Sample], folder: str | Location | None, for_pictures: Location
) -> list[Scores]:
    """Plain results, after writing what needs a file."""
    results: list[Scores] = [{"text": x} if isinstance(x, str) else {} for _, x in samples]
    if folder is not None or not all(results):
        files = _written(samples, for_pictures if folder is None else folder)
        results = [{"file": str(file)} | x for file, x in zip(files, results, strict=True)]
    return [x | {"tokens": each.tokens.tolist()} for x, each in zip(results, samples, strict=True)]


def _written(samples: Sequence[Sample], folder: str | Location) -> list[Location]:
    """As 0.png or 0.txt and so on, passing over the numbers that are taken."""
    place, written = output_folder(folder), []
    numbers = itertools.count()
    for _, content in samples:
        suffix, data = ("txt", content.encode()) if isinstance(content, str) else _png(content)
        file = next(x for n in numbers if not is_taken(x := place / f"{n}.{suffix}"))
        written.append(OutputFile(file, _SAMPLE).write(data))
    return written


def _png(pixels: np.ndarray) -> tuple[str, bytes]:
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return "png", stream.getvalue()


def _prompted(request: Request, task: SequenceTask, limit: int) -> np.ndarray:
    if not 1 <= request.count <= MAX_COUNT:
        raise InputError(f"--count must be from 1 to {MAX_COUNT:,}.")
    length = task.length if request.length is None else request.length
    if not 1 <= length <= limit:
        raise InputError(f"--length must be from 1 to {limit:,}, the positions that the model has.")
    prompt = task.config.tokens.prompt(request.prompt) if request.prompt else np.zeros(0, int)
    if len(prompt) >= length:
        raise InputError(
            f"The prompt has {len(prompt):,} tokens, and a sample has {length:,} in all. Shorten "
            "it, or raise --length."
        )
    if prompt.max(initial=0) >= task.vocabulary:
        raise InputError(f"The prompt's ids must be below {task.vocabulary:,}, the vocabulary.")
    tokens = np.full((request.count, length), FREE, np.int32)
    tokens[:, : len(prompt)] = prompt
    return tokens
