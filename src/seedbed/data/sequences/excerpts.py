"""The tokens of the stretches of documents that one split has.

A split is cut from the text before it is tokenised. What is held out therefore does not depend on
the tokenizer, and no token has text from both sides.
"""

import abc
import array
import functools
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple, Protocol

import numpy as np

from seedbed.data.records.cached import Columns
from seedbed.data.sequences.documents import Documents
from seedbed.data.sequences.flat_files import flat_file
from seedbed.data.sequences.windows import Windows
from seedbed.data.source import Record
from seedbed.errors import DataError

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 2**16
_CHARACTERS_AT_ONCE = 2**21
_TOKENS_BETWEEN_REPORTS = 2**26
_UP_TO_THE_LAST_WORD = re.compile(rb".*\S(?= \S)", re.DOTALL)
_ANY_WORD = "a"


class Encoder(Protocol):
    """The part of a tokenizer that tokenising a corpus needs."""

    @property
    def identity(self) -> str:
        """Changes with anything that changes the ids."""

    @property
    def widths(self) -> np.ndarray:
        """For each id, about how many bytes of text it stands for."""

    def encode_all(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Returns the ids of each text, and adds no special tokens."""


class Excerpts(abc.ABC):
    """The tokens of each of a split's `runs`, which are unbroken stretches of its documents."""

    lengths: np.ndarray
    prompt_lengths: np.ndarray
    vocabulary: int | None
    encoding: str
    """Changes with anything that changes the tokens, other than the documents."""

    @abc.abstractmethod
    def read(self, index: int, start: int, stop: int) -> Record:
        """Returns `tokens`, with how much each covers of the document and of the original text.

        The first is `sizes`, in the document's bytes or ids. The second is `text_bytes`.
        """


class StoredExcerpts(Excerpts):
    """Ids as they are stored, or bytes with an offset added."""

    def __init__(self, split: Windows, offset: int = 0, widths: np.ndarray | None = None) -> None:
        """`widths` has the bytes of text that each id of the ids' tokenizer stands for."""
        self._documents, self._runs = split.documents, split.runs
        self._offset, self._widths = offset, widths
        self.lengths = split.runs.lengths
        self.prompt_lengths = _prompt_ends(split) - split.runs.starts
        self.vocabulary = split.vocabulary
        if widths is not None:
            self.vocabulary = max(split.vocabulary or 0, len(widths))
        self.encoding = f"stored {offset}"

    def read(self, index: int, start: int, stop: int) -> Record:
        document, first, _ = self._runs.at(index)
        record = dict(self._documents.span(document, first + start, first + stop))
        sizes = np.ones(stop - start)
        if "bytes" in record:
            record["tokens"] = record.pop("bytes").astype(np.int32) + self._offset
            text_bytes = sizes
        elif self._widths is None:
            text_bytes = np.zeros(stop - start)
        else:
            text_bytes = self._widths.take(record["tokens"], mode="clip")
        return record | {"sizes": sizes, "text_bytes": text_bytes}


class TokenisedExcerpts(Excerpts):
    """Text that is tokenised once, a few megabytes at a time, into a flat file in the cache."""

    def __init__(self, split: Windows, encoder: Encoder) -> None:
        self._widths = encoder.widths
        self.vocabulary = len(self._widths)
        self.encoding = encoder.identity
        dtype = np.dtype("<u2" if self.vocabulary <= 2**16 else "<u4")
        content, index = flat_file(
            ("tokens", split.text_fingerprint(), self.encoding),
            functools.partial(_write, split, encoder, dtype),
        )
        self._tokens = content.view(dtype)
        self._scales = index["scales"]
        self.prompt_lengths = index["lengths"][:, 0]
        self.lengths = index["lengths"].sum(1)
        self._starts = np.cumsum(self.lengths) - self.lengths

    def read(self, index: int, start: int, stop: int) -> Record:
        offset = int(self._starts[index])
        tokens = self._tokens[offset + start : offset + stop].astype(np.int32)
        is_prompt = np.arange(start, stop) < self.prompt_lengths[index]
        sizes = self._widths[tokens] * np.where(is_prompt, *self._scales[index])
        return {"tokens": tokens, "sizes": sizes, "text_bytes": sizes}


class Chunk(NamedTuple):
    """Some text of a split, small enough to tokenise at once."""

    part: int
    """Twice the number of its run, plus 1 unless it is in the prompt."""
    text: str
    size: int
    """Its length in bytes."""
    follows_a_word: bool


def chunks_of(split: Windows) -> Iterator[Chunk]:
    """Yields all the text of a split. A long text is cut between words, where it has any."""
    documents = split.documents
    prompt_ends = _prompt_ends(split)
    for run, (document, start, stop) in enumerate(split.runs.each()):
        bounds = [_character_at(documents, document, x) for x in (start, prompt_ends[run], stop)]
        for part, (first, last) in enumerate(itertools.pairwise(bounds), 2 * run):
            position = first
            while position < last:
                end = _character_at(documents, document, min(position + _CHUNK_BYTES, last))
                raw = documents.span(document, position, end)["bytes"].tobytes()
                if end < last and (words := _UP_TO_THE_LAST_WORD.match(raw)):
                    raw = words[0]
                text = _decoded(raw, documents, document, position)
                yield Chunk(part, text, len(raw), position > first and text.startswith(" "))
                position += len(raw)


def _prompt_ends(split: Windows) -> np.ndarray:
    runs, prompt_lengths = split.runs, split.documents.prompt_lengths
    if prompt_lengths is None:
        return runs.starts
    return prompt_lengths[runs.documents].clip(runs.starts, runs.stops)


def _character_at(documents: Documents, document: int, position: int) -> int:
    """Returns the first position from this one on at which a character of UTF-8 starts."""
    position = int(position)
    stop = min(position + 3, int(documents.lengths[document]))
    if position == 0 or position == stop:
        return position
    following = documents.span(document, position, stop)["bytes"].tolist()
    return position + len(list(itertools.takewhile(lambda byte: byte >> 6 == 2, following)))


def _decoded(raw: bytes, documents: Documents, document: int, position: int) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError as error:
        raise DataError(
            f"{documents.place(document)}: byte {position + error.start:,} is not UTF-8, which a "
            "tokenizer needs. Save the file as UTF-8, or set task.tokens=text to read its bytes."
        ) from None


def _write(split: Windows, encoder: Encoder, dtype: np.dtype, out: IO[bytes]) -> Columns:
    """Writes the tokens end to end, and returns how many each prompt and each text has."""
    zeros = array.array("q", [0]) * (2 * len(split.runs.starts))  # A prompt and a text per run.
    lengths, sizes, widths = zeros[:], zeros[:], zeros[:]
    # A tokenizer may treat the start of a text specially, as SentencePiece adds a space there.
    # So a chunk from the middle is given a word before it, whose tokens are then dropped.
    skipped = len(encoder.encode_all([_ANY_WORD])[0])
    total = reported = 0
    for chunks in _batched(chunks_of(split)):
        texts = [_ANY_WORD + x.text if x.follows_a_word else x.text for x in chunks]
        for chunk, tokens in zip(chunks, encoder.encode_all(texts), strict=True):
            if chunk.follows_a_word:
                tokens = tokens[skipped:]
            out.write(tokens.astype(dtype).data)
            lengths[chunk.part] += len(tokens)
            sizes[chunk.part] += chunk.size
            widths[chunk.part] += int(encoder.widths[tokens].sum())
            total += len(tokens)
        if total - reported > _TOKENS_BETWEEN_REPORTS:
            logger.info("Tokenising, once: %s tokens so far", f"{total:,}")
            reported = total
    # With these factors, the sizes of a text's tokens add up to exactly its bytes.
    scales = np.array(sizes, np.float64) / np.maximum(widths, 1)
    return {"lengths": np.array(lengths, np.int64).reshape(-1, 2), "scales": scales.reshape(-1, 2)}


def _batched(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    batch: list[Chunk] = []
    characters = 0
    for chunk in chunks:
        batch.append(chunk)
        characters += len(chunk.text)
        if characters >= _CHARACTERS_AT_ONCE:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
