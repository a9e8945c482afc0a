"""Decides whether 1.244 and 1,244 are a fraction or a thousand, from the numbers around them."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from seedbed.data.tables.spelling import GROUPED, NUMBER, UNCLEAR, mostly_numbers

Mark = Literal[".", ","]

STATED_MARKS: dict[str, Mark] = {"decimal_point": ".", "decimal_comma": ","}
"""The formats with which a user states a column's decimal mark."""


class Marks(NamedTuple):
    """The meaning of each mark in a cell that could be read both ways. Any other is refused."""

    decimal: str
    thousands: str = ""
    is_stated: bool = False


def marks_shown_by(cells: Iterable[str]) -> set[Mark]:
    """Returns the decimal marks of the cells that can be read in one way only, such as 3,5."""
    shown: set[Mark] = set()
    for cell in {cell[:64] for cell in cells if "." in cell or "," in cell}:
        if re.fullmatch(UNCLEAR.format(mark="[.,]"), cell):
            continue
        if re.fullmatch(NUMBER, cell) or re.fullmatch(GROUPED["."], cell):
            shown.add(".")
        elif re.fullmatch(NUMBER, cell.replace(",", ".")) or re.fullmatch(GROUPED[","], cell):
            shown.add(",")
    return shown


def marks_of_columns(samples: Sequence[list[str]]) -> list[set[Mark]]:
    """Returns the decimal marks that each column shows. Only columns of numbers show any."""
    shown = [marks_shown_by(cells) for cells in samples]
    return [
        x if x and mostly_numbers(cells) else set() for x, cells in zip(shown, samples, strict=True)
    ]


def marks_for(
    in_column: set[Mark], in_file: set[Mark], separator: str | None, in_training: Mark | None
) -> Marks:
    """Returns a column's marks, by the nearest evidence. Where that conflicts, none is trusted."""
    if shown := in_column or in_file:
        return marks_with(min(shown)) if len(shown) == 1 else Marks("")
    if in_training == "." or (in_training and separator != ","):
        return marks_with(in_training)
    return Marks("," if separator == ";" else ".")


def marks_with(decimal: Mark, is_stated: bool = False) -> Marks:
    """Returns the marks of a column whose decimal mark is known."""
    return Marks(decimal, "," if decimal == "." else ".", is_stated)
