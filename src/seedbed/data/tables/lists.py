"""Columns with several values per cell, as typed lists or as text such as Comedy|Drama."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seedbed.data.tables import cells
from seedbed.data.tables.files import TableFile, leading_cells
from seedbed.data.tables.schema import ListColumn

_USUAL_SEPARATOR = "|"
_BRACKETED = r"^\[.*\]$"
_MIN_SHARE_SEPARATED = 0.05
_MAX_INFERRED_SIZE = 64


def separator_in(sample: list[str]) -> str | None:
    """Returns what separates the values in a column of text, or None if each cell is one value.

    Commas also occur in names and places. They count only if the cells vary in length, and are
    made of fewer values than there are different cells.
    """
    distinct = set(sample) - {""}
    if distinct and all(re.fullmatch(_BRACKETED, cell) for cell in distinct):
        return ","
    for separator in "|;,":
        parts = [cell.split(separator) for cell in distinct]
        if sum(len(each) > 1 for each in parts) <= _MIN_SHARE_SEPARATED * len(parts):
            continue
        values = {value.strip() for each in parts for value in each}
        are_shared = len(values) < len(distinct) and len(set(map(len, parts))) > 1
        if separator == _USUAL_SEPARATOR or are_shared:
            return separator
    return None


def completed(stated: ListColumn, file: TableFile, column: int) -> ListColumn:
    """Fills in the separator, and room for the longest of the file's leading cells."""
    separator = stated.separator or separator_in(file.samples[column])
    if stated.size:
        return stated.replace(separator=separator)
    lengths = _lengths(_as_lists(leading_cells(file, column), separator))
    size = min(int(lengths.max(initial=1)), _MAX_INFERRED_SIZE)
    return ListColumn(separator=separator, size=size)


def padded_codes(
    column: pa.Array, layout: ListColumn, codes_of: Callable[[pa.Array], np.ndarray]
) -> tuple[np.ndarray, int]:
    """Returns `layout.size` codes per cell, padded with 0, and how many cells had more than fit."""
    size = layout.size or 1
    lists = _as_lists(column, layout.separator)
    rows = np.repeat(np.arange(len(lists)), _lengths(lists))
    padded = np.zeros((len(lists), size), np.uint32)
    if not len(rows):
        return padded, 0
    try:
        codes = codes_of(pc.list_flatten(lists))
    except cells.BadCellError as error:
        bad = np.unique(rows[error.rows]).tolist()
        text = pc.binary_join(lists.cast(pa.list_(pa.string())), _USUAL_SEPARATOR)
        raise cells.BadCellError(text, bad, f"holds a value that {error.problem}") from None
    rows, codes = rows[codes != 0], codes[codes != 0]
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    fits = places < size
    padded[rows[fits], places[fits]] = codes[fits]
    return padded, int((places == size).sum())


def _as_lists(column: pa.Array, separator: str | None) -> pa.Array:
    if cells.is_list_of_categories(column.type):
        return column
    separator = separator or _USUAL_SEPARATOR
    text = cells.as_text(column)
    is_bracketed = pc.match_substring_regex(text, _BRACKETED)
    if is_bracketed.true_count:  # This is how pandas and JSON write a list into a cell.
        inner = pc.replace_substring_regex(text, r"^\[\s*'?|'?\s*\]$", "")
        joined = pc.binary_join(pc.split_pattern_regex(inner, r"'?\s*,\s*'?|'\s+'"), separator)
        text = pc.if_else(is_bracketed, joined, text)
    return pc.split_pattern(text, separator)


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.fill_null(pc.list_value_length(lists), 0).to_numpy()
