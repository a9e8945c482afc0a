"""The settings of the sequence task, and the checks that they agree with each other."""

import contextlib
from typing import ClassVar, Self

import pydantic

from seedbed.config import setting
from seedbed.data import Record, Source
from seedbed.data.sequences.fields import Fields
from seedbed.errors import DataError, UnreadableRecordError
from seedbed.task import TaskConfig
from seedbed.tasks.sequence.lora import Lora
from seedbed.tasks.sequence.models import ModelConfig, Reformer
from seedbed.tasks.sequence.pixels import Pixels
from seedbed.tasks.sequence.tokens import Ids, TokensConfig

MAX_VOCABULARY = 2**22


class SequenceSettings(TaskConfig):
    """The fields of `SequenceConfig`, which are all that the task reads."""

    training_only: ClassVar[tuple[str, ...]] = (
        "tokens.augment",
        "tokens.pixel_weight",
        "z_loss",
        "model.dropout",
        "model.reversible",
        "lora",
    )

    tokens: TokensConfig = setting(
        "The kind of token that a sequence is made of.", default=Pixels()
    )
    fields: Fields = setting(
        "The fields of a JSON Lines, Parquet, TFDS or TFRecord corpus that are read.",
        default=Fields(),
    )
    vocabulary: int | None = setting(
        "The number of token ids. If unset, it is what `tokens` or the data needs.",
        default=None,
        gt=0,
        le=MAX_VOCABULARY,
    )
    model: ModelConfig = setting("The language model.", default=Reformer())
    lora: Lora | None = setting(
        "Low-rank adapters, which are then all that is trained. If unset, the whole model is.",
        default=None,
    )
    z_loss: float = setting(
        "The weight of a loss on the squared logarithm of the softmax's denominator, which keeps "
        "the logits small. PaLM uses 1e-4.",
        default=0.0,
        ge=0,
    )
    loss_chunk: int | None = setting(
        "The number of positions whose logits are computed at once, to save memory. If unset, all "
        "are.",
        default=None,
        gt=0,
    )

    def refuse_other_records(self, source: Source) -> None:
        """Raises DataError if the source's records do not suit this kind of token."""
        record = _first_record(source)
        if record and not record.keys() & self.tokens.reads:
            raise DataError(
                f"{source.place(0)}: needs task.tokens={_tokens_for(record)}, and this model reads "
                f"{self.tokens.type_name()}. Train with that, or give other data."
            )

    @pydantic.model_validator(mode="after")
    def _parts_fit(self) -> Self:
        needed = self.tokens.vocabulary or 0
        if (self.vocabulary or MAX_VOCABULARY) < needed:
            raise ValueError(f"vocabulary is {self.vocabulary}, and the tokens need {needed}.")
        self.model.positions.check(self.model.token_width, self.tokens.extent)
        if self.tokens.keeps_documents_apart and not self.model.can_pack:
            raise ValueError(
                f"tokens.packing is documents, and this {self.model.type_name()} model cannot keep "
                "them apart. Set it to joined or none, or use a decoder with full attention."
            )
        if isinstance(self.tokens, Ids):
            for name, id in self.tokens.special_ids.items():
                if id >= (self.vocabulary or MAX_VOCABULARY):
                    raise ValueError(f"tokens.{name} is {id:,}, which is past the vocabulary.")
        return self


def _first_record(source: Source) -> Record:
    """Returns the first readable record among the first few, or an empty one."""
    for index in range(min(len(source), 20)):
        with contextlib.suppress(UnreadableRecordError):
            return source.read(index)
    return {}


def _tokens_for(record: Record) -> str:
    """Returns the name of the kind of token that reads this record."""
    if "image" in record:
        return "pixels"
    return "text" if "bytes" in record else "ids"
