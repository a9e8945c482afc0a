"""The sequence task's settings, and what it takes from the data."""

import contextlib
from typing import TYPE_CHECKING, ClassVar, Self

import pydantic

from seedbed.config import setting
from seedbed.config.base import Tree
from seedbed.data import Record, Source, SourceConfig
from seedbed.data.discovery import Formats
from seedbed.data.sequences import discovery
from seedbed.data.sequences.documents import Documents
from seedbed.data.sequences.windows import Windows
from seedbed.errors import ConfigError, DataError, UnreadableRecordError
from seedbed.task import TaskConfig, WarmStart
from seedbed.tasks.sequence.models import ModelConfig, Reformer
from seedbed.tasks.sequence.tokens import Ids, Pixels, Text, TokensConfig
from seedbed.tasks.sequence.warm_start import SequenceWarmStart

if TYPE_CHECKING:
    from seedbed.tasks.sequence.task import SequenceTask

MAX_VOCABULARY = 2**22
_TOKENS_BY_SOURCE: dict[str, type[TokensConfig]] = {
    "text": Text,
    "token_arrays": Ids,
    "token_records": Ids,
}


class SequenceConfig(TaskConfig):
    formats: ClassVar[Formats] = Formats(discovery.recognise, discovery.LAYOUTS)
    warm_start: ClassVar[WarmStart] = SequenceWarmStart()
    training_only: ClassVar[tuple[str, ...]] = (
        *("tokens.augment", "tokens.pixel_weight", "model.dropout", "model.reversible"),
    )

    tokens: TokensConfig = setting("What a sequence is made of.", default=Pixels())
    vocabulary: int | None = setting(
        "The number of token ids. Unset: what `tokens` or the data needs.",
        default=None,
        gt=0,
        le=MAX_VOCABULARY,
    )
    model: ModelConfig = setting("The language model.", default=Reformer())
    loss_chunk: int | None = setting(
        "Positions whose logits exist at once, to save memory. Unset: all.", default=None, gt=0
    )

    def build(self) -> "SequenceTask":
        from seedbed.tasks.sequence.task import SequenceTask

        if (vocabulary := self.vocabulary or self.tokens.vocabulary) is None:
            raise ConfigError("The vocabulary is not known. Give --data PATH, or task.vocabulary.")
        return SequenceTask(self, vocabulary)

    @classmethod
    def adapt(cls, tree: Tree, train: SourceConfig) -> None:
        """Data of another kind gets tokens of that kind, and text or ids keep the length."""
        kind = _TOKENS_BY_SOURCE.get(train.type_name(), Pixels)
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

    def refuse_other_records(self, source: Source) -> None:
        if (record := _first_record(source)) and not record.keys() & self.tokens.reads:
            fitting = "pixels" if "image" in record else "text" if "bytes" in record else "ids"
            raise DataError(
                f"{source.place(0)}: needs task.tokens={fitting}, and this model reads "
                f"{self.tokens.type_name()}. Train with that, or give other data."
            )

    @pydantic.model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if (self.vocabulary or MAX_VOCABULARY) < (needed := self.tokens.vocabulary or 0):
            raise ValueError(f"vocabulary is {self.vocabulary}, and the tokens need {needed}.")
        self.model.positions.check(self.model.token_width, self.tokens.extent)
        return self


def _first_record(source: Source) -> Record:
    for index in range(min(len(source), 20)):
        with contextlib.suppress(UnreadableRecordError):
            return source.read(index)
    return {}
