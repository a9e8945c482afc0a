"""A table that a program hands to `predict` or gives as `data`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from seedbed.data.in_memory import is_hub_dataset
from seedbed.data.tables.cells import is_list_of_categories
from seedbed.data.tables.convert import Tables
from seedbed.data.tables.files import TableFile
from seedbed.errors import InputError

_NAME = Path("The table")
_INDEX = re.compile(r"__index_level_\d+__")
"""What Arrow calls an unnamed index of pandas. It tells a row's place, and is no feature."""


class TableInMemory(Tables):
    """A table made from a data frame, an Arrow table, a dict of columns, or dicts of rows."""

    def __init__(self, values: Any) -> None:
        self._name = _NAME
        if isinstance(values, np.ndarray):
            self._name = Path("The array, as a table of the columns x0, x1 and so on")
        super().__init__([self._name])
        try:
            self._table = as_arrow(values)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot read this {type(values).__name__} as a table ({str(error)[:120]}). Give a "
                "data frame, a dict of columns or a list of dicts, with one type per column."
            ) from None

    def _open(self, number: int) -> TableFile:
        return _Columns(self._table, self._name)


class _Columns(TableFile):
    def __init__(self, table: pa.Table, name: Path) -> None:
        self.path = name
        self.header = table.column_names
        self._table = table
        self.samples = [[] for _ in table.column_names]
        kinds = list(enumerate(table.schema.types))
        self.nested = frozenset(n for n, kind in kinds if pa.types.is_nested(kind))
        self.lists = frozenset(n for n, kind in kinds if is_list_of_categories(kind))

    def batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        return ([batch.column(n) for n in columns] for batch in self._table.to_batches())

    def place(self, row: int) -> str:
        return f"{self.path}: index {row}"


def as_arrow(values: Any) -> pa.Table:
    """Returns the columns of any table in memory. Those of a plain array are x0, x1 and so on."""
    if is_hub_dataset(values):
        values = visible_columns(values)[:]
    elif isinstance(values, np.ndarray) and values.ndim == 2:
        values = {f"x{number}": column for number, column in enumerate(values.T)}
    elif hasattr(values, "to_arrow"):  # Polars then avoids types that older Arrow cannot write.
        values = values.to_arrow()
    if isinstance(values, Mapping) and not (values and all(map(_is_a_column, values.values()))):
        values = [values]
    if isinstance(values, Sequence):
        if not all(isinstance(row, Mapping) for row in values):
            raise TypeError("its columns have no names")
        names = dict.fromkeys(name for row in values for name in row)
        values = {name: [row.get(name) for row in values] for name in names}
    if isinstance(values, Mapping):  # As in pandas, NaN is an empty cell.
        values = {name: pa.array(x, from_pandas=True) for name, x in values.items()}
    table = pa.table(values)
    table = table.select([n for n, x in enumerate(table.column_names) if not _INDEX.fullmatch(x)])
    if not table.num_columns:
        raise ValueError("it has no columns")
    return table


def visible_columns(dataset: Any) -> Any:
    """Returns a Hugging Face data set that gives Arrow tables, of the columns that it shows."""
    form = dataset.format
    if form["type"] == "custom":
        raise InputError(
            "The data set has a transform, which Seedbed would not apply. Apply it with map(), or "
            "remove it with with_format(None)."
        )
    shown = dataset.column_names if form["output_all_columns"] else form["columns"]
    names = [name for name in shown if not _INDEX.fullmatch(name)]
    return dataset.with_format(None).select_columns(names).with_format("arrow")


def _is_a_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)
