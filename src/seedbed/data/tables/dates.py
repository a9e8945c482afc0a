"""Reads dates, as text or with a type of their own, a whole column at a time."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_DATE = (
    r"^(?P<first>[0-9]{1,4})(?P<mark>[-/.])(?P<second>[0-9]{1,2})[-/.](?P<third>[0-9]{1,4})"
    r"(?:(?:T|,? +)(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2}))?"
    r"(?::(?P<seconds>[0-9]{2})(?:[.,](?P<fraction>[0-9]{1,6})[0-9]*)?)? ?(?P<half>(?i:[ap]m))?"
    r" ?(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<zone_hour>[0-9]{2}):?(?P<zone_minute>[0-9]{2})?)?)?$"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MICROSECONDS = pa.timestamp("us")
_FIRST_YEAR_OF_1900S = 69
"""As in POSIX, a year of two digits is between 1969 and 2068."""


def has_date_type(column: pa.Array) -> bool:
    """Returns whether the column holds timestamps or dates, and not text that spells them."""
    return bool(pa.types.is_timestamp(column.type) or pa.types.is_date(column.type))


def instants(column: pa.Array, day_first: bool = False) -> pa.Array:
    """Returns timestamps in UTC, with null where a cell of trimmed text is not a date.

    Text has the year first, or last as in 31.12.2024, 12/31/2024 and 31 Dec 2024, and may have a
    time and a zone. A time without a zone is taken for UTC.
    """
    if has_date_type(column):
        return column.cast(_MICROSECONDS, safe=False)
    filled = pc.if_else(pc.equal(column, ""), None, column)
    for kind in (_MICROSECONDS, pa.timestamp("us", "UTC")):
        with contextlib.suppress(pa.ArrowInvalid):
            filled[:1].cast(kind)  # Failing on a whole column is slow.
            return filled.cast(kind).cast(_MICROSECONDS)
    distinct = column.dictionary_encode()
    return _parsed(distinct.dictionary, day_first).take(distinct.indices)


def as_seconds(timestamps: pa.Array) -> np.ndarray:
    """Returns the Unix time of what `instants` gives, with NaN for null."""
    return timestamps.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6


def as_iso_text(timestamps: pa.Array) -> pa.Array:
    """Writes 2024-12-31 23:59:59.5, without a fraction of zero, and without a time of midnight."""
    return pc.replace_substring_regex(timestamps.cast(pa.string()), r"( 00:00:00\.0+|\.?0+)$", "")


def _without_month_names(text: pa.Array, day_first: bool) -> pa.Array:
    """Rewrites 31-Dec-24 and December 31, 2024 with slashes, in the order that is being read."""
    if not pc.match_substring_regex(text, "|".join(_MONTHS), ignore_case=True).true_count:
        return text
    day = "([0-9]{1,2})"
    gap = "[-/., ]+"
    year = "([0-9]{2,4})"
    for number, name in enumerate(_MONTHS, 1):
        month = f"(?i:{name}[a-z]*)"
        rewritten = rf"\1/{number}/\2" if day_first else rf"{number}/\1/\2"
        for pattern in (f"^{day}{gap}{month}{gap}{year}", f"^{month}{gap}{day}{gap}{year}"):
            text = pc.replace_substring_regex(text, pattern, rewritten)
    return text


def _parsed(text: pa.Array, day_first: bool) -> pa.Array:
    match = pc.extract_regex(_without_month_names(text, day_first), _DATE)

    def part(name: str) -> pa.Array:
        return pc.fill_null(pc.struct_field(match, name), "")

    def number(name: str) -> np.ndarray:
        return pc.utf8_lpad(part(name), 1, "0").cast(pa.int64()).to_numpy()

    def equals(values: pa.Array, value: str | int) -> np.ndarray:
        return pc.equal(values, value).to_numpy(zero_copy_only=False)

    first, second, third = map(number, ("first", "second", "third"))
    year_is_first = equals(pc.utf8_length(part("first")), 4)
    year_is_last = equals(pc.utf8_length(part("third")), 4)
    # With dots or dashes, it could as well be a version or a part number.
    year_is_short = equals(pc.utf8_length(part("third")), 2) & equals(part("mark"), "/")
    century = np.where(third < _FIRST_YEAR_OF_1900S, 2000, 1900) * year_is_short
    year = np.where(year_is_first, first, third + century)
    month = np.where(year_is_first | day_first, second, first)
    day = np.where(year_is_first, third, first if day_first else second)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")

    hour, minute, seconds = map(number, ("hour", "minute", "seconds"))
    half = pc.utf8_lower(part("half"))
    is_valid = year_is_first | year_is_last | year_is_short
    is_valid &= (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    is_valid &= (hour <= 24) & (minute < 60) & (seconds <= 60)
    hour = np.where(equals(half, ""), hour, hour % 12 + 12 * equals(half, "pm"))
    zone = 60 * number("zone_hour") + number("zone_minute")
    minutes = (days.astype(np.int64) * 24 + hour) * 60 + minute
    minutes += np.where(equals(part("sign"), "-"), zone, -zone)
    fraction = pc.utf8_rpad(part("fraction"), 6, "0").cast(pa.int64()).to_numpy()
    return pa.array((minutes * 60 + seconds) * 10**6 + fraction, _MICROSECONDS, mask=~is_valid)
