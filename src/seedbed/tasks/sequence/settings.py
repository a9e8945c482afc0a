"""The settings of the sequence task, and the checks that they agree with each other."""

import contextlib
from typing import ClassVar, Self

import pydantic

from seedbed.config import setting
from seedbed.data import Record, Source
from seedbed.errors import DataError, UnreadableRecordError
from seedbed.task import TaskConfig
from seedbed.tasks.sequence.models import ModelConfig, Reformer
from seedbed.tasks.sequence.tokens import Pixels, TokensConfig

MAX_VOCABULARY = 2**22


class SequenceSettings(TaskConfig):
    """The fields of `SequenceConfig`, which are all that the task reads."""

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
