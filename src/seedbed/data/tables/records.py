"""Tables whose rows are records of named values: JSON Lines, and TFRecords of tf.Examples."""

import abc
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from seedbed.data import findings
from seedbed.data.delimited import MAX_COLUMNS, SAMPLE_ROWS
from seedbed.data.records.example import parse_example
from seedbed.data.records.tfrecord import TfRecordFile
from seedbed.data.tables.files import TableFile
from seedbed.data.text_stream import TextStream
from seedbed.errors import DataError, UnreadableRecordError
from seedbed.storage import Location

MAX_DEPTH = 8

_BATCH_ROWS = 2**13
_START_OF_JSON = r'\[|\[?\s*\{\s*(["}].*)?'

Fields = dict[str, Any]
"""One row by column. A cell is text, None, or a list of cells or of further records."""


class _Fraction(str):
    """The text of a number that is not written as an integer."""


class _RecordTable(TableFile):
    """Has a column for each name in the first records. A record without it has an empty cell."""

    separator = ","  # Numbers are written as in a file that commas separate.

    def __init__(self, path: Location) -> None:
        self.path = path
        first = [fields for _, fields in itertools.islice(self._records(), SAMPLE_ROWS)]
        self._names = list(dict.fromkeys(name for fields in first for name in fields))
        if not self._names:
            raise DataError(f"{path}: has no rows. Add some, or leave it out.")
        if len(self._names) > MAX_COLUMNS:
            raise DataError(f"{path}: has more than the limit of {MAX_COLUMNS:,} columns.")
        self.header = self._names
        self.samples = []
        for number, name in enumerate(self._names):
            column = [fields.get(name) for fields in first]
            lists = [cell for cell in column if isinstance(cell, list)]
            self.samples.append([] if lists else [(cell or "").strip() for cell in column])
            if lists:
                self.nested |= {number}
                if all(type(value) is str or value is None for cell in lists for value in cell):
                    self.lists |= {number}

    @abc.abstractmethod
    def _records(self) -> Iterator[tuple[str, Fields]]:
        """Yields each record after its place."""

    def batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        records = self._records()
        while batch := list(itertools.islice(records, _BATCH_ROWS)):
            yield [self._column(batch, number) for number in columns]

    def place(self, row: int) -> str:
        return next(itertools.islice(self._records(), row, None))[0]

    def _column(self, batch: list[tuple[str, Fields]], number: int) -> pa.Array:
        name = self._names[number]
        column = [fields.get(name) for _, fields in batch]
        kind = pa.string()
        if number in self.lists:
            kind = pa.list_(kind)
            column = [[cell] if isinstance(cell, str) else cell for cell in column]
        try:
            return pa.array(column, kind)
        except (pa.ArrowException, UnicodeError):
            pairs = zip(batch, column, strict=True)
            place = next(place for (place, _), cell in pairs if not _fits(cell, kind))
            raise DataError(
                f"{place}: column {name}: holds a list, an object or broken text where the first "
                "rows hold none. Fix it, or list the column in task.columns.ignored."
            ) from None


class JsonLines(_RecordTable):
    """One JSON object per line. The keys of an inner object become columns such as user.age."""

    def __init__(self, stream: TextStream) -> None:
        self._stream = stream
        super().__init__(stream.path)

    def _records(self) -> Iterator[tuple[str, Fields]]:
        # Numbers stay text, so that a long id keeps its digits and every cell is read as in a CSV.
        decoder = json.JSONDecoder(parse_int=str, parse_float=_Fraction, parse_constant=_Fraction)
        for number, line in enumerate(self._stream.lines(), 1):
            if not line.strip():
                continue
            place = f"{self.path}:{number}"
            try:
                yield place, dict(_flattened(decoder.decode(line)))
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", f"it must be an object of at most {MAX_DEPTH} levels")
                message = f"{place}: is not a row of JSON Lines: {cause}."
                findings.refuse("bad_row", [f"{message} Write one whole object on each line."])


class Examples(_RecordTable):
    """A TFRecord file of tf.Examples. Its columns are their features, sorted by name."""

    def __init__(self, path: Location) -> None:
        self._file = TfRecordFile(path)
        super().__init__(path)

    def _records(self) -> Iterator[tuple[str, Fields]]:
        with self._file.reading() as read:
            for index in range(len(self._file)):
                place = f"{self.path}: record {index + 1}"
                try:
                    features = parse_example(read(index))
                except UnreadableRecordError as error:
                    findings.refuse("bad_row", [f"{place}: {error}. Copy the file again."])
                    continue
                names = sorted(features, key=_with_padded_numbers)
                yield place, {name: _as_cell(features[name]) for name in names}


def json_lines_in(path: Path) -> JsonLines | None:
    """Opens a text file as JSON Lines, or returns None if it is neither named nor starts so."""
    stream = TextStream(path)
    first = next(filter(None, map(str.strip, stream.lines())), "")
    is_named_so = not {".jsonl", ".ndjson"}.isdisjoint(map(str.lower, path.suffixes))
    return JsonLines(stream) if is_named_so or re.fullmatch(_START_OF_JSON, first) else None


def _flattened(record: Any, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    if not isinstance(record, Mapping) or depth > MAX_DEPTH:
        raise ValueError
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.", depth + 1)
        elif isinstance(value, bool):
            yield prefix + key, str(value).lower()
        else:
            yield prefix + key, value


def _as_cell(values: list[Any]) -> Any:
    texts = list(map(_as_text, values))
    return texts if len(texts) > 1 else next(iter(texts), None)


def _as_text(value: bytes | int | float) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return _Fraction(value) if isinstance(value, float) else str(value)


def _with_padded_numbers(name: str) -> str:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(12), name)


def _fits(cell: Any, kind: pa.DataType) -> bool:
    try:
        pa.array([cell], kind)
    except (pa.ArrowException, UnicodeError):
        return False
    return True
