"""The config of a source that reads tables."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from seedbed.config import setting
from seedbed.data.paths import PathOrUrl
from seedbed.data.records.locations import locations_at, locations_matching
from seedbed.data.records.shards import require_all_shards
from seedbed.data.source import SourceConfig
from seedbed.errors import require_extra
from seedbed.storage import Location

if TYPE_CHECKING:
    from seedbed.data.tables.convert import Tables


_SUFFIXES = "csv|tsv|txt|tab|parquet|pq|jsonl|ndjson|tfrecords?"
_TABLE_NAME = rf"(?i)(?!_|readme|licen[cs]e)([^.]+|.+\.({_SUFFIXES}))(\.gz)?"


class Table(SourceConfig):
    """Rows in CSV, TSV, JSON Lines, Parquet or TFRecord files. Text may be in gzip."""

    data_kind: ClassVar[str] = "table"
    default_recipe: ClassVar[str] = "quick_dlrm"

    files: tuple[PathOrUrl, ...] = setting(
        "The files or glob patterns, such as /data/day_*. Parquet may be in an object store.",
        min_length=1,
    )

    def open(self) -> "Tables":
        paths = locations_matching(self.files, "CSV, TSV or Parquet files")
        if not set(self.files) <= set(map(str, paths)):  # Named files are a deliberate choice.
            require_all_shards(self.files, paths)
        return open_tables(paths)


def open_tables(paths: Sequence[Location]) -> "Tables":
    """Opens the files as one table. Raises InputError if pyarrow is not installed."""
    require_extra("tables", f"{paths[0]}: reading a table", "pyarrow")
    from seedbed.data.tables.convert import Tables

    return Tables(paths)


def tables_under(path: Location) -> list[str]:
    """Returns the files at a path whose names could be those of tables."""
    return [str(file) for file in locations_at(path) if re.fullmatch(_TABLE_NAME, file.name)]
