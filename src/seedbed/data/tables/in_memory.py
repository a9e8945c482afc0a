"""A table that a program hands to `predict`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from seedbed.data.tables.cells import is_list_of_categories
from seedbed.data.tables.convert import Tables
from seedbed.data.tables.files import TableFile
from seedbed.errors import InputError

_NAME = Path("The table")


class TableInMemory(Tables):
    """A table made from a data frame, an Arrow table, a dict of columns, or dicts of rows."""

    def __init__(self, values: Any) -> None:
        super().__init__([_NAME])
        try:
            self._table = _as_arrow(values)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot read this {type(values).__name__} as a table ({str(error)[:120]}). Give a "
                "data frame, a dict of columns or a list of dicts, with one type per column."
            ) from None

    def _open(self, number: int) -> TableFile:
        return _Columns(self._table)


class _Columns(TableFile):
    def __init__(self, table: pa.Table) -> None:
        self.path = _NAME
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


def _as_arrow(values: Any) -> pa.Table:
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
    if not table.num_columns:
        raise ValueError("it has no columns")
    return table


def _is_a_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)
