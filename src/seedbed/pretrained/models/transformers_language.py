"""What Transformers' causal language models share: special tokens, a tokenizer and a head."""

import json
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pydantic

from seedbed.config.base import Tree
from seedbed.config.text import read_text
from seedbed.errors import InputError
from seedbed.pretrained.converter import HubConverter, HubFiles, Tensors
from seedbed.pretrained.formats.hub_download import MissingFileError
from seedbed.pretrained.formats.repository import CONFIG, Repository, read_if_present
from seedbed.pretrained.models.transformers_tokenizer import tokenizer_files

ActivationName = Literal["silu", "swish", "gelu", "gelu_new", "gelu_pytorch_tanh", "relu"]
ACTIVATIONS = {
    "silu": "swish",
    "swish": "swish",
    "gelu": "exact_gelu",
    "gelu_new": "gelu",
    "gelu_pytorch_tanh": "gelu",
    "relu": "relu",
}

_MAX_DEFAULT_LENGTH = 1024
_LOSS_CHUNK = 256
_MAX_TOKENIZER_MIB = 256


class SpecialTokens(pydantic.BaseModel):
    """The fields that `config.json` and `generation_config.json` both have."""

    bos_token_id: pydantic.NonNegativeInt | None = None
    eos_token_id: pydantic.NonNegativeInt | list[pydantic.NonNegativeInt] | None = None

    @property
    def end_ids(self) -> list[int]:
        """The tokens that end a text."""
        if isinstance(self.eos_token_id, int):
            return [self.eos_token_id]
        return self.eos_token_id or []


class LanguageConfig(SpecialTokens):
    """The fields of `config.json` that every language model has."""

    vocab_size: pydantic.PositiveInt
    quantization_config: Literal[None] = None


class _TokenizerConfig(pydantic.BaseModel):
    add_bos_token: bool | None = None


class LanguageConverter(HubConverter):
    """The base class of the converters of causal language models."""

    unwritten = ("tokens",)

    def exported_example(
        self, task: Tree, inputs: Tensors, outputs: Tensors
    ) -> tuple[Tensors, Tensors]:
        """The text's last token is left out, and `last_logits` are the ones that predict it."""
        last = np.flatnonzero(inputs["weights"][0]).max(initial=1)
        ids = inputs["tokens"][:, :last].astype(np.int64)
        if task["tokens"].get("adds_start", True):
            ids = np.insert(ids, 0, task["tokens"].get("start_id", 0), axis=1)
        return {"input_ids": ids}, {"last_logits": outputs["logits"][:, last]}


def sequence_task(
    repository: Repository, config: LanguageConfig, model: Tree, context: int
) -> Tree:
    """Returns the task of a `decoder` with these settings, which can see `context` tokens."""
    from seedbed.tasks.sequence.subwords import published_tokens  # Other families need none of it.

    generation = read_if_present(repository, "generation_config.json", SpecialTokens)
    # A small model often keeps its family's default ids, which its vocabulary lacks.
    ends = [x for x in (*config.end_ids, *generation.end_ids) if x < config.vocab_size]
    starts = (generation.bos_token_id, config.bos_token_id, *ends, 0)
    end_id, *stop_ids = dict.fromkeys(ends) or [None]
    tokens = published_tokens(
        repository.location,
        length=min(context, _MAX_DEFAULT_LENGTH),
        start_id=next(x for x in starts if x is not None and x < config.vocab_size),
        end_id=end_id,
        stop_ids=stop_ids,
        adds_start=_adds_a_start_token(repository),
        adds_end=False,
    )
    return {
        "type": "sequence",
        "tokens": tokens,
        "vocabulary": config.vocab_size,
        "model": {"type": "decoder", **model},
        "loss_chunk": _LOSS_CHUNK,
    }


def decoder_of(task: Tree, positions: str) -> Tree | None:
    """Returns the settings of the task's model, if it is a `decoder` with such positions."""
    if task["type"] != "sequence" or task["model"]["type"] != "decoder":
        return None
    is_of_text = "start_id" in task["tokens"]
    return task["model"] if is_of_text and task["model"]["positions"]["type"] == positions else None


def activation_name(model: Tree) -> str:
    """Returns Transformers' name for a model's activation."""
    names = (theirs for theirs, ours in ACTIVATIONS.items() if ours == model["activation"])
    return next(names, "relu")


def language_files(task: Tree, config: Tree, tensors: Tensors, vocabulary: int) -> HubFiles:
    """Reverses `sequence_task`. `config` describes the model."""
    from seedbed.tasks.sequence.tokens import TokensConfig  # Other families need none of it.

    tokens = TokensConfig.model_validate(task["tokens"])
    ends = list(tokens.stop_tokens)
    special = {
        "bos_token_id": task["tokens"]["start_id"],
        "eos_token_id": ends[0] if len(ends) == 1 else ends or None,
    }
    config = config | special | {"vocab_size": vocabulary}
    config["tie_word_embeddings"] = task["model"]["tied_embeddings"]
    documents = {CONFIG: config, "generation_config.json": special}
    return HubFiles(tensors, documents | tokenizer_files(tokens))


def without_a_tied_head(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Drops a head that is only a copy of the embeddings, as some files of tied models have."""
    result = dict(arrays)
    head, table = result.get("head/kernel"), result.get("embedding/tokens")
    if head is not None and table is not None and np.array_equal(head.T, table):
        del result["head/kernel"]
    return result


def _adds_a_start_token(repository: Repository) -> bool:
    """Returns whether Transformers' tokenizer puts a token before a prompt."""
    try:
        file = repository.file("tokenizer.json")
    except MissingFileError:
        stated = read_if_present(repository, "tokenizer_config.json", _TokenizerConfig)
        return bool(stated.add_bos_token)
    try:
        return _starts_with_a_token(
            json.loads(read_text(file, _MAX_TOKENIZER_MIB))["post_processor"]
        )
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise InputError(
            f"{repository.location}/tokenizer.json: is not a tokenizer. Fetch it again."
        ) from None


def _starts_with_a_token(processor: Any) -> bool:
    if processor is None:
        return False
    if processor["type"] == "TemplateProcessing":
        return "SpecialToken" in processor["single"][0]
    return any(map(_starts_with_a_token, processor.get("processors", ())))
