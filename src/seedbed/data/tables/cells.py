"""Converts Arrow columns to NumPy arrays, a whole batch at a time."""

import contextlib
import reprlib
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seedbed.data.digests import mixed
from seedbed.data.tables.marks import Marks
from seedbed.data.tables.spelling import FLAGS, GAP, GROUPED, MISSING, NUMBER, SPACED, UNCLEAR

_HEX_DIGITS = np.full(256, 255, np.uint8)
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_MAX_ID = 2**31 - 2
_NUMBER_HINT = "Fix it, or list the column in task.columns.categorical."

NO_TIME = "is not a time. Write numbers, or dates as 2024-12-31 23:59:59."


class BadCellError(ValueError):
    """Lists all the cells of a column that share one error. Its message describes the first."""

    def __init__(self, column: pa.Array, rows: list[int], problem: str) -> None:
        self.rows = rows
        self._text = as_text(column)
        self.problem = problem
        super().__init__(self.about(rows[0]))

    def about(self, row: int) -> str:
        """Returns the message for the cell in one row."""
        cell = self._text[row].as_py()
        return f"{reprlib.repr(cell) if cell else 'an empty cell'} {self.problem}"


def as_text(column: pa.Array) -> pa.Array:
    """Returns the cells as strings without surrounding spaces or quotes. Null becomes empty."""
    return pc.utf8_trim(pc.fill_null(column.cast(pa.string()), ""), ' \t\r\n\xa0"\x1a')


def is_list_of_categories(kind: pa.DataType) -> bool:
    """Returns whether a type is a list of integers or of text, and not a vector of floats."""
    if not isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return False
    values = kind.value_type
    is_text = values in (pa.string(), pa.large_string(), pa.null())
    return bool(is_text or pa.types.is_integer(values) or pa.types.is_dictionary(values))


def numbers(
    column: pa.Array, marks: Marks, prepared: bool = False, hint: str = _NUMBER_HINT
) -> np.ndarray:
    """Returns the cells as floats, with NaN for a missing one.

    A prepared table writes that as -1.
    """
    values = _floats(column, marks, hint)
    refuse(column, np.isinf(values), f"is not a finite number. {hint}")
    is_too_large = np.abs(values) > np.finfo(np.float32).max
    refuse(column, is_too_large, f"is too large for float32. {hint}")
    if prepared:
        values = np.where(_to_numpy(pc.equal(as_text(column), "-1")), np.nan, values)
    return values


def numbers_or_nan(column: pa.Array) -> np.ndarray:
    """Returns NaN for every cell that is not a finite number, and refuses none."""
    values = _floats(column)
    return np.where(np.isfinite(values), values, np.nan)


def weights(column: pa.Array, marks: Marks) -> np.ndarray:
    """Returns the weights of the rows, and refuses an empty or negative one."""
    hint = "Write a number that is 0 or more."
    values = numbers(column, marks, hint=hint)
    refuse(column, ~(values >= 0), f"is not a weight. {hint}")
    return values


def labels(column: pa.Array, hint: str) -> np.ndarray:
    """Returns binary labels as 0 and 1, and refuses any other cell."""
    text = as_text(column)
    words = pc.index_in(pc.utf8_lower(text), pa.array(list(FLAGS)))
    digits = pa.array([str(value) for value in FLAGS.values()]).take(words)
    values = _floats(pc.coalesce(digits, text))
    problem = f"is not a label. Write 0 or 1, or true or false. {hint}"
    refuse(column, (values != 0) & (values != 1), problem)
    return values


def ids(column: pa.Array) -> np.ndarray:
    """Returns the ids of a prepared table, where an empty cell and -1 stand for 0."""
    values = _floats(column)
    values = np.where(np.isnan(values) | (values == -1), 0, values)
    is_id = (values >= 0) & (values <= _MAX_ID) & (values == np.floor(values))
    hint = "For a table that is not prepared, set task.columns.prepared=false."
    refuse(column, ~is_id, f"is not an id from 0 to {_MAX_ID:,}. {hint}")
    return values.astype(np.uint32)


def codes(column: pa.Array) -> np.ndarray:
    """Returns each category's code: 0 if empty, the value of eight hex digits, or else a hash.

    Stored runs depend on this rule.
    """
    text = as_text(column)
    values, is_other = _hex_values(text)
    if is_other.any():
        distinct = text.filter(is_other).dictionary_encode()
        # pandas writes whole numbers as 3.0 if any is missing, and True where Arrow has true.
        words = pc.replace_substring_regex(distinct.dictionary, r"^(-?[0-9]+)[.,]0+$", r"\1")
        is_flag = pc.match_substring_regex(words, "^(true|false)$", ignore_case=True)
        words = _composed(pc.if_else(is_flag, pc.utf8_lower(words), words))
        as_hex, is_text = _hex_values(words)
        values[is_other] = np.where(is_text, _hashes(words), as_hex)[distinct.indices.to_numpy()]
    return values


def times(column: pa.Array) -> np.ndarray:
    """Returns event times: numbers as they are, and dates as seconds."""
    if not pa.types.is_timestamp(column.type):
        values = _floats(column)
        if np.isfinite(values).all():
            return values
        text = as_text(column)
        has_zone = pc.match_substring_regex(text, r"[T ][0-9:.]+(Z|[-+][0-9:]+)$")
        has_hour = pc.match_substring_regex(text, "[T ]")
        ending = pc.if_else(has_zone, "", pc.if_else(has_hour, "Z", "T00Z"))
        zoned = pc.binary_join_element_wise(text, ending, "")
        kind = pa.timestamp("ns", "UTC")
        try:
            column = zoned.cast(kind)
        except pa.ArrowInvalid:
            is_bad = ~np.isfinite(values)
            if 2 * is_bad.sum() > len(is_bad):
                is_bad = np.array([not _casts(cell, kind) for cell in zoned])
            refuse(column, is_bad, NO_TIME)
    refuse(column, _to_numpy(column.is_null()), "is not a time. Fill it in, or remove the row.")
    per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
    return column.cast(pa.int64()).to_numpy() / per_second


def _floats(column: pa.Array, marks: Marks | None = None, hint: str = "") -> np.ndarray:
    """Parses floats, with NaN for a missing value.

    Without `marks` nothing is refused: a word is inf, and a lone mark is a decimal one.
    """
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    text = as_text(column)
    if marks:
        text = _with_clear_mark(column, text, ".", marks)
    with contextlib.suppress(pa.ArrowInvalid):
        filled = pc.if_else(pc.equal(text, ""), None, text)
        return filled.cast(pa.float64()).to_numpy(zero_copy_only=False)

    if marks:
        text = _with_clear_mark(column, text, ",", marks)
    for pattern, separator in ((GROUPED["."], ","), (GROUPED[","], ".")):
        is_grouped = pc.and_not(
            _matches(text, pattern), _matches(text, UNCLEAR.format(mark="[.,]"))
        )
        text = pc.if_else(is_grouped, pc.replace_substring(text, separator, ""), text)
    is_spaced = pc.match_substring_regex(text, f"^{SPACED}$")
    text = pc.if_else(is_spaced, pc.replace_substring_regex(text, GAP, ""), text)
    text = pc.replace_substring(pc.utf8_ltrim(text, "+"), ",", ".")
    is_number = pc.match_substring_regex(text, f"^{NUMBER}$")
    values = pc.if_else(is_number, text, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_word = ~_to_numpy(is_number) & ~_to_numpy(pc.is_in(pc.utf8_lower(text), pa.array(MISSING)))
    if marks:
        refuse(column, is_word, f"is not a number. {hint}")
    return np.where(is_word, np.inf, values)


def _with_clear_mark(column: pa.Array, text: pa.Array, mark: str, marks: Marks) -> pa.Array:
    """Drops the mark from cells such as 1.244 if it separates thousands, or refuses them."""
    if mark in marks.decimal:
        return text
    is_unclear = _matches(text, UNCLEAR.format(mark=f"[{mark}]"))
    if not is_unclear.true_count:
        return text
    # The marks come from the first rows, which later ones may contradict.
    has_decimals = pc.and_not(_matches(text, f"[-+]?[0-9]*[{mark}][0-9]+"), is_unclear)
    if mark not in marks.thousands or (has_decimals.true_count and not marks.is_stated):
        problem = (
            f"has a {'comma' if mark == ',' else 'point'} that may mark decimals or thousands. Set "
            "'task.columns.formats={COLUMN: decimal_point}', or decimal_comma."
        )
        refuse(column, _to_numpy(is_unclear), problem)
    return pc.if_else(is_unclear, pc.replace_substring(text, mark, ""), text)


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^({pattern})$")


def _composed(text: pa.Array) -> pa.Array:
    """Normalises text to NFC, since macOS writes an accent as a separate character."""
    if not pc.string_is_ascii(text).false_count:
        return text
    return pa.array([unicodedata.normalize("NFC", cell) for cell in text.to_pylist()], text.type)


def _hex_values(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Returns the value of each cell of eight hex digits, and a mask of the other filled cells."""
    offsets, content = _buffers(text)
    lengths = np.diff(offsets)
    values = np.zeros(len(text), np.uint32)
    rows = np.flatnonzero(lengths == 8)
    if (offsets[-1] - offsets[0]) == 8 * len(rows):
        digits = _HEX_DIGITS[content[offsets[0] : offsets[-1]]].reshape(-1, 8)
    else:
        digits = _HEX_DIGITS[content[offsets[rows, None] + np.arange(8)]]
    is_hex = digits.view(np.uint64)[:, 0] & 0xF0F0F0F0F0F0F0F0 == 0
    values[rows] = (digits[:, ::2] << 4 | digits[:, 1::2]).view(">u4")[:, 0] * is_hex
    is_other = lengths > 0
    is_other[rows] = ~is_hex
    return values, is_other


def _hashes(text: pa.Array) -> np.ndarray:
    """Returns the low 32 bits of mixed(sum of mixed(256 * index + byte + 1)), over UTF-8 bytes."""
    offsets, content = _buffers(text)
    content, offsets = content[offsets[0] : offsets[-1]], offsets - offsets[0]
    places = np.arange(len(content)) - np.repeat(offsets[:-1], np.diff(offsets))
    totals = np.zeros(len(content) + 1, np.uint64)
    np.cumsum(mixed(256 * places + content + 1), out=totals[1:])
    return mixed(np.diff(totals[offsets])).astype(np.uint32)


def _buffers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, content = text.buffers()
    own = np.frombuffer(offsets, np.int32)[text.offset : text.offset + len(text) + 1]
    return own, np.frombuffer(content or b"", np.uint8)


def _to_numpy(column: pa.Array) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)


def _casts(cell: pa.Scalar, kind: pa.DataType) -> bool:
    with contextlib.suppress(pa.ArrowInvalid):
        return cell.cast(kind).is_valid
    return False


def refuse(column: pa.Array, is_bad: np.ndarray, problem: str) -> None:
    """Raises BadCellError if any cell is bad."""
    if is_bad.any():
        raise BadCellError(column, np.flatnonzero(is_bad).tolist(), problem)
