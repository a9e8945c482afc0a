"""`predict -o` for files that are not tables: streams their results into a CSV or Parquet file."""

import collections
import itertools
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from seedbed.data.tables.writing import TableOutput
from seedbed.errors import InputError
from seedbed.plurals import counted
from seedbed.scores import Scores
from seedbed.storage import Location
from seedbed.task import ReportsPredictions, Task
from seedbed.task.embedding import EMBEDDING

logger = logging.getLogger(__name__)

_CELLS_PER_BATCH = 100_000
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64()}


class ResultTable:
    """A table with a row for each result, or for each row that the task makes of one.

    `files` is empty if the inputs are arrays. An unreadable file has a row with its `error`.
    """

    def __init__(self, target: Location, task: Task, files: Sequence[str]) -> None:
        self._output = TableOutput(target)
        self._target, self._task, self._files = target, task, files
        self._place = "file" if files else "index"
        uses = collections.Counter(task.labels)  # ImageNet has two classes called "crane".
        self._score_columns = [
            f"score_{name}" if uses[name] == 1 else f"score_{name}_{class_id}"
            for class_id, name in enumerate(task.labels)
        ]

    def writing(self, results: Iterator[Scores]) -> Iterator[Scores]:
        """Yields each result as it comes. The file appears after the last."""
        leading = []
        for result in results:  # The first readable input shows the columns.
            leading.append(result)
            if "error" not in result:
                break
        schema = self._schema(leading[-1] if leading else {})
        names, rows, count = set(schema.names), [], 0
        with self._output.writing(schema.names) as append:
            for result in itertools.chain(leading, results):
                for row in self._rows(result):
                    if unknown := row.keys() - names:
                        raise InputError(
                            f"{result[self._place]}: its result has {min(unknown)}, unlike the "
                            "first, so they do not form a table. Use --json."
                        )
                    rows.append({name: _cell(value) for name, value in row.items()})
                    count += 1
                if len(rows) * len(names) >= _CELLS_PER_BATCH:
                    append(pa.Table.from_pylist(rows, schema))
                    rows.clear()
                yield result
            append(pa.Table.from_pylist(rows, schema))
        logger.info("Wrote %s to %s.", counted(count, "row"), self._target)

    def _schema(self, example: Scores) -> pa.Schema:
        if isinstance(self._task, ReportsPredictions):
            own = self._task.table_columns(self._files)
        else:
            own = {name: type(value) for name, value in self._flat(example).items()}
        types = {self._place: str if self._files else int, **own, "error": str}
        return pa.schema({name: _ARROW_TYPES.get(x, pa.string()) for name, x in types.items()})

    def _rows(self, result: Scores) -> list[Scores]:
        place = {self._place: result[self._place]}
        if "error" in result:
            return [place | {"error": result["error"]}]
        if isinstance(self._task, ReportsPredictions):
            return [place | row for row in self._task.table_rows(result)]
        return [self._flat(result)]

    def _flat(self, result: Scores) -> Scores:
        """Gives each class and each feature a column, after those of the other fields."""
        row = dict(result)
        spread: Scores = {}
        chances = row.get("probabilities")
        if isinstance(chances, list) and len(chances) == len(self._score_columns):
            spread |= zip(self._score_columns, row.pop("probabilities"), strict=True)
            row.pop("top", None)  # It repeats the highest of them.
        if isinstance(row.get(EMBEDDING), list):
            spread |= {f"{EMBEDDING}_{n}": x for n, x in enumerate(row.pop(EMBEDDING))}
        return row | spread


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        value = json.dumps(value, ensure_ascii=False)  # As a list of labelled images may have it.
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # A file's name may not be UTF-8.
    return value
