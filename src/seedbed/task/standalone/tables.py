"""Encodes the rows of a table for a model that Seedbed exported. It needs only NumPy.

It raises ValueError for a cell that `seedbed predict` refuses, and for the few spellings that only
Seedbed reads: thousands separators, the names of months, and a list that is written in brackets.
"""

import datetime
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

Settings = dict[str, Any]

_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
_NO_NUMBER = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "?", r"\n")
_NO_CATEGORY = (
    *("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "-NaN", "-nan"),
    *("NULL", "null", "None"),
)
_DATE = (
    r"(?:(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d\d?)[-/.](\d\d?)[-/.](\d{4}))"
    r"(?:[T ](\d\d?)((?::\d\d(?::\d\d(?:\.\d+)?)?)?(?:Z|[-+]\d\d:?\d\d)?))?"
)


def prepare(rows: Iterable[Mapping[str, Any]], settings: Settings) -> dict[str, np.ndarray]:
    """Returns the model's inputs for rows such as `csv.DictReader` yields, or with typed values.

    `settings` is the export's `preprocessing`. The model scales the numbers itself.
    """
    dates = settings.get("dates", {})
    parts = sum(map(len, dates.values()))
    numeric = settings["numeric"][: len(settings["numeric"]) - parts]
    numbers, codes = [], []
    for row in rows:
        numbers.append([x for name in numeric for x in _read(_number, row, name, settings)])
        numbers[-1] += [x for name in dates for x in _read(_date_parts, row, name, settings)]
        columns = settings["categorical"]
        codes.append([x for name in columns for x in _read(_codes, row, name, settings)])
    batch = {"numbers": np.array(numbers, np.float32), "codes": np.array(codes, np.uint32)}
    return {name: batch[name] for name in settings["inputs"]}


def code_of(text: str) -> int:
    """Returns a category's code: 0 if it is empty, the value of eight hex digits, or a hash."""
    text = re.sub(r"^(-?[0-9]+)[.,]0+$", r"\1", text)
    text = text.lower() if text.lower() in ("true", "false") else unicodedata.normalize("NFC", text)
    if not text or re.fullmatch("[0-9a-fA-F]{8}", text):
        return int(text or "0", 16)
    total = sum(_mix(256 * place + byte + 1) for place, byte in enumerate(text.encode()))
    return _mix(total % 2**64) % 2**32


def _mix(x: int) -> int:
    """This is the finaliser of SplitMix64."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def _read(convert: Any, row: Mapping[str, Any], name: str, settings: Settings) -> list[Any]:
    if name not in row:
        raise ValueError(f"The row has no column {name}.")
    try:
        return list(convert(row[name], name, settings))
    except (ValueError, OverflowError, OSError) as error:
        raise ValueError(f"Column {name}: {row[name]!r} cannot be read: {error}.") from None


def _text(cell: Any) -> str:
    """Writes a value as a CSV file would have it."""
    if cell is None or str(cell) == "NaT":
        return ""
    if isinstance(cell, float | np.floating):
        is_whole = float(cell).is_integer() and abs(float(cell)) < 2**63
        return "" if math.isnan(cell) else str(int(cell) if is_whole else cell)
    if isinstance(cell, datetime.date):
        return _iso(_instant(cell.isoformat(), day_first=False))
    if not isinstance(cell, str | int | np.integer | np.bool_):
        raise ValueError("give text, a number, a boolean, a date or None")
    return str(cell).strip(' \t\r\n\xa0"\x1a')


def _number(cell: Any, name: str, settings: Settings) -> list[float]:
    text = _text(int(cell) if isinstance(cell, bool | np.bool_) else cell)
    if text.lower() in _NO_NUMBER or (text == "-1" and "rows" in settings):
        return [math.nan]
    if isinstance(cell, str) and name in settings.get("decimal_commas", ()):
        if re.fullmatch(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}", text):
            raise ValueError("its point may separate thousands")
        text = text.replace(",", ".")
    if not re.fullmatch(_NUMBER, text) or abs(float(text)) > float(np.finfo(np.float32).max):
        raise ValueError("it is no number that float32 holds")
    return [float(text)]


def _date_parts(cell: Any, name: str, settings: Settings) -> list[float]:
    text, spelling = _text(cell), settings["date_spellings"][name]
    if text.lower() in _NO_NUMBER:
        return [math.nan] * len(settings["dates"][name])
    if spelling == "unix" and re.fullmatch(_NUMBER, text):
        seconds = float(text)
        for _ in ("milliseconds", "microseconds", "nanoseconds"):
            seconds /= 1000 if abs(seconds) > 1e11 else 1
        time = datetime.datetime.fromtimestamp(seconds, datetime.UTC)
    else:
        if spelling == "yyyymmdd":
            text = re.sub(r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1-\2-\3", text)
        elif spelling == "yymmddhh":
            text = re.sub(r"^(\d\d)(\d\d)(\d\d)(\d\d)(\.0)?$", r"20\1-\2-\3 \4", text)
        time = _instant(text, day_first=spelling == "date_day_first")
    parts = {"days": time.timestamp() / 86_400, "weekday": time.isoweekday()}
    parts |= {"month": time.month, "day": time.day, "hour": time.hour}
    return [parts[part] for part in settings["dates"][name]]


def _instant(text: str, day_first: bool) -> datetime.datetime:
    if not (match := re.fullmatch(_DATE, text, re.ASCII)):
        raise ValueError("write a date as 2024-12-31 23:59:59")
    year, month, day = match.group(1, 2, 3) if match[1] else match.group(6, 4, 5)
    if day_first and not match[1]:
        month, day = day, month
    hour, rest = match[7] or "0", match[8] or ""
    time = datetime.datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}")
    return time.replace(tzinfo=time.tzinfo or datetime.UTC).astimezone(datetime.UTC)


def _iso(time: datetime.datetime) -> str:
    return re.sub(r"( 00:00:00\.0+|\.?0+)$", "", f"{time:%Y-%m-%d %H:%M:%S.%f}")


def _codes(cell: Any, name: str, settings: Settings) -> list[int]:
    code = _id if "rows" in settings else _category
    if not (layout := settings.get("lists", {}).get(name)):
        return [code(cell, name, settings)]
    if not isinstance(cell, list | tuple | np.ndarray):
        text = _text(cell)
        if re.fullmatch(r"\[.*\]", text) or (text and not isinstance(cell, str | int)):
            raise ValueError("give the values as a list, or as text with their separator")
        cell = text.split(layout["separator"] or "|")
    size = layout["size"] or 1
    codes = [code(value, name, settings) for value in cell]
    return [*filter(None, codes), *[0] * size][:size]


def _id(cell: Any, name: str, settings: Settings) -> int:
    """Reads a cell of a prepared table, which already holds the rows of the embedding tables."""
    (value,) = _number(cell, "", settings)
    if math.isnan(value):
        return 0
    rows = settings["rows"][settings["categorical"].index(name)]
    limit = 2**31 - 1 if settings["wraps_ids"] else rows
    if not (value.is_integer() and 0 <= value < limit):
        raise ValueError(f"it is no id below {limit}")
    return int(value)


def _category(cell: Any, name: str, settings: Settings) -> int:
    text, format_ = _text(cell), settings.get("formats", {}).get(name)
    if settings.get("text_only"):
        if text and not isinstance(cell, str):
            raise ValueError("give it as the text that the training file has")
        return code_of(text)
    if re.fullmatch(r"-?[1-9]([.,][0-9]+)?[eE]\+(0?[0-9]|1[0-5])", text):
        text = _text(float(text.replace(",", ".")))
    if format_ and text in ("", *_NO_CATEGORY):
        return 0
    if format_ in ("date", "date_day_first"):
        text = _iso(_instant(text, day_first=format_ == "date_day_first"))
    if format_ in ("number", "boolean"):
        if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*)?", text):
            text = re.sub(r"^\+?(-?)0*([0-9])", r"\1\2", text)
            text = re.sub(r"\.0*$|(\.[0-9]*[1-9])0+$", r"\1", text)
        words = {"false": "0", "true": "1"} if format_ == "number" else {"0": "false", "1": "true"}
        text = words.get(text.lower(), text)
    return code_of(text)
