"""Reads the inputs that Trax generates: its copy task and its addition task."""

import itertools
from typing import Annotated, Any

import pydantic

from seedbed.importers.trax.batches import put_batch_sizes
from seedbed.importers.trax.bindings import Call

_Lengths = Annotated[list[pydantic.PositiveInt], pydantic.Field(min_length=1)]
_PADDING = (
    "Upstream pads each batch to a multiple of this. Seedbed pads to the longest problem, and "
    "draws each problem's length on its own."
)


def read_copy_inputs(call: Call) -> None:
    """Translates `sequence_copy_inputs`."""
    reverse = call.map("reverse", "data.train.reverse", bool, False)
    if call.stated("train_lengths"):
        train, evaluated = (_listed_words(call, x) for x in ("train_lengths", "eval_lengths"))
    else:
        train, evaluated = _lengths(call)
        for lengths in (train, evaluated):
            lengths["max_length"] -= 1  # Upstream's words stop one short of it.
    longest = 2 * max(train["max_length"], evaluated["max_length"]) + 2
    _put(call, {"type": "copy_problems", "reverse": reverse}, train, evaluated, longest)


def read_addition_inputs(call: Call) -> None:
    """Translates `addition_inputs`."""
    call.require("encdec", False, feature="encoder-decoder models")
    train, evaluated = _lengths(call)
    longest = 2 * max(train["max_length"], evaluated["max_length"]) + 1
    _put(call, {"type": "addition_problems"}, train, evaluated, longest)


def _lengths(call: Call) -> tuple[dict[str, int], dict[str, int]]:
    train = {"max_length": call.map("train_length", "data.train.max_length", pydantic.PositiveInt)}
    evaluated = {
        name: call.map(f"eval_{name}", f"data.validation.{name}", pydantic.PositiveInt)
        for name in ("min_length", "max_length")
    }
    return train, evaluated


def _listed_words(call: Call, name: str) -> dict[str, int]:
    """Returns the range of the words' lengths, from Trax 1.2's list of the sequences'."""
    words = sorted(length // 2 - 1 for length in call.map(name, "data", _Lengths))
    if any(longer - shorter != 1 for shorter, longer in itertools.pairwise(words)):
        call.changed(name, "Seedbed draws every even length from the shortest to the longest.")
    return {"min_length": words[0], "max_length": words[-1]}


def _put(
    call: Call,
    source: dict[str, Any],
    train: dict[str, int],
    evaluated: dict[str, int],
    longest: int,
) -> None:
    source["vocabulary"] = call.map("vocab_size", "data.train.vocabulary", int)
    call.put("data.train", source | train, "train_length")
    validation = source | evaluated | {"seed": 1, "examples": 10_000}
    call.put("data.validation", validation, "eval_max_length")
    call.put("task.tokens", {"type": "ids", "length": longest}, "train_length")
    call.changed("pad_to_multiple", _PADDING)
    size = call.map("batch_size", "train.batch_size, eval.batch_size", int)
    put_batch_sizes(call, "batch_size", size, size)
