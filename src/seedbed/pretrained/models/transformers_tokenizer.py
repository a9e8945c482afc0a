"""Writes a run's tokenizer so that Transformers cuts a text into the same tokens."""

import json
import logging
import os
from typing import TYPE_CHECKING, Any

import pydantic

from seedbed.config.base import Tree
from seedbed.config.text import read_text
from seedbed.config.yaml_io import MAX_MIB
from seedbed.errors import InputError, UnsupportedError
from seedbed.experiment.init import HUB_SCHEME
from seedbed.pretrained.formats.hub_download import MissingFileError
from seedbed.pretrained.formats.repository import Repository, read_if_present

if TYPE_CHECKING:
    from seedbed.tasks.sequence.tokens import TokensConfig

logger = logging.getLogger(__name__)

_SETTINGS = "tokenizer_config.json"


class _Origin(pydantic.BaseModel):
    """The fields that a run does not store. No other is copied, since some name code to run."""

    chat_template: Any = None
    pad_token: Any = None


def tokenizer_files(tokens: "TokensConfig") -> dict[str, Tree]:
    """Returns the tokenizer and its settings, or nothing for a model of bytes or of stored ids."""
    from seedbed.tasks.sequence.subwords import ASSET, Subwords  # Other families need none of it.

    if not isinstance(tokens, Subwords):
        logger.info("The run has no tokenizer, so the exported model takes ids.")
        return {}
    if tokens.newline is not None:
        raise UnsupportedError("Transformers' tokenizers have nothing like task.tokens.newline.")
    tokenizer = json.loads(tokens.assets()[ASSET]) | {"padding": None, "truncation": None}
    if tokenizer["model"].get("dropout"):
        tokenizer["model"]["dropout"] = None
    added = {each["id"]: each["content"] for each in tokenizer.get("added_tokens") or ()}
    tokenizer["post_processor"] = None
    if tokens.adds_start:
        tokenizer["post_processor"] = _adding(tokens.start_id, added.get(tokens.start_id, "start"))

    origin = _origin(tokens.tokenizer)
    settings = {
        # A family's own class would build the tokenizer again, by that family's rules.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
        # Naming an ordinary token here would make it special, and change how texts are cut.
        "bos_token": added.get(tokens.start_id),
        "eos_token": added.get(tokens.stop_tokens[0]),
        "pad_token": origin.pad_token if origin.pad_token in list(added.values()) else None,
        "chat_template": origin.chat_template,
    }
    return {ASSET: tokenizer, _SETTINGS: {key: x for key, x in settings.items() if x is not None}}


def _adding(start_id: int, name: str) -> Tree:
    """Returns the post-processor that puts the start token before a text."""
    start = {"SpecialToken": {"id": name, "type_id": 0}}
    first, second = ({"Sequence": {"id": each, "type_id": 0}} for each in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [start, first],
        "pair": [start, first, second],
        "special_tokens": {name: {"id": name, "ids": [start_id], "tokens": [name]}},
    }


def _origin(location: str | None) -> _Origin:
    if not location or not (location.startswith(HUB_SCHEME) or os.path.isdir(location)):
        return _Origin()
    repository, origin = Repository(location), _Origin()
    try:
        origin = read_if_present(repository, _SETTINGS, _Origin)
        if origin.chat_template is None:
            origin.chat_template = read_text(repository.file("chat_template.jinja"), MAX_MIB)
    except MissingFileError:
        pass
    except InputError as error:
        logger.warning("The export lacks any chat template that the tokenizer had. %s", error)
    return origin
