"""`predict -o` for tables: streams each row's prediction into one file."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from seedbed.data.delimited import column_key
from seedbed.data.tables.source import open_tables
from seedbed.data.tables.writing import TableOutput
from seedbed.errors import InputError
from seedbed.inference.predictor import Predictions, Predictor
from seedbed.plurals import counted
from seedbed.scores import Scores
from seedbed.storage import Location
from seedbed.task import TableTask

logger = logging.getLogger(__name__)


def write_predictions(
    predictor: Predictor, files: Sequence[str], target: Location, keep: Sequence[str]
) -> list[Scores]:
    """Writes a row for each row of the files, in order, and returns how many each file had.

    The columns in `keep` are copied from the files.
    """
    task = predictor.task
    assert isinstance(task, TableTask)
    if not files:
        raise InputError("`output` needs the paths of tables. For one in memory, leave it out.")
    places = ["file", "row"] if len(files) > 1 else ["row"]

    def predicted_columns(found: Predictions) -> dict[str, np.ndarray]:
        sets = predictor.label_sets.columns(found) if predictor.label_sets else {}
        return task.output_columns(found) | sets

    predicted = list(predicted_columns(predictor.blank_predictions()))
    names = [*places, *keep, *predicted]
    for name in keep:
        if list(map(column_key, names)).count(column_key(name)) > 1:
            raise InputError(f"--keep {name}: the output has a column of that name already.")
    output = TableOutput(target)
    counts = [0] * len(files)
    with output.writing(names) as append:
        for number, file in enumerate(files):
            kept = _Cells(file, keep, task)
            for loaded, found in predictor.batches(task.rows_in(Path(file))):
                valid = loaded.batch["valid"]
                count = int(valid.sum())
                place = {
                    "file": pa.repeat(file, count),
                    "row": counts[number] + 1 + np.arange(count),
                }
                scores = predicted_columns({name: x[valid] for name, x in found.items()})
                columns = [*(place[name] for name in places), *kept.take(count), *scores.values()]
                append(pa.table(columns, names))
                counts[number] += count
    logger.info("Wrote %s to %s.", counted(sum(counts), "row"), target)
    return [
        {"file": file, "rows": count, "output": str(target)}
        for file, count in zip(files, counts, strict=True)
    ]


class _Cells:
    """Hands out the cells of some of a file's columns, in pieces of any length."""

    def __init__(self, file: str, names: Sequence[str], task: TableTask) -> None:
        self._batches = open_tables([Path(file)]).cells(names, task.schema)
        self._waiting = next(self._batches) if names else []  # An unknown name is refused at once.

    def take(self, count: int) -> list[pa.Array]:
        while self._waiting and len(self._waiting[0]) < count:
            pairs = zip(self._waiting, next(self._batches), strict=True)
            self._waiting = list(map(pa.concat_arrays, pairs))
        taken = [column[:count] for column in self._waiting]
        self._waiting = [column[count:] for column in self._waiting]
        return taken
