"""Finds a tokenizer on the hub or on the disk, and tells its format by its content."""

import contextlib
import functools
import os
import re
from pathlib import Path

from seedbed.config.text import byte_order_mark, decode, read_bytes
from seedbed.errors import InputError
from seedbed.experiment.init import HUB_SCHEME
from seedbed.pretrained.formats.hub_download import MissingFileError
from seedbed.pretrained.formats.repository import Repository
from seedbed.tasks.sequence.tokenization.byte_level import from_tiktoken
from seedbed.tasks.sequence.tokenization.sentencepiece_model import from_sentencepiece

MAX_MIB = 64

_NAMES = ("tokenizer.json", "tokenizer.model", "spiece.model")
_JSON = rb'\s*\{\s*"'
_TIKTOKEN = rb"[A-Za-z0-9+/=]+ [0-9]+\s"


def read_tokenizer(location: str, split_pattern: str | None) -> bytes:
    """Returns the tokenizer at hf:OWNER/NAME, in a folder or in a file, as a tokenizer.json."""
    file = _file_at(location)
    content = bytes(read_bytes(file, MAX_MIB))
    if byte_order_mark(content)[0]:
        content = decode(content, file).text.encode()
    if re.match(_TIKTOKEN, content):
        return from_tiktoken(content.decode(errors="replace"), location, split_pattern)
    if split_pattern is not None:
        raise InputError(
            f"{location}: says itself how text is split into words. Unset "
            "task.tokens.split_pattern, which is only for a tiktoken file."
        )
    return content if re.match(_JSON, content) else from_sentencepiece(content, location)


def _file_at(location: str) -> Path:
    if location.startswith(HUB_SCHEME):
        return _downloaded(location)
    if not os.path.exists(location):
        raise InputError(
            f"{location}: no such tokenizer. Set task.tokens.tokenizer to its file or folder, or "
            "to hf:OWNER/NAME."
        )
    return _file_in(location) if os.path.isdir(location) else Path(location)


def _file_in(location: str) -> Path:
    for name in _NAMES:
        with contextlib.suppress(MissingFileError):
            return Repository(location).file(name)
    raise MissingFileError(
        f"{location}: has none of {', '.join(_NAMES)}. Set task.tokens.tokenizer to the file."
    )


_downloaded = functools.cache(_file_in)  # Each split would otherwise ask the hub again.
