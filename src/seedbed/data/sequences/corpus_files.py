"""Reads the rows of a corpus from JSON, Parquet and record files, as plain dicts."""

import abc
import contextlib
import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from seedbed.config.text import read_text
from seedbed.data.packed.arrow import opened_parquet
from seedbed.data.records.example import parse_example
from seedbed.data.records.files import RecordFile
from seedbed.data.text_stream import TextStream
from seedbed.errors import DataError, InputError, UnreadableRecordError
from seedbed.storage import Location

MAX_LINE_CHARACTERS = 2**26
MAX_ARRAY_MIB = 512

_JSON_LINES_NAME = r"(?i).*\.(jsonl|ndjson|jsonlines)(\.(gz|zst|zstd))?|.*\.json\.(gz|zst|zstd)"
_ARRAY_OF_OBJECTS = r"\[\s*\{"
_ROWS_TO_SNIFF = 20
_PARQUET_ROWS_AT_ONCE = 256

Row = dict[str, Any]
NumberedRows = Iterator[tuple[int, Row | str]]
"""Each row with its number. In place of a row that cannot be read stands the reason."""


class RowFile(abc.ABC):
    """A file of a corpus, which is read from its start to its end."""

    path: Location

    @abc.abstractmethod
    def rows(self, names: Sequence[str] | None = None) -> NumberedRows:
        """Yields the rows. With `names`, it may leave out all other fields."""

    @abc.abstractmethod
    def place(self, number: int) -> str:
        """Returns a row's location, as messages show it."""

    def sample(self) -> list[Row]:
        """Returns the sound ones among the first few rows."""
        first = itertools.islice(self.rows(), _ROWS_TO_SNIFF)
        return [row for _, row in first if isinstance(row, dict)]


class JsonFile(RowFile):
    """A JSON object on each line, possibly compressed, or else one JSON array of objects."""

    def __init__(self, path: Path) -> None:
        self.path = self._local = path

    def rows(self, names: Sequence[str] | None = None) -> NumberedRows:
        if self._is_array:
            yield from enumerate(map(_as_row, self._items()), 1)
            return
        for number, line in enumerate(_lines_of(self._local), 1):
            if line := line.strip().lstrip("\ufeff").rstrip("\x1a"):  # Joined files keep marks.
                yield number, _parsed(line)

    def place(self, number: int) -> str:
        return f"{self.path}, item {number}" if self._is_array else f"{self.path}:{number}"

    @functools.cached_property
    def _is_array(self) -> bool:
        is_plain = self.path.suffix.lower() in (".json", ".jsonl")
        return is_plain and bool(re.match(_ARRAY_OF_OBJECTS, _start_of(self._local)))

    def _items(self) -> list[Any]:
        try:
            return list(json.loads(read_text(self._local, MAX_ARRAY_MIB)))
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", 1)
            raise DataError(f"{self.path}:{line}: {_not_json(error)}. Correct it.") from None


class ParquetFile(RowFile):
    """A Parquet file, of which only the columns that are needed are read."""

    def __init__(self, path: Location) -> None:
        self.path = path

    def rows(self, names: Sequence[str] | None = None) -> NumberedRows:
        with opened_parquet(self.path) as file:
            if names is not None and not set(names) <= set(file.schema_arrow.names):
                names = None  # The rows then tell which fields there are.
            batches = file.iter_batches(_PARQUET_ROWS_AT_ONCE, columns=names, use_threads=False)
            yield from enumerate(row for batch in batches for row in batch.to_pylist())

    def place(self, number: int) -> str:
        return f"{self.path}, row {number}"


class ExampleFile(RowFile):
    """Some of the tf.Example records in a file."""

    def __init__(self, file: RecordFile, indices: Iterable[int]) -> None:
        self.path = file.path
        self._file = file
        self._indices = indices

    def rows(self, names: Sequence[str] | None = None) -> NumberedRows:
        with self._file.reading() as read:
            for index in map(int, self._indices):
                try:
                    features = parse_example(read(index))
                except UnreadableRecordError as error:
                    yield index, str(error)
                else:
                    yield index, {name: _plain(values) for name, values in features.items()}

    def place(self, number: int) -> str:
        return f"{self.path}, record {number}"


def is_json_rows(file: Path) -> bool:
    """Returns whether a file has rows in JSON. A plain .json file is judged by how it starts."""
    if re.fullmatch(_JSON_LINES_NAME, file.name):
        return True
    if file.suffix.lower() != ".json":
        return False
    return bool(re.match(_ARRAY_OF_OBJECTS + r"|\{.*\}[ \t]*\n\s*\{", _start_of(file)))


def is_parquet(file: Location) -> bool:
    """Returns whether a file is named as a Parquet file."""
    return file.suffix.lower() in (".parquet", ".pq")


def _lines_of(path: Path) -> Iterator[str]:
    return TextStream(path, MAX_LINE_CHARACTERS, hint="").lines()


def _start_of(path: Path) -> str:
    with contextlib.suppress(InputError):  # Reading the rows reports it.
        return "".join(itertools.islice(_lines_of(path), 4)).lstrip()
    return ""


def _parsed(line: str) -> Row | str:
    try:
        return _as_row(json.loads(line, strict=False))
    except (ValueError, RecursionError) as error:
        return _not_json(error)


def _not_json(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"is not JSON ({error.msg.removesuffix(' at')} at column {error.colno:,})"
    return "is JSON that nests too deeply, or has too long a number"


def _as_row(value: Any) -> Row | str:
    return value if isinstance(value, dict) else 'is not a JSON object such as {"text": "..."}'


def _plain(values: list[Any]) -> Any:
    """Turns a feature that holds one UTF-8 string into that text."""
    if len(values) == 1 and isinstance(values[0], bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return values[0].decode()
    return values
