"""Tables as a source, and how `--data` finds them."""

import importlib.util
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from seedbed.config import setting
from seedbed.data.discovery import Formats
from seedbed.data.listing import files_matching, files_under, visible_entries
from seedbed.data.source import PathOrUrl, SourceConfig, split_named
from seedbed.errors import DataError, InputError, some_of

if TYPE_CHECKING:
    from seedbed.data.tables.convert import Tables

logger = logging.getLogger(__name__)

_TABLE_NAME = r"(?i)(?!_|readme|licen[cs]e)([^.]+|.+\.(csv|tsv|txt|tab|parquet|pq))(\.gz)?"


class Table(SourceConfig):
    """CSV, TSV or Parquet. Text may be in gzip."""

    files: tuple[PathOrUrl, ...] = setting("Files or patterns, such as /data/day_*.", min_length=1)

    def open(self) -> "Tables":
        return open_tables(files_matching(self.files, "CSV, TSV or Parquet files"))


def open_tables(paths: Sequence[Path]) -> "Tables":
    if not importlib.util.find_spec("pyarrow"):
        raise InputError(f"{paths[0]}: reading a table needs: pip install 'seedbed[tables]'")
    from seedbed.data.tables.convert import Tables

    return Tables(paths)


def tables_under(path: Path) -> list[str]:
    files = [str(path)] if path.is_file() else files_under(path)
    return [file for file in files if re.fullmatch(_TABLE_NAME, Path(file).name)]


def _recognise(path: Path) -> dict[str, SourceConfig]:
    if not path.is_dir():
        return {"": Table(files=(str(path),))}
    by_split: dict[str, list[str]] = {}
    for entry in visible_entries(path):
        if files := tables_under(Path(entry.path)):
            by_split.setdefault(_split_in(entry.name), []).extend(files)
    if len(by_split) > 1 and (others := by_split.pop("", None)):
        names = some_of([str(Path(file).relative_to(path)) for file in others])
        logger.warning("%s: left out, as no split has such a name: %s.", path, names)
    for split, files in by_split.items():
        _refuse_copies(split, files)
    return {split: Table(files=tuple(files)) for split, files in by_split.items()}


def _split_in(name: str) -> str:
    words = re.findall("[a-z]+", name.lower())
    splits = {"validation" if word == "eval" else split_named(word) for word in words} - {None}
    return str(splits.pop()) if len(splits) == 1 else ""


def _refuse_copies(split: str, files: list[str]) -> None:
    seen: dict[str, str] = {}
    for file in files:
        stem = re.sub(r"(?i)(\.[a-z]+)?(\.gz)?$", "", file, count=1)
        if (other := seen.setdefault(stem, file)) != file:
            raise DataError(
                f"{other} and {Path(file).name} look like two copies of the {split or 'same'} "
                "rows. Move one away."
            )


TABLES = Formats(
    _recognise,
    "Expected CSV, TSV or Parquet files, either alone or in files or folders whose names say "
    "train, validation or test.",
    reads_gzip=True,
)
