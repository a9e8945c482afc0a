"""Decides which fields of a corpus's rows hold the text, and takes each row's document."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from seedbed.config import Config, setting
from seedbed.data.sequences.corpus_files import Row
from seedbed.data.sequences.documents import Trim
from seedbed.errors import DataError, UnreadableRecordError, did_you_mean, some_of

ID_FIELDS = ("targets", "tokens", "input_ids")
_TEXT_FIELDS = ("text", "content")
_MIN_WORDS_OF_PROSE = 8


class Document(NamedTuple):
    """One row's text in UTF-8 or its ids, and how many of those at the start are the prompt."""

    values: np.ndarray
    prompt_length: int


class Fields(Config):
    """The fields that make a document, in every split of a corpus that has rows."""

    text: str | None = setting(
        "The field that the model learns to write: text, or a list of token ids. If unset, it is "
        "the one called text, content or input_ids, or else the only one with text.",
        default=None,
    )
    prompt: str | None = setting(
        "A field that goes before the text. The model reads it, but the loss and the scores leave "
        "it out.",
        default=None,
    )
    separator: str = setting("The text that follows each prompt, as a part of it.", default="\n")
    separator_id: int | None = setting(
        "A token that follows each prompt, whether that is text or ids. It is not scored.",
        default=None,
        ge=0,
        lt=2**31,
    )
    max_prompt: int | None = setting(
        "Keep only this many tokens from the start of each prompt, with its `separator`.",
        default=None,
        gt=0,
    )
    max_text: int | None = setting(
        "Keep only this many tokens from the start of each text.", default=None, gt=0
    )

    @property
    def trim(self) -> Trim | None:
        """The settings that apply after tokenising, if any is set."""
        trim = Trim(self.max_prompt, self.max_text, self.separator_id)
        return None if trim == (None, None, None) else trim

    def inert_settings(self) -> dict[str, str]:
        keys = () if self.prompt else ("separator", "separator_id", "max_prompt")
        return dict.fromkeys(keys, "there is no prompt")

    def chosen(self, sample: Sequence[Row], place: str) -> Self:
        """Fills in `text` from a corpus's first rows. Raises DataError if that takes a guess."""
        if self.text is not None:
            return self
        candidates = [name for name in candidate_fields(sample) if name != self.prompt]
        if usual := usual_field(candidates):
            return self.replace(text=usual)
        if len(candidates) == 1:
            return self.replace(text=candidates[0])
        if not candidates:
            names = some_of(list(dict.fromkeys(name for row in sample for name in row)), 20)
            raise DataError(
                f"{place}: has no field with text or token ids; its fields are {names or 'none'}. "
                'Write each document as {"text": "..."}.'
            )
        text = max(candidates, key=lambda name: sum(len(str(x.get(name, ""))) for x in sample))
        prompt = next(name for name in candidates if name != text)
        raise DataError(
            f"{place}: several fields could be the text: {some_of(candidates, 20)}. Choose one, "
            f"as in task.fields.text={text}. To put another before it, which the loss leaves out, "
            f"add task.fields.prompt={self.prompt or prompt}."
        )

    def holds_ids(self, sample: Sequence[Row]) -> bool:
        """Returns whether the chosen field has token ids in these rows, as opposed to text."""
        values = (row.get(str(self.text)) for row in sample)
        return _is_ids(next((value for value in values if value), None))

    def document(self, row: Row, holds_ids: bool) -> Document:
        """Returns a row's document. Raises UnreadableRecordError if it lacks one."""
        encode = _ids if holds_ids else _utf8
        text = encode(row, str(self.text), "text")
        if self.prompt is None:
            return Document(text, 0)
        parts = [encode(row, self.prompt, "prompt")]
        if not holds_ids:
            parts.append(_encoded(self.separator))
        return Document(np.concatenate([*parts, text]), sum(map(len, parts)))


def candidate_fields(sample: Sequence[Row]) -> list[str]:
    """Returns the fields that could be a document: those with text, and the usual ones of ids."""
    names = (
        name
        for row in sample
        for name, value in row.items()
        if isinstance(value, str) or (name.lower() in ID_FIELDS and _is_ids(value))
    )
    return list(dict.fromkeys(names))


def usual_field(candidates: Sequence[str]) -> str | None:
    """Returns the candidate with the most usual name, if any has such a name."""
    by_name = {name.lower(): name for name in candidates}
    return next((by_name[name] for name in (*_TEXT_FIELDS, *ID_FIELDS) if name in by_name), None)


def is_corpus(sample: Sequence[Row]) -> bool:
    """Tells documents from the rows of a table, when no task says which they are.

    A corpus has a field of prose or one with a usual name, and no field that could be a 0/1 label.
    """
    candidates = candidate_fields(sample)
    for name in {name for row in sample for name in row}:
        values = [row.get(name) for row in sample]
        if all(isinstance(x, int | float) for x in values) and set(values) == {0, 1}:
            return False

    def is_prose(name: str) -> bool:
        words = (len(str(row.get(name, "")).split()) for row in sample)
        return statistics.mean(words) >= _MIN_WORDS_OF_PROSE

    return bool(usual_field(candidates)) or any(map(is_prose, candidates))


def _is_ids(value: Any) -> bool:
    return isinstance(value, list) and set(map(type, value)) <= {int}


def _value(row: Row, name: str, setting_name: str) -> Any:
    if name not in row:
        hint = did_you_mean(name, row).rstrip(".")
        raise UnreadableRecordError(f"has no field {name} (task.fields.{setting_name}). {hint}")
    if row[name] is None:
        raise UnreadableRecordError(f"has null in the field {name}")
    return row[name]


def _utf8(row: Row, name: str, setting_name: str) -> np.ndarray:
    value = _value(row, name, setting_name)
    if not isinstance(value, str):
        raise UnreadableRecordError(f"has no UTF-8 text in the field {name}")
    return _encoded(value)


def _encoded(text: str) -> np.ndarray:
    # Scraped JSON has halves of surrogate pairs, which no encoding can hold.
    return np.frombuffer(text.encode(errors="replace"), np.uint8)


def _ids(row: Row, name: str, setting_name: str) -> np.ndarray:
    value = _value(row, name, setting_name)
    if not _is_ids(value):
        raise UnreadableRecordError(f"has no list of whole numbers in the field {name}")
    for extreme in (min(value, default=0), max(value, default=0)):
        if not 0 <= extreme < 2**31:
            raise UnreadableRecordError(f"has {extreme} in the field {name}, which is no token id")
    return np.array(value, "<u4")
