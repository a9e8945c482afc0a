"""Gives a category one spelling, and so one code, whatever type or file it arrives in.

A data frame or a Parquet file has lost how a value was written: 007 is 7, NA is missing, and a date
is a timestamp. Columns where that matters get a format from the training file, and all their cells
are rewritten to one standard spelling. Other text is left exactly as it is.
"""

import base64
import contextlib
import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seedbed.data.tables import cells, dates
from seedbed.data.tables.files import TableFile
from seedbed.data.tables.marks import STATED_MARKS, Marks, marks_for, marks_with
from seedbed.data.tables.schema import Format, Schema
from seedbed.data.tables.spelling import NO_VALUE, is_missing
from seedbed.errors import DataError

_DECIMAL = r"[-+]?[0-9]+(\.[0-9]*)?"
_START_OF_A_DATE = re.compile(
    r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]|([0-9]{1,2}\W+)?[A-Za-z]{3,9}\W+[0-9]"
)
_MIN_SHARE_OF_DATES = 0.95
_MAX_BATCHES_FOR_DATE_ORDER = 200
_ISO_SPELLINGS = (
    *("%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M:%S+00:00", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M"),
    *("%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%S+00:00", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d", "%Y%m%d"),
)
_MAX_PADDED_DIGITS = 12


def format_of(file: TableFile, column: int) -> Format | None:
    """Returns the format of a column of categories, or None if its text needs no rewriting."""
    if of_dates := date_format_of(file, column):
        return of_dates
    distinct = set(file.samples[column]) - {""}
    values = sorted(distinct - set(NO_VALUE))
    if values and {value.lower() for value in values} <= {"true", "false"}:
        return "boolean"
    if values and all(re.fullmatch(_DECIMAL, value) for value in values):
        standard = _standard_numbers(pa.array(values)).to_pylist()
        # Versions 1.1 and 1.10 are two categories, and must stay so.
        are_distinct = len(set(standard)) == len(set(cells.codes(pa.array(values)).tolist()))
        if are_distinct and (standard != values or set(values) <= {"0", "1"}):
            return "number"
    return "text" if len(values) < len(distinct) else None


def date_format_of(file: TableFile, column: int) -> Format | None:
    """Returns the format of a column of dates, or None for any other column."""
    if not any(map(_START_OF_A_DATE.match, file.samples[column])):
        return None
    sample = pa.array([cell for cell in file.samples[column] if not is_missing(cell)])
    month_first, day_first = (dates.instants(sample, order) for order in (False, True))
    failures = min(month_first.null_count, day_first.null_count)
    if failures > (1 - _MIN_SHARE_OF_DATES) * len(sample):
        return None
    if month_first.equals(day_first) and not re.match(r"[0-9]{1,2}[-/.][0-9]", sample[0].as_py()):
        return "date"
    usual: Format = "date_day_first" if re.match(r"[0-9]+\.", sample[0].as_py()) else "date"
    return _format_that_dates_show(file, column, sample) or usual


def refuse_an_unclear_order(file: TableFile, column: int, name: str) -> None:
    """Refuses event times whose order depends on a guess whether the day or the month is first."""
    sample = pa.array(file.samples[column], pa.string())
    month_first, day_first = (pc.rank(dates.instants(sample, order)) for order in (False, True))
    if not month_first.equals(day_first) and not _format_that_dates_show(file, column, sample):
        raise DataError(
            f"{file.place(0)}: column {name}: no date such as {sample[0].as_py()} shows whether "
            f"the day or the month comes first. Set 'task.columns.formats={{{name}: "
            "date_day_first}', or date for the month."
        )


def codes_in(column: pa.Array, name: str, schema: Schema) -> np.ndarray:
    """Returns the code of each cell of the categorical column `name`."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if schema.formats is None:
        return _codes_without_formats(column, schema.known_codes.get(name))
    format_ = schema.formats.get(name)
    if format_ is None:
        return cells.codes(_without_exponents(_as_text(column)))
    distinct = cells.as_text(_as_text(column)).dictionary_encode()
    standard = _standard(_without_exponents(distinct.dictionary), format_)
    return cells.codes(standard)[distinct.indices.to_numpy()]


def marks_in(file: TableFile, column: int, name: str, schema: Schema) -> Marks:
    """Returns what the marks mean in the numeric column `name` of a file."""
    if schema.formats is None:  # Such a run has learned from 1.244 as a fraction.
        return Marks(".," if file.separator == ";" else ".")
    if stated := STATED_MARKS.get(schema.formats.get(name, "")):
        return marks_with(stated, is_stated=True)
    shown = file.decimal_marks
    return marks_for(shown[column], set().union(*shown), file.separator, schema.decimal_mark)


def times_in(column: pa.Array, schema: Schema) -> np.ndarray:
    """Returns the event times: numbers as they are, and dates as seconds.

    A cell that is not a time is refused if the user named the column, and is otherwise NaN.
    """
    if schema.formats is None:
        return cells.times(column)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if dates.has_date_type(column):
        times = dates.as_seconds(dates.instants(column))
    else:
        format_ = schema.formats.get(schema.time or "")

        def as_numbers() -> np.ndarray:
            return cells.numbers_or_nan(column)

        def as_dates() -> np.ndarray:
            return dates.as_seconds(
                dates.instants(cells.as_text(column), format_ == "date_day_first")
            )

        expects_dates = format_ in ("date", "date_day_first")
        times = as_dates() if expects_dates else as_numbers()
        if np.isnan(times).all():
            times = as_numbers() if expects_dates else as_dates()
    if not schema.time_is_inferred:
        cells.refuse(column, np.isnan(times), cells.NO_TIME)
    return times


def _format_that_dates_show(file: TableFile, column: int, sample: pa.Array) -> Format | None:
    for text in _sample_and_then_all(file, column, sample):
        month_first, day_first = (dates.instants(text, order) for order in (False, True))
        if month_first.null_count != day_first.null_count:
            return "date" if month_first.null_count < day_first.null_count else "date_day_first"
    return None


def _sample_and_then_all(file: TableFile, column: int, sample: pa.Array) -> Iterator[pa.Array]:
    """Yields the sample and then the file: a sorted log may begin with only 1/2/2024."""
    yield sample
    with contextlib.suppress(DataError):  # Converting the file reports its faults.
        for (batch,) in itertools.islice(file.batches([column]), _MAX_BATCHES_FOR_DATE_ORDER):
            yield cells.as_text(batch)


def _as_text(column: pa.Array) -> pa.Array:
    """Writes typed values as a CSV file usually has them, where Arrow's own text differs."""
    if dates.has_date_type(column):
        return dates.as_iso_text(dates.instants(column))
    if pa.types.is_time(column.type):
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+$", "")
    if pa.types.is_floating(column.type):
        values = column.to_numpy(zero_copy_only=False).astype(np.float64)
        is_whole = (values == np.floor(values)) & (np.abs(values) < 2**63)
        whole = pa.array(np.where(is_whole, values, 0).astype(np.int64)).cast(pa.string())
        text = pc.if_else(is_whole, whole, column.cast(pa.string()))
        return pc.if_else(np.isnan(values), None, text)
    return column


def _without_exponents(column: pa.Array) -> pa.Array:
    """Writes out whole numbers such as 1.7031000101e+10, which is how Arrow saves a float id."""
    if column.type not in (pa.string(), pa.large_string()):
        return column
    if not pc.match_substring(column, "+").true_count:
        return column
    text = cells.as_text(column)
    is_float = pc.match_substring_regex(text, r"^-?[1-9]([.,][0-9]+)?[eE]\+(0?[0-9]|1[0-5])$")
    values = pc.replace_substring(pc.if_else(is_float, text, None), ",", ".").cast(pa.float64())
    return pc.coalesce(_as_text(values), text)


def _standard(text: pa.Array, format_: Format) -> pa.Array:
    text = pc.if_else(pc.is_in(text, pa.array(NO_VALUE)), "", text)
    if format_ in ("date", "date_day_first"):
        instants = dates.instants(text, format_ == "date_day_first")
        return pc.coalesce(dates.as_iso_text(instants), text)
    if format_ == "number":
        return _translated(_standard_numbers(text), {"false": "0", "true": "1"})
    if format_ == "boolean":
        return _translated(_standard_numbers(text), {"0": "false", "1": "true"})
    return text


def _standard_numbers(text: pa.Array) -> pa.Array:
    """Drops a plus sign, leading zeros, and zeros at the end of a fraction."""
    short = pc.replace_substring_regex(text, r"^\+?(-?)0*([0-9])", r"\1\2", max_replacements=1)
    short = pc.replace_substring_regex(short, r"\.0*$|(\.[0-9]*[1-9])0+$", r"\1")
    return pc.if_else(pc.match_substring_regex(text, f"^{_DECIMAL}$"), short, text)


def _translated(text: pa.Array, words: dict[str, str]) -> pa.Array:
    places = pc.index_in(pc.utf8_lower(text), pa.array(list(words)))
    return pc.coalesce(pa.array(list(words.values())).take(places), text)


def _codes_without_formats(column: pa.Array, frequent: str | None) -> np.ndarray:
    """Returns the codes for a run that was stored without formats, which must not change.

    A typed value that the run does not know gets the code of another spelling that it does know.
    """
    codes = cells.codes(column)
    if frequent:
        known = np.frombuffer(base64.b64decode(frequent), "<u4")
        for spelling in _other_spellings(column):
            is_unknown = ~np.isin(codes, known)
            if not is_unknown.any():
                break
            others = cells.codes(spelling)
            codes = np.where(is_unknown & np.isin(others, known) & (others != 0), others, codes)
    return codes


def _other_spellings(column: pa.Array) -> Iterator[pa.Array]:
    if dates.has_date_type(column):
        yield _as_text(column)
        seconds = dates.instants(column).cast(pa.timestamp("s"), safe=False)
        yield from (pc.strftime(seconds, spelling) for spelling in _ISO_SPELLINGS)
    elif pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        text = _as_text(column).cast(pa.string())
        yield from (pc.utf8_lpad(text, n, "0") for n in range(1, _MAX_PADDED_DIGITS + 1))
