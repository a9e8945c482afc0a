"""The base class of the kinds of token, and the two that need no tokenizer: ids and bytes."""

import abc
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pydantic

from seedbed.config import Choice, setting
from seedbed.data import Record, Source
from seedbed.data.in_memory import Records
from seedbed.data.sequences.arrays import Arrays
from seedbed.data.sequences.documents import Documents
from seedbed.data.sequences.excerpts import StoredExcerpts
from seedbed.data.sequences.packed import Packed
from seedbed.data.sequences.packing import Packing
from seedbed.data.sequences.text import Texts
from seedbed.data.sequences.windows import Windows
from seedbed.errors import DataError, InputError, UnreadableRecordError
from seedbed.tasks.sequence.positions import MAX_LENGTH, Extent

Row = tuple[np.ndarray, np.ndarray]
"""Tokens, and the weight of each in the loss."""

EXAMPLE_TEXT = "A café, 42."

PACKING = (
    "How documents fill a sequence. With documents, several share one, and each attends only to "
    "itself. With joined, they are laid end to end and attend to each other. With none, each is "
    "padded."
)


class TokensConfig(Choice):
    """The base class of the kinds of token."""

    types: ClassVar[Mapping[str, str]] = {
        "pixels": "seedbed.tasks.sequence.pixels:Pixels",
        "text": "seedbed.tasks.sequence.tokens:Text",
        "ids": "seedbed.tasks.sequence.tokens:Ids",
        "subwords": "seedbed.tasks.sequence.subwords:Subwords",
    }

    reads: ClassVar[tuple[str, ...]]
    """The keys that it can encode. A record needs one of them."""

    is_text: ClassVar[bool] = False
    """Whether the tokens stand for text, and so have a score in bits per byte."""

    @property
    @abc.abstractmethod
    def extent(self) -> Extent:
        """The length and layout of a sequence."""

    @property
    def vocabulary(self) -> int | None:
        """The number of token ids, or None if it depends on the data."""
        return None

    @property
    def keeps_documents_apart(self) -> bool:
        """Whether a sequence may have several documents, which the model is told of."""
        return False

    @property
    def stop_tokens(self) -> tuple[int, ...]:
        """The tokens that end a sample."""
        return ()

    @property
    def follows_start(self) -> bool:
        """Whether a sequence or a prompt comes after the start token, and not in its place."""
        return True

    @abc.abstractmethod
    def encode(self, record: Record, rng: np.random.Generator, training: bool) -> Row:
        """Returns a record's tokens, and their weights in the loss."""

    @abc.abstractmethod
    def read(self, file: Path) -> Record:
        """Reads a file that was given to `predict`."""

    @abc.abstractmethod
    def prompt(self, text: str) -> np.ndarray:
        """Returns the tokens that the value of `--prompt` stands for."""

    @abc.abstractmethod
    def decode(self, tokens: np.ndarray) -> str | np.ndarray:
        """Turns tokens into a text or a picture."""

    def records_in(self, values: Any) -> Source:
        """Wraps the arrays that were given to `predict`."""
        raise InputError(f"{type(self).__name__} predicts only from files.")

    def example_input(self, vocabulary: int) -> Any:
        """Makes up one of the values that `records_in` takes, for an export's worked example."""
        return [n % vocabulary for n in range(1, min(self.extent.length, 8) + 1)]

    def drawable(self, vocabulary: int) -> range:
        """Returns the tokens that may be sampled, which are those that `decode` understands."""
        return range(vocabulary)

    def takes(self, file: str) -> bool:
        """Returns whether `predict` takes this file from a folder."""
        return True

    def for_data(self, train: Source) -> Self:
        """Fills in the settings that come from the training split."""
        return self

    def vocabulary_without_data(self) -> int | None:
        """Returns the number of token ids, even if that takes reading a tokenizer."""
        return self.vocabulary

    def without_path(self) -> Self:
        """Returns the settings without any path on this machine that they can do without."""
        return self

    def rows_of(self, split: Windows, train: Callable[[], Source]) -> Source:
        """Returns the sequences that the model reads, for a split of documents."""
        return split

    def text_bytes(self, record: Record, tokens: np.ndarray, weights: np.ndarray) -> float:
        """Returns how many bytes of text the scored tokens stand for, or 0 if that is unknown."""
        return 0


class Ids(TokensConfig):
    """Token ids, used as they are stored."""

    reads: ClassVar[tuple[str, ...]] = ("tokens",)

    length: int = setting(
        "The sequence length. A longer document is split into windows, and a shorter one is "
        "padded.",
        default=1024,
        gt=0,
        le=MAX_LENGTH,
    )
    pad_id: int | None = setting("An id in the data that is not scored.", default=None, ge=0)
    start_id: int = setting(
        "The token that the model reads before a sequence or a document.", default=0, ge=0
    )
    end_id: int | None = setting(
        "The token that ends a document, and so a sample.",
        default=None,
        ge=0,
    )
    stop_ids: tuple[pydantic.NonNegativeInt, ...] = setting(
        "Other tokens that end a sample.", default=()
    )
    adds_start: bool = setting(
        "Whether the start token precedes each sequence, document and prompt. With false, their "
        "first token is read and not scored, as in Transformers with a tokenizer that adds none.",
        default=True,
    )
    adds_end: bool = setting(
        "Whether the end token follows each document of text. Stored ids never get one.",
        default=True,
    )
    packing: Packing = setting(PACKING, default="none")

    @property
    def extent(self) -> Extent:
        return Extent.flat(self.length)._replace(start_token=self.start_id)

    @property
    def keeps_documents_apart(self) -> bool:
        return self.packing == "documents"

    @property
    def stop_tokens(self) -> tuple[int, ...]:
        return self.stop_ids if self.end_id is None else (self.end_id, *self.stop_ids)

    @property
    def follows_start(self) -> bool:
        return self.adds_start

    @property
    def special_ids(self) -> dict[str, int]:
        """The stated ids that the model must have, by the names of their settings."""
        ids = {"start_id": self.start_id, "end_id": self.end_id}
        return {name: id for name, id in ids.items() if id is not None}

    def rows_of(self, split: Windows, train: Callable[[], Source]) -> Source:
        is_plain = split.documents.prompt_lengths is None and split.documents.trim is None
        if self.packing == "none" and self.end_id is None and is_plain:
            return split
        return Packed(split, self._excerpts(split), self.packing, self.end_id, self.adds_end)

    def encode(self, record: Record, rng: np.random.Generator, training: bool) -> Row:
        tokens = self._ids(record)
        return tokens, record.get("weights", 1) * (tokens != self.pad_id)

    def read(self, file: Path) -> Record:
        return self._only_document(file, self.length)

    def records_in(self, values: Any) -> Source:
        return Records(values, lambda x: np.iterable(x) and _holds_numbers(x), self._record)

    def prompt(self, text: str) -> np.ndarray:
        words = text.replace(",", " ").split()
        if not all(word.isdecimal() and len(word) < 10 for word in words):
            raise InputError("For this run, --prompt is token ids, such as '5 12 7'.")
        return np.array([int(word) for word in words], np.int32)

    def decode(self, tokens: np.ndarray) -> str:
        return " ".join(map(str, tokens.tolist()))

    def _excerpts(self, split: Windows) -> StoredExcerpts:
        return StoredExcerpts(split)

    def _ids(self, record: Record) -> np.ndarray:
        return np.asarray(record["tokens"])

    def _record(self, value: Any) -> Record:
        ids = np.asarray(value)
        is_sequence = ids.ndim == 1 and ids.dtype.kind in "iu" and 0 < len(ids) <= self.length
        if not is_sequence or ids.min() < 0:
            raise InputError(f"is not one sequence of 1 to {self.length:,} token ids.")
        return {"tokens": ids}

    def _documents(self, file: Path) -> Documents:
        return Arrays([file])

    def _only_document(self, file: Path, limit: int) -> Record:
        try:
            documents = self._documents(file)
        except DataError as error:
            raise UnreadableRecordError(str(error).removeprefix(f"{file}: ").rstrip(".")) from None
        if len(documents) > 1 or not 0 < documents.lengths[0] <= limit:
            raise self._not_one_sequence()
        return documents.read(0)

    def _not_one_sequence(self) -> UnreadableRecordError:
        return UnreadableRecordError(
            f"is not one sequence of 1 to {self.length:,} tokens; score it with eval --data"
        )


class Text(Ids):
    """The bytes of UTF-8 text. Stored ids are taken to be such bytes, with the offset added."""

    reads: ClassVar[tuple[str, ...]] = ("bytes", "tokens")
    is_text: ClassVar[bool] = True
    # The id after the bytes is an ordinary token in any other vocabulary.
    particular: ClassVar[tuple[str, ...]] = ("pad_id", "start_id", "end_id", "stop_ids")

    offset: int = setting(
        "The id of byte 0. tensor2tensor reserves two ids, so its offset is 2.",
        default=0,
        ge=0,
        le=2**16,
    )

    @property
    def vocabulary(self) -> int:
        return max(self.offset + 255, *self.special_ids.values()) + 1

    def example_input(self, vocabulary: int) -> Any:
        return EXAMPLE_TEXT.encode()

    def text_bytes(self, record: Record, tokens: np.ndarray, weights: np.ndarray) -> float:
        return float(weights @ self._is_byte(tokens))

    def prompt(self, text: str) -> np.ndarray:
        return self._ids({"bytes": np.frombuffer(text.encode(errors="surrogateescape"), np.uint8)})

    def decode(self, tokens: np.ndarray) -> str:
        values = tokens[self._is_byte(tokens)] - self.offset
        return bytes(values.tolist()).decode(errors="replace")

    def drawable(self, vocabulary: int) -> range:
        ends = (self.offset, self.offset + 255, *self.stop_tokens)
        return range(min(ends), min(max(ends) + 1, vocabulary))

    def _excerpts(self, split: Windows) -> StoredExcerpts:
        return StoredExcerpts(split, self.offset)

    def _is_byte(self, tokens: np.ndarray) -> np.ndarray:
        return (self.offset <= tokens) & (tokens < self.offset + 256)

    def _ids(self, record: Record) -> np.ndarray:
        if "bytes" in record:
            return record["bytes"].astype(np.int32) + self.offset
        return super()._ids(record)

    def _record(self, value: Any) -> Record:
        if isinstance(value, bytes):
            value = self._ids({"bytes": np.frombuffer(value, np.uint8)})
        return super()._record(value)

    def _documents(self, file: Path) -> Documents:
        return Texts([file])


def _holds_numbers(values: Any) -> bool:
    """Returns whether `values` is one flat sequence, as opposed to a list of sequences."""
    return not np.iterable(next(iter(values), 0))
