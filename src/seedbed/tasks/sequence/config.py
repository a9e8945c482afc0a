"""Fits a language model's settings to the data, and builds its task."""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterable
from typing import ClassVar, Self

import pydantic

from seedbed.config.base import Tree
from seedbed.data import Example, Source, SourceConfig
from seedbed.data.formats import Formats
from seedbed.data.sequences.corpus import Corpus
from seedbed.data.sequences.corpus_formats import CorpusConfig
from seedbed.data.sequences.discovery import SEQUENCES
from seedbed.data.sequences.documents import Documents
from seedbed.data.sequences.fields import Fields
from seedbed.data.sequences.mixture import Mixture
from seedbed.data.sequences.packed import Packed
from seedbed.data.sequences.records import RecordDocuments
from seedbed.data.sequences.windows import Windows
from seedbed.errors import ConfigError, DataError
from seedbed.plurals import counted
from seedbed.task import DrawSamples, Panel, Tile, WarmStart
from seedbed.tasks.sequence.attention.lsh import Lsh
from seedbed.tasks.sequence.pixels import Pixels
from seedbed.tasks.sequence.preview import decoded_text, decoded_tile
from seedbed.tasks.sequence.report import sequence_panels
from seedbed.tasks.sequence.settings import MAX_VOCABULARY, SequenceSettings
from seedbed.tasks.sequence.subwords import Subwords
from seedbed.tasks.sequence.task import SequenceTask
from seedbed.tasks.sequence.tokens import Ids, Text, TokensConfig
from seedbed.tasks.sequence.warm_start import SequenceWarmStart

logger = logging.getLogger(__name__)

_ROWS_WORTH_PACKING = 500
_TOKENS_BY_DATA_KIND: dict[str, type[TokensConfig]] = {
    "text": Text,
    "tokens": Ids,
}


class SequenceConfig(SequenceSettings):
    """Predicts each token of a sequence from the tokens before it."""

    decoding_field: ClassVar[str | None] = "tokens"
    formats: ClassVar[Formats] = SEQUENCES
    published_batch_size: ClassVar[int] = 1
    warm_start: ClassVar[WarmStart] = SequenceWarmStart()

    def build(self) -> SequenceTask:
        vocabulary = self.vocabulary or self.tokens.vocabulary_without_data()
        if vocabulary is None:
            raise ConfigError("The vocabulary is not known. Give --data PATH, or task.vocabulary.")
        return SequenceTask(self, vocabulary)

    @classmethod
    def adapt(cls, tree: Tree, train: SourceConfig) -> None:
        """Switches to the kind of token that the data holds. Text and ids keep the old length."""
        with contextlib.suppress(pydantic.ValidationError):  # Validation will report it.
            kind = _kind_of_token(train, Fields.model_validate(tree.get("fields", {})))
            old = TokensConfig.model_validate(tree.get("tokens", "pixels"))
            # Stored ids may be bytes, but not with an end token that only Seedbed adds to those.
            has_own_end = isinstance(old, Text) and old.vocabulary > old.offset + 256
            if kind.reads[0] in old.reads and not (kind is Ids and has_own_end):
                return
            tokens: Tree = {"type": kind.type_name()}
            if kind is not Pixels:
                tokens["length"] = old.extent.length
            if kind is not Pixels and isinstance(old, Ids):
                tokens["packing"] = old.packing
            if isinstance(old, Ids) and tree.get("vocabulary"):
                logger.warning(
                    "task.vocabulary=%s is dropped, as the data needs task.tokens=%s.",
                    tree["vocabulary"],
                    tokens["type"],
                )
            tree |= {"tokens": tokens, "vocabulary": None}

    def records_of(self, source: Source) -> Source:
        if isinstance(source, Mixture):
            return source.mapped(self.records_of)
        if isinstance(source, Corpus):
            source = source.documents(self.fields)
        elif isinstance(source, RecordDocuments) and self.fields != Fields():
            source = source.with_fields(self.fields)
        elif isinstance(source, Documents) and self.fields != Fields():
            logger.warning("task.fields has no effect on %s, which has no fields.", source.place(0))
        if isinstance(source, Documents):
            return Windows(source, self.tokens.extent.length)
        return source

    def examples_of(self, split: Source, train: Callable[[], Source]) -> Source:
        if isinstance(split, Mixture):
            return split.mapped(lambda part: self.examples_of(part, train))
        if not isinstance(split, Windows) or not len(split):
            return split
        if ("bytes" if split.documents.holds_text else "tokens") not in self.tokens.reads:
            return split  # `refuse_other_records` explains.
        rows = self.tokens.rows_of(split, train)
        _warn_of_a_poor_length(split, rows)
        return rows

    def for_data(self, train: Source) -> Self:
        self.refuse_other_records(train)
        tokens = self.tokens.for_data(train)
        found = None if tokens.vocabulary else train.vocabulary
        if not self.vocabulary and (found or 0) > MAX_VOCABULARY:
            raise DataError(
                f"{train.place(0)}: its split has ids up to {(found or 0) - 1:,}, and the limit is "
                f"{MAX_VOCABULARY - 1:,}. Number the tokens from 0."
            )
        if (self.vocabulary or MAX_VOCABULARY) < (tokens.vocabulary or 0):
            raise ConfigError(f"The classes need task.vocabulary={tokens.vocabulary} or more.")
        if isinstance(tokens, Text) and (self.vocabulary or 0) >= 1.2 * tokens.vocabulary:
            logger.warning(
                "The text is read as bytes, which use %d of the model's %d tokens. To train a "
                "tokenizer, add task.tokens.type=subwords task.tokens.size=%d, or name yours in "
                "task.tokens.tokenizer.",
                *(tokens.vocabulary, self.vocabulary, self.vocabulary),
            )
        if found and isinstance(tokens, Ids):
            found = max(found, 1 + max(tokens.special_ids.values()))
        return self.replace(tokens=tokens, vocabulary=self.vocabulary or found)

    def without_data(self, replacement: Source) -> Self:
        if isinstance(self.tokens, Pixels):
            return self.replace(tokens=self.tokens.replace(classes=None))
        return self

    def for_fake_data(self) -> Self:
        vocabulary = self.vocabulary or self.tokens.vocabulary_without_data()
        return self.replace(vocabulary=vocabulary or 256)

    def assets(self) -> dict[str, str]:
        """Returns the tokenizer, if there is one."""
        return self.tokens.assets() if isinstance(self.tokens, Subwords) else {}

    def with_assets_of(self, stored: object) -> Self:
        """Keeps the tokenizer that a run has stored, whatever has become of its origin."""
        own, theirs = self.tokens, getattr(stored, "tokens", None)
        if isinstance(own, Subwords) and isinstance(theirs, Subwords) and own.sha256 is None:
            origin = Subwords.outdated_by["sha256"]
            if all(getattr(own, name) == getattr(theirs, name) for name in origin):
                return self.replace(tokens=own.replace(sha256=theirs.sha256))
        return self

    def continuing(self, stored: Self, overridden: Collection[tuple[str, ...]]) -> Self:
        """Lets a run that trains its LSH by the causal rule go on so, unless told otherwise."""
        if any(key[-1] == "causal" for key in overridden):
            return self
        kinds = list(self.model.attention)
        for number, (own, theirs) in enumerate(zip(kinds, stored.model.attention, strict=False)):
            if not (isinstance(own, Lsh) and isinstance(theirs, Lsh)):
                continue
            if own.causal == "evaluation" and theirs.causal is True and own.chunks_before:
                kinds[number] = own.replace(causal=True)
                logger.info(
                    "The run goes on training its LSH by the causal rule. For the default rule, "
                    "add task.model.attention.%d.causal=evaluation --accept-changes.",
                    number,
                )
        return self.replace(model=self.model.replace(attention=tuple(kinds)))

    def without_asset_paths(self) -> Self:
        """Forgets which file the stored tokenizer came from."""
        return self.replace(tokens=self.tokens.without_path())

    def without_adapters(self) -> Self:
        return self.replace(lora=None)

    def sample_panels(self, draw: DrawSamples, weights: str) -> Iterable[Panel]:
        """Shows a few samples from the model."""
        return sequence_panels(draw, weights, self.tokens)

    def preview_text(self, example: Example) -> str:
        """Decodes the start of a training example."""
        return decoded_text(example, self.tokens)

    def preview_tile(self, example: Example, caption: str) -> Tile:
        """Shows a training example whose tokens are pixels."""
        return decoded_tile(example, caption, self.tokens)


def _kind_of_token(train: SourceConfig, fields: Fields) -> type[TokensConfig]:
    if isinstance(train, CorpusConfig):
        with contextlib.suppress(DataError):  # An override may yet name the field.
            if train.open().holds_ids(fields):
                return Ids
    return _TOKENS_BY_DATA_KIND.get(train.data_kind, Pixels)


def _warn_of_a_poor_length(split: Windows, rows: Source) -> None:
    tokens = int(split.runs.lengths.sum())
    if isinstance(rows, Packed):
        tokens = rows.token_count
        if rows.cut_prompts:
            logger.warning(
                "In %s longer than %s tokens, a part of the text is cut off from its prompt. Raise "
                "task.tokens.length.",
                counted(rows.cut_prompts, "document"),
                f"{split.length:,}",
            )
    if len(rows) >= _ROWS_WORTH_PACKING and 2 * tokens < len(rows) * split.length:
        logger.warning(
            "%s of the positions in %s sequences are padding. Lower task.tokens.length, or set "
            "task.tokens.packing.",
            f"{1 - tokens / (len(rows) * split.length):.0%}",
            f"{len(rows):,}",
        )
