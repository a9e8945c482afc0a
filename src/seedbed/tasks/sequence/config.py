"""Fits a language model's settings to the data, and builds its task."""

import contextlib
from collections.abc import Iterable
from typing import ClassVar, Self

import pydantic

from seedbed.config.base import Tree
from seedbed.data import Example, Source, SourceConfig
from seedbed.data.formats import Formats
from seedbed.data.sequences.discovery import SEQUENCES
from seedbed.data.sequences.documents import Documents
from seedbed.data.sequences.windows import Windows
from seedbed.errors import ConfigError, DataError
from seedbed.task import DrawSamples, Panel, Tile, WarmStart
from seedbed.tasks.sequence.preview import decoded_text, decoded_tile
from seedbed.tasks.sequence.report import sequence_panels
from seedbed.tasks.sequence.settings import MAX_VOCABULARY, SequenceSettings
from seedbed.tasks.sequence.task import SequenceTask
from seedbed.tasks.sequence.tokens import Ids, Pixels, Text, TokensConfig
from seedbed.tasks.sequence.warm_start import SequenceWarmStart

_TOKENS_BY_DATA_KIND: dict[str, type[TokensConfig]] = {
    "text": Text,
    "tokens": Ids,
}


class SequenceConfig(SequenceSettings):
    """Predicts each token of a sequence from the tokens before it."""

    decoding_field: ClassVar[str | None] = "tokens"
    formats: ClassVar[Formats] = SEQUENCES
    warm_start: ClassVar[WarmStart] = SequenceWarmStart()

    def build(self) -> SequenceTask:
        vocabulary = self.vocabulary or self.tokens.vocabulary
        if vocabulary is None:
            raise ConfigError("The vocabulary is not known. Give --data PATH, or task.vocabulary.")
        return SequenceTask(self, vocabulary)

    @classmethod
    def adapt(cls, tree: Tree, train: SourceConfig) -> None:
        """Switches to the kind of token that the data holds. Text and ids keep the old length."""
        kind = _TOKENS_BY_DATA_KIND.get(train.data_kind, Pixels)
        with contextlib.suppress(pydantic.ValidationError):  # Validation will report it.
            old = TokensConfig.model_validate(tree.get("tokens", "pixels"))
            if kind.reads[0] not in old.reads:
                length = {} if kind is Pixels else {"length": old.extent.length}
                tree |= {"tokens": {"type": kind.type_name(), **length}, "vocabulary": None}

    def records_of(self, source: Source) -> Source:
        if isinstance(source, Documents):
            return Windows(source, self.tokens.extent.length)
        return source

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
        return self.replace(tokens=tokens, vocabulary=self.vocabulary or found)

    def without_data(self, replacement: Source) -> Self:
        if isinstance(self.tokens, Pixels):
            return self.replace(tokens=self.tokens.replace(classes=None))
        return self

    def for_fake_data(self) -> Self:
        return self.replace(vocabulary=self.vocabulary or self.tokens.vocabulary or 256)

    def sample_panels(self, draw: DrawSamples, weights: str) -> Iterable[Panel]:
        """Shows a few samples from the model."""
        return sequence_panels(draw, weights, self.tokens)

    def preview_text(self, example: Example) -> str:
        """Decodes the start of a training example."""
        return decoded_text(example, self.tokens)

    def preview_tile(self, example: Example, caption: str) -> Tile:
        """Shows a training example whose tokens are pixels."""
        return decoded_tile(example, caption, self.tokens)
