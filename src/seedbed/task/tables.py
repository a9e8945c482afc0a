"""The base classes of a task that reads tables."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pydantic

from seedbed.config import setting
from seedbed.config.base import Tree, plain
from seedbed.data import Example, Fetch, Source, SourceConfig
from seedbed.data.formats import Formats
from seedbed.data.tables.discovery import TABLES
from seedbed.data.tables.rows import Rows
from seedbed.data.tables.schema import Columns, Schema, criteo_schema
from seedbed.data.tables.source import Table, open_tables, tables_under
from seedbed.errors import ConfigError, DataError, require_extra
from seedbed.task.base import Task, TaskConfig

if TYPE_CHECKING:
    from seedbed.data.tables.convert import Tables


class TableTaskConfig(TaskConfig):
    """The settings of a task that reads tables. A subclass gives `table_schema` to its task."""

    formats: ClassVar[Formats] = TABLES

    columns: Columns = setting("The role of each column of the table.", default=Columns())
    found_columns: dict[str, Any] | None = setting(
        "How the training table was read, so that every other table is read alike.", default=None
    )

    @property
    def table_schema(self) -> Schema:
        """The columns of the training table, and where each lies in a batch."""
        if self.found_columns is None:
            raise ConfigError("The task's columns are not known without a table. Add --data PATH.")
        return pydantic.TypeAdapter(Schema).validate_python(self.found_columns)

    @classmethod
    def adapt(cls, tree: Tree, train: SourceConfig) -> None:
        """Makes new data decide the columns."""
        tree["found_columns"] = None

    def reader(self, train: SourceConfig | None) -> Callable[[Source], Source]:
        known = self.table_schema if self.found_columns else None
        return table_reader(train, known, lambda x: x.schema(self.columns, criteo_schema()))

    def for_data(self, train: Source) -> Self:
        return self.replace(found_columns=plain(as_rows(train).schema._asdict()))


class TableTask(Task):
    """A task whose examples are the rows of a table.

    A batch holds the unscaled `numbers`, with NaN for an empty cell, the `codes` of the categories,
    and the `label`. If the schema has such columns, it also holds the `weight` and the `group`.
    """

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @property
    def labels(self) -> tuple[str, ...]:
        return self.schema.target.classes

    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        return fetch(index)

    def blank_example(self) -> Example:
        batch = self.schema.as_batch(np.zeros(1, self.schema.dtype))
        return {name: column[0] for name, column in batch.items()}

    def check_split(self, source: Source) -> None:
        as_rows(source)

    def input_files(self, folder: Path) -> list[str]:
        return tables_under(folder)

    def rows_in(self, file: Path) -> Source:
        if not file.is_file():
            raise DataError(f"{file}: is not a file. Give CSV, TSV, JSON Lines or Parquet files.")
        return self.rows_to_predict(open_tables([file]), str(file))

    def examples_in(self, values: Any) -> Source:
        require_extra("tables", "Reading a table", "pyarrow")
        from seedbed.data.tables.in_memory import TableInMemory

        return self.rows_to_predict(TableInMemory(values), "The table")

    def rows_to_predict(self, tables: "Tables", name: str) -> Rows:
        """Reads and checks a whole table that needs no label. `name` is for messages."""
        rows = tables.rows(self.schema._replace(is_labelled=False), cached=False)
        self.check_split(rows)
        return rows

    def output_columns(self, predictions: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Turns a batch's `predictions` into the columns that `predict -o` writes.

        By default, a prediction with several values per row becomes NAME_0, NAME_1 and so on.
        """
        columns = {}
        for name, values in predictions.items():
            if values.ndim == 1:
                columns[name] = values
            else:
                flat = values.reshape(len(values), -1)
                columns |= {f"{name}_{place}": column for place, column in enumerate(flat.T)}
        return columns


def table_reader(
    train: SourceConfig | None, known: Schema | None, infer: Callable[["Tables"], Schema]
) -> Callable[[Source], Source]:
    """Returns a `TaskConfig.reader` that reads every split by one schema.

    That is `known`, or else what `infer` finds in the training files when a split is first read.
    """

    @functools.cache
    def schema() -> Schema:
        if known:
            return known
        if not isinstance(train, Table):
            raise DataError("Tables need a table to train on. Give --data PATH, or data.train.")
        return infer(train.open())

    return lambda source: source.rows(schema()) if hasattr(source, "rows") else source


def as_rows(source: Source) -> Rows:
    """Returns a split that is a table, and refuses any other."""
    if not isinstance(source, Rows):
        raise DataError("A split is not a table, which this task needs. Give --data PATH.")
    return source
