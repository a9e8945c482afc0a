"""Turns a column of dates into numbers that a model can learn from, such as the weekday."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seedbed.data.tables import cells, dates
from seedbed.data.tables.event_time import AVAZU_HOUR, DIGIT_DATE, are_epochs
from seedbed.data.tables.files import TableFile, leading_cells
from seedbed.data.tables.schema import DateColumn, DatePart, Format
from seedbed.data.tables.spelling import MISSING

_DAY = 86_400
_SHORTEST_SPAN_IN_DAYS: dict[DatePart, int] = {"month": 2 * 365, "day": 2 * 31}
"""A cycle that the rows have not been through twice cannot be told from a trend."""
_LATEST_IN_SECONDS = 1e11
_DIGITS_AS_DATES = {
    "yyyymmdd": (r"^(....)(..)(..)", r"\1-\2-\3 "),
    "yymmddhh": (r"^(..)(..)(..)", r"20\1-\2-\3 "),
}


def date_column(file: TableFile, column: int, format_: Format | None) -> DateColumn | None:
    """Returns how to read a column as dates and which parts to take, or None if it holds none."""
    sample = pa.array(file.samples[column], pa.string())
    numbers = cells.numbers_or_nan(sample)
    digits = sample.filter(~np.isnan(numbers))
    if format_ in ("date", "date_day_first"):
        found = DateColumn()
    elif not len(digits):
        return None
    elif are_epochs(numbers[~np.isnan(numbers)]) and not _all_match(digits, DIGIT_DATE):
        found = DateColumn(written_as="unix")
    elif _all_match(digits, DIGIT_DATE):
        found = DateColumn(written_as="yyyymmdd")
    elif _all_match(digits, AVAZU_HOUR):
        found = DateColumn(written_as="yymmddhh")
    else:
        return None
    seconds = _seconds(leading_cells(file, column), found, format_)
    seconds = seconds[~np.isnan(seconds)]
    span = np.ptp(seconds) / _DAY if len(seconds) else 0
    parts: list[DatePart] = ["days", "weekday"]
    parts += [part for part, shortest in _SHORTEST_SPAN_IN_DAYS.items() if span >= shortest]
    if (seconds % _DAY).any():
        parts.append("hour")
    return found.replace(parts=parts)


def parts_of(column: pa.Array, layout: DateColumn, format_: Format | None) -> np.ndarray:
    """Returns one column for each part, in UTC, with NaN for a cell that is not a date."""
    seconds = _seconds(column, layout, format_)
    is_known = ~np.isnan(seconds)
    if not is_known.any():  # A few such cells are placeholders, but all of them are a misreading.
        is_missing = pc.is_in(pc.utf8_lower(cells.as_text(column)), pa.array(MISSING))
        is_filled = ~is_missing.to_numpy(zero_copy_only=False)
        cells.refuse(column, is_filled, "is not a date. Write it as 2024-12-31 23:59:59.")
    whole_days = (np.nan_to_num(seconds) // _DAY).astype(np.int64)
    months = whole_days.astype("datetime64[D]").astype("datetime64[M]")
    parts = {
        "days": seconds / _DAY,
        "weekday": (whole_days + 3) % 7 + 1,  # 1970 began on a Thursday, and Monday is 1.
        "month": months.astype(np.int64) % 12 + 1,
        "day": whole_days - months.astype("datetime64[D]").astype(np.int64) + 1,
        "hour": np.nan_to_num(seconds) % _DAY // 3600,
    }
    return np.where(is_known[:, None], np.stack([parts[x] for x in layout.parts], 1), np.nan)


def _seconds(column: pa.Array, layout: DateColumn, format_: Format | None) -> np.ndarray:
    """Returns Unix times. A typed or written date is understood in any column."""
    if dates.has_date_type(column):
        return dates.as_seconds(dates.instants(column))
    if layout.written_as == "unix":
        seconds = cells.numbers_or_nan(column)
        for _ in ("milliseconds", "microseconds", "nanoseconds"):
            seconds = np.where(np.abs(seconds) > _LATEST_IN_SECONDS, seconds / 1000, seconds)
        if not np.isnan(seconds).all():
            return np.where(np.abs(seconds) > _LATEST_IN_SECONDS, np.nan, seconds)
    text = cells.as_text(column)
    if layout.written_as in _DIGITS_AS_DATES:
        text = pc.replace_substring_regex(text, r"^([0-9]+)\.0$", r"\1")
        spaced = pc.replace_substring_regex(text, *_DIGITS_AS_DATES[layout.written_as])
        to_the_hour = pc.utf8_rtrim(pc.utf8_slice_codeunits(spaced, 0, 13), " ")
        text = pc.if_else(pc.utf8_is_digit(text), to_the_hour, text)
    return dates.as_seconds(dates.instants(text, format_ == "date_day_first"))


def _all_match(text: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(text, rf"^({pattern})(\.0)?$").false_count
