"""Describes an export's inputs and outputs, for a program that does not use Seedbed."""

from typing import Any

from seedbed.scores import Scores
from seedbed.tasks.ranking.features import Features

_NUMBERS = (
    "The `numeric` cells as they are, with NaN for none. Do not scale them or take logarithms: the "
    "model does that."
)
_CODES = (
    "cells as text, trimmed and in NFC, with 3.0 as 3 and True as true. None is 0, and eight hex "
    "digits are their value. Any other is the low 32 bits of m(sum of m(256 * place + byte + 1)) "
    "over its UTF-8 bytes, where m is SplitMix64's finaliser and places count from 0."
)
_FORMATS = (
    "In the columns of `formats`, NA, N/A, n/a, #N/A, #NA, <NA>, NaN, nan, -NaN, -nan, NULL, null "
    "and None are empty cells. A number has no plus sign and no leading or trailing zeros, with "
    "true as 1. A boolean is true or false. A date is in UTC, as 2024-12-31 23:59:59.5, without a "
    "fraction of zero or a time of midnight."
)
_LISTS = (
    "A column in `lists` takes `size` places, which hold the codes of its values and then zeros."
)
_DATES = (
    "COLUMN.PART is a part of a date in UTC, for the columns in `dates`: `days` since 1970 with "
    "their fraction, the `weekday` from 1 for Monday, the `month`, its `day`, or the whole `hour`."
)
_OUTPUTS = {
    "binary": "`score` is the probability of the label 1, or of the second of `labels`.",
    "classes": "`probabilities` has one for each of `labels`.",
    "number": "`score` is the predicted number.",
}


def describe_inputs(features: Features, refuses_large_ids: bool) -> Scores:
    """Returns how cells become `numbers` and `codes`, and what the outputs mean."""
    names = [each.name for each in features.categorical]
    description: Scores = {
        "numbers": _NUMBERS,
        "codes": f"The `categorical` {_codes(features, refuses_large_ids)}",
        "numeric": [each.name for each in features.numeric],
        "categorical": names,
        "outputs": _OUTPUTS[features.label_type],
    }
    if features.prepared:
        description["rows"] = [each.rows for each in features.categorical]
        description["wraps_ids"] = not refuses_large_ids
    if features.formats is None:
        description["text_only"] = True
    if with_commas := _with_decimal_commas(features):
        description["decimal_commas"] = with_commas
    if formats := {name: x for name, x in (features.formats or {}).items() if name in names}:
        description["codes"] += f" {_FORMATS}"
        description["formats"] = formats
    if features.lists:
        description["codes"] += f" {_LISTS}"
        description["lists"] = {name: each.to_tree() for name, each in features.lists.items()}
    if features.dates:
        description["numbers"] += f" {_DATES}"
        description["dates"] = {name: list(each.parts) for name, each in features.dates.items()}
        description["date_spellings"] = {name: _spelling(features, name) for name in features.dates}
    return description


def made_up_rows(features: Features) -> list[dict[str, Any]]:
    """Returns rows of text that show the rules of the encoding. No value comes from the data."""
    schema = features.as_schema()
    formats = features.formats or {}
    dates = ("2024-02-29 13:30:00", "1999-12-31", "")
    columns = dict.fromkeys(schema.numeric, ("7", "1250", "")) | dict.fromkeys(schema.dates, dates)
    for column in features.categorical:
        cells = ("café 1", "007.0", "0badcafe")
        if features.prepared:
            cells = (str(column.rows - 1), "0", "")
        elif formats.get(column.name) in ("date", "date_day_first"):
            cells = dates
        if layout := features.lists.get(column.name):
            cells = ((layout.separator or "|").join(cells[:2][: layout.size]), cells[2], "")
        columns[column.name] = cells
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _with_decimal_commas(features: Features) -> list[str]:
    usual = "decimal_comma" if features.decimal_mark == "," else None
    formats = features.formats or {}
    numeric = features.as_schema().numeric
    return [name for name in numeric if formats.get(name, usual) == "decimal_comma"]


def _spelling(features: Features, name: str) -> str:
    is_day_first = (features.formats or {}).get(name) == "date_day_first"
    return "date_day_first" if is_day_first else features.dates[name].written_as


def _codes(features: Features, refuses_large_ids: bool) -> str:
    if features.prepared:
        beyond = "gives the score NaN" if refuses_large_ids else "wraps to its remainder"
        return f"ids, with 0 for none. An id that is not below its column's `rows` {beyond}."
    if features.formats is None:
        return _CODES
    return f"{_CODES} A number such as 1.7e+10 is first written out, as 17000000000."
