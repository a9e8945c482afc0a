"""Finds the column that is evidently the time of each row's event, by its name and its values."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from seedbed.data.tables import cells, dates
from seedbed.data.tables.files import TableFile
from seedbed.data.tables.formats import date_format_of


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TIME_WORDS = _words(
    "timestamp tstamp stamp datetime date time ts dt ds t epoch unixtime day hour week month "
    "period when at datum fecha data zeit"
)
_UNITS = _words("utc gmt local unix iso s sec secs seconds ms millis us usec micros ns id of the")
_EVENTS = _words(
    "event click clicked impression view viewed request log logged created creation occurred "
    "transaction trans txn order ordered purchase purchased sale invoice payment booking visit "
    "session rating rated review interaction action record recorded observation observed sent "
    "served shown display auction bid search query pickup server client"
)
_OTHER_SUBJECTS = _words(
    "birth birthday birthdate born dob bday death signup sign join joined registration registered "
    "register reg enrolled enrollment enrolment hire hired member membership account user customer "
    "profile item product release released launch launched publish published publication founded "
    "built manufacture manufactured expiry expire expires expiration exp due deadline maturity "
    "renewal since until first last latest earliest prev previous prior next end ended updated "
    "update modified deleted cancel cancelled canceled churn attributed conversion converted "
    "export exported load loaded duration elapsed spent latency response wait dwell"
)
"""These words mark dates of a person or a thing, dates after the event, and durations."""

_MIN_SHARE_FILLED = 0.9
_EPOCH_SECONDS = (6.3e8, 4.1e9)
"""The range of plausible Unix times, from 1990 to 2100."""
DIGIT_DATE = (
    r"(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])"
    r"(([01][0-9]|2[0-3])([0-5][0-9]){0,2})?"
)
AVAZU_HOUR = r"[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])([01][0-9]|2[0-3])"
_LONGEST_LOG = np.timedelta64(30 * 365, "D")
"""Dates under an unfamiliar name that span more than this are more likely those of births."""


def find_event_time(file: TableFile, names: Sequence[str], label: str) -> str | None:
    """Returns the column's name, or None. Of several, the plainest name wins, then the finest."""
    candidates = []
    for column, name in enumerate(names):
        words = _words_in(name)
        if not name or name == label or column in file.nested or words & _OTHER_SUBJECTS:
            continue
        if _holds_event_times(file, column, words):
            candidates.append((_unfamiliarity(words), -len(set(file.samples[column])), column))
    return names[min(candidates)[-1]] if candidates else None


def _words_in(name: str) -> frozenset[str]:
    """Splits click_time, clickTime and clicktime alike."""
    spaced = re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()
    spaced = re.sub(r"(?<!up)(timestamp|datetime|date|time)", r" \1 ", spaced)
    return frozenset(re.findall(r"[^\W\d_]+", spaced))


def _unfamiliarity(words: frozenset[str]) -> int:
    """Returns 0 for timestamp, 1 for click_time, 2 for flight_date and 3 for any other name."""
    rest = words - _TIME_WORDS - _UNITS
    if words & _TIME_WORDS and not rest:
        return 0
    if rest and rest <= _EVENTS | {"on"} and (words & _TIME_WORDS or "created" in words):
        return 1
    return 2 if words & _TIME_WORDS else 3


def _holds_event_times(file: TableFile, column: int, words: frozenset[str]) -> bool:
    sample = pa.array(file.samples[column], pa.string())
    unfamiliarity = _unfamiliarity(words)
    if format_ := date_format_of(file, column):
        instants = dates.instants(sample, format_ == "date_day_first").drop_null().to_numpy()
        is_filled = len(instants) >= _MIN_SHARE_FILLED * len(sample)
        return is_filled and (unfamiliarity < 2 or _are_like_a_log(instants, unfamiliarity == 2))
    if unfamiliarity == 3:
        return False
    numbers = cells.numbers_or_nan(sample)
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) < _MIN_SHARE_FILLED * len(sample) or not len(numbers):
        return False
    if are_epochs(numbers) or _are_dates_in_digits(numbers):
        return True
    # Logs that hide the true time count from their start, but only these names make that evident.
    is_day_of_month = numbers.min() >= 1 and numbers.max() <= 31
    is_day_count = "date" in words and numbers.max() < 1e5 and not is_day_of_month
    return unfamiliarity < 2 and (bool(words & {"timestamp", "datetime"}) or is_day_count)


def _are_like_a_log(instants: np.ndarray, is_named_as_a_time: bool) -> bool:
    """Returns whether dates look like those of events: sorted, or within a limited span."""
    if (instants[1:] >= instants[:-1]).all() or (instants[1:] <= instants[:-1]).all():
        return True
    has_time_of_day = (instants != instants.astype("datetime64[D]")).any()
    is_short = instants.max() - instants.min() <= _LONGEST_LOG
    return bool(is_short and (is_named_as_a_time or has_time_of_day))


def are_epochs(numbers: np.ndarray) -> bool:
    """Returns whether most numbers are Unix times, in any unit from seconds to nanoseconds."""
    low, high = _EPOCH_SECONDS
    shares = [((numbers >= low * x) & (numbers <= high * x)).mean() for x in (1, 1e3, 1e6, 1e9)]
    return bool(max(shares) >= _MIN_SHARE_FILLED)


def _are_dates_in_digits(numbers: np.ndarray) -> bool:
    """Returns whether all are dates such as 20241231 or 2024123123, which sort as numbers."""
    texts = [f"{number:.15g}" for number in np.unique(numbers)]
    return any(all(re.fullmatch(form, x) for x in texts) for form in (DIGIT_DATE, AVAZU_HOUR))
