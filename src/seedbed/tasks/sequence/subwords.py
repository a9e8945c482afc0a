"""Text as the tokens of a tokenizer, which is published, in a file, or trained on the data."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pydantic

from seedbed.config import assets, setting
from seedbed.config.base import Tree
from seedbed.credentials import redact
from seedbed.data import Record, Source
from seedbed.data.sequences.documents import Documents
from seedbed.data.sequences.excerpts import Excerpts, StoredExcerpts, TokenisedExcerpts
from seedbed.data.sequences.mixture import Mixture
from seedbed.data.sequences.packed import Packed
from seedbed.data.sequences.packing import Packing
from seedbed.data.sequences.text import Texts
from seedbed.data.sequences.windows import Windows
from seedbed.errors import ConfigError, DataError, InputError, UnreadableRecordError
from seedbed.experiment.init import HUB_SCHEME
from seedbed.pretrained.formats.hub_download import MissingFileError
from seedbed.tasks.sequence.tokenization.files import read_tokenizer
from seedbed.tasks.sequence.tokenization.tokenizer import Tokenizer, require_the_library
from seedbed.tasks.sequence.tokenization.training import MIN_SIZE, train_tokenizer
from seedbed.tasks.sequence.tokens import EXAMPLE_TEXT, PACKING, Ids

ASSET = "tokenizer.json"

_MAX_BYTES_PER_TOKEN = 256


class Subwords(Ids):
    """Text, cut up by a tokenizer. Stored ids are taken to be that tokenizer's."""

    reads: ClassVar[tuple[str, ...]] = ("bytes", "tokens")
    is_text: ClassVar[bool] = True
    outdated_by: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "sha256": ("tokenizer", "size", "split_pattern")
    }

    end_id: int | None = setting(
        "The token that follows each document. If unset, it is the tokenizer's own, such as "
        "<|endoftext|> or </s>.",
        default=None,
        ge=0,
    )
    packing: Packing = setting(PACKING, default="documents")
    tokenizer: str | None = setting(
        "hf:OWNER/NAME, a model's folder, a tokenizer.json, a SentencePiece model or a tiktoken "
        "file. If unset, a byte-pair encoding is trained on the training split.",
        default=None,
        min_length=1,
    )
    size: int = setting(
        "The most tokens that a trained tokenizer has.", default=8192, ge=MIN_SIZE, le=2**18
    )
    split_pattern: str | None = setting(
        "The regular expression that finds the words, for a tiktoken file other than OpenAI's "
        "and Llama 3's.",
        default=None,
    )
    newline: str | None = setting(
        "What the tokenizer sees in place of a line feed, such as <n>, if it would drop those.",
        default=None,
        min_length=1,
    )
    sha256: str | None = setting(
        "The hash of the tokenizer.json that a run stores, and from then on uses. It is filled "
        "in, and an override of the tokenizer clears it.",
        default=None,
        pattern="^[0-9a-f]{64}$",
    )

    @property
    def stop_tokens(self) -> tuple[int, ...]:
        return (self._end_of(self.open()), *self.stop_ids)

    def open(self, train: Callable[[], Source] | None = None) -> Tokenizer:
        """Returns the tokenizer. One that is still to be trained needs the training split."""
        require_the_library()
        sha256 = self.sha256
        if sha256 is None or assets.find(sha256) is None:
            sha256 = assets.keep(self._from_its_origin(train))
        if self.sha256 not in (None, sha256):
            raise self._lost()
        return _tokenizer(sha256, self.tokenizer or ASSET, self.newline)

    def assets(self) -> dict[str, str]:
        """Returns the tokenizer.json, once `sha256` says which one it is."""
        if self.sha256 is None:
            return {}
        content = assets.find(self.sha256) or assets.find(self.open().sha256) or b""
        return {ASSET: content.decode()}

    def without_path(self) -> Self:
        is_local = self.tokenizer is not None and not self.tokenizer.startswith(HUB_SCHEME)
        if is_local and self.sha256:
            return self.replace(tokenizer=None, sha256=self.sha256)
        return self

    def rows_of(self, split: Windows, train: Callable[[], Source]) -> Source:
        tokenizer = self.open(train)
        end_id = self._end_of(tokenizer)
        excerpts: Excerpts
        if split.documents.holds_text:
            excerpts = TokenisedExcerpts(split, tokenizer)
        else:  # Only with a byte-level tokenizer do the ids tell how long their text was.
            widths = tokenizer.widths * (np.arange(tokenizer.size) != end_id)
            excerpts = StoredExcerpts(split, widths=widths * tokenizer.is_byte_level)
        return Packed(split, excerpts, self.packing, end_id, self.adds_end)

    def for_data(self, train: Source) -> Self:
        return self.replace(sha256=self.open(lambda: train).sha256)

    def vocabulary_without_data(self) -> int:
        is_known = self.tokenizer or self.sha256
        return self.open().size if is_known else self.size

    def text_bytes(self, record: Record, tokens: np.ndarray, weights: np.ndarray) -> float:
        if "text_bytes" in record:
            return float(record["text_bytes"] @ weights)
        return len(record.get("bytes", ()))

    def read(self, file: Path) -> Record:
        record = self._only_document(file, self.length * _MAX_BYTES_PER_TOKEN)
        try:
            return self._record(record["bytes"].tobytes().decode())
        except UnicodeDecodeError:
            raise UnreadableRecordError("is not UTF-8 text") from None
        except InputError:
            raise self._not_one_sequence() from None

    def records_in(self, values: Any) -> Source:
        return super().records_in([values] if isinstance(values, str) else values)

    def example_input(self, vocabulary: int) -> Any:
        return EXAMPLE_TEXT

    def prompt(self, text: str) -> np.ndarray:
        return self.open().encode(text.encode(errors="replace").decode())

    def decode(self, tokens: np.ndarray) -> str:
        return self.open().decode(tokens.tolist())

    def drawable(self, vocabulary: int) -> range:
        return range(min(self.open().size, vocabulary))

    def inert_settings(self) -> dict[str, str]:
        if self.tokenizer is not None:
            return {"size": "the tokenizer is not trained"}
        return {} if self.sha256 else {"split_pattern": "the tokenizer is trained"}

    def _ids(self, record: Record) -> np.ndarray:
        if "bytes" in record:
            return self.prompt(record["bytes"].tobytes().decode(errors="replace"))
        return super()._ids(record)

    def _record(self, value: Any) -> Record:
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        return super()._record(self.prompt(value) if isinstance(value, str) else value)

    def _documents(self, file: Path) -> Documents:
        return Texts([file])

    def _from_its_origin(self, train: Callable[[], Source] | None) -> bytes:
        if self.tokenizer is not None and "://" in self.tokenizer:
            raise ConfigError(
                f"{redact(self.tokenizer)}: Seedbed opens no tokenizer at a URL. Copy it here and "
                "set task.tokens.tokenizer=PATH, or train one with task.tokens.tokenizer=null."
            )
        if self.tokenizer is not None:
            try:
                return read_tokenizer(self.tokenizer, self.split_pattern)
            except InputError as error:
                raise self._lost() if self.sha256 else error from None
        split = train() if train else None
        while isinstance(split, Mixture):
            split = split.parts[0]
        if isinstance(split, Packed):
            split = split.split
        if isinstance(split, Windows) and split.documents.holds_text:
            return train_tokenizer(split, self.size)
        if self.sha256:
            raise self._lost()
        raise DataError(
            "There is no training text to train a tokenizer on. Set task.tokens.tokenizer to the "
            "one that the ids come from, or task.tokens=ids."
        )

    def _lost(self) -> InputError:
        return InputError(
            f"The tokenizer with task.tokens.sha256={self.sha256} is not in the run's "
            f"{assets.FOLDER}/{ASSET}, and {self.tokenizer or 'the training split'} does not give "
            "it. Restore that file. For a new run, set task.tokens.sha256=null."
        )

    def _end_of(self, tokenizer: Tokenizer) -> int:
        end_id = tokenizer.end_id if self.end_id is None else self.end_id
        if end_id is None:
            raise ConfigError(
                f"{self.tokenizer or ASSET}: has no end token with a usual name. Set "
                "task.tokens.end_id."
            )
        return end_id

    @pydantic.field_validator("tokenizer")
    @classmethod
    def _absolute(cls, location: str | None) -> str | None:
        # An imported config may name a bucket. It can be checked, and stops only when it is read.
        if location is None or location.startswith(HUB_SCHEME) or "://" in location:
            return location
        if "\0" in location:
            raise ValueError("give hf:OWNER/NAME, or the path of a local file or folder.")
        return os.path.abspath(os.path.expanduser(location))


def published_tokens(location: str, **settings: Any) -> Tree:
    """Returns a published model's `task.tokens`, which are ids if it has no tokenizer."""
    try:
        sha256 = assets.keep(read_tokenizer(location, None))
    except MissingFileError:
        shared = {name: value for name, value in settings.items() if name in Ids.model_fields}
        return Ids(**shared).to_tree()
    return Subwords(tokenizer=location, sha256=sha256, **settings).to_tree()


@functools.lru_cache(maxsize=4)
def _tokenizer(sha256: str, origin: str, newline: str | None) -> Tokenizer:
    return Tokenizer(assets.find(sha256) or b"", origin, newline)
