"""Finds the tables of each split in the path given as `--data`."""

import contextlib
import re
from pathlib import Path

from seedbed.data import findings
from seedbed.data.formats import Formats, Found
from seedbed.data.records.shards import require_whole_sets
from seedbed.data.split_names import TABLE_SPELLINGS, splits_in
from seedbed.data.tables.source import Table, open_tables, tables_under
from seedbed.errors import DataError, InputError
from seedbed.storage import Location, locate
from seedbed.storage.location import relative
from seedbed.storage.objects import size_of

_SPLIT_KEY = re.compile(r"(?i)(.*[-_ ])?(split|set|subset|dataset|fold)")
_LARGEST_SAMPLE = 0.1
"""A table of no split counts as a sample if it is below this share of the training files' size."""


def in_tables(path: Location) -> Found:
    """Returns the splits of the tables at a path, on a disk or in an object store."""
    if not path.is_dir():
        return {"": Table(files=(str(path),))}
    by_split: dict[str, list[str]] = {}
    names_by_file = {file: relative(locate(file), path).parts for file in tables_under(path)}
    columns = _partition_columns([x for names in names_by_file.values() for x in names[:-1]])
    for file, parts in names_by_file.items():
        named = filter(None, (_split_in(name) for name in parts if name not in columns))
        by_split.setdefault(next(named, ""), []).append(file)
    if len(by_split) > 1 and (others := by_split.pop("", None)):
        _refuse_rows_without_a_split(others, by_split)
        findings.leave_out(others, "is not named like a split")
    require_whole_sets([locate(file) for files in by_split.values() for file in files])
    for split, files in by_split.items():
        _refuse_copies(split, files)
    return {split: Table(files=tuple(files)) for split, files in by_split.items()}


def _partition_columns(folders: list[str]) -> set[str]:
    """Returns the folders such as group=test beside group=control, which are not splits."""
    pairs = {name: name.partition("=") for name in folders if "=" in name}
    columns = {key for key, _, value in pairs.values() if not _split_in(value)}
    return {
        name
        for name, (key, _, _) in pairs.items()
        if key in columns and not _SPLIT_KEY.fullmatch(key)
    }


def _split_in(name: str) -> str:
    """Returns the split that a name mentions, or '' if it mentions none or several."""
    splits = set(splits_in(name, TABLE_SPELLINGS))
    return splits.pop() if len(splits) == 1 else ""


def _refuse_rows_without_a_split(others: list[str], by_split: dict[str, list[str]]) -> None:
    """Refuses to drop examples in bulk.

    A table with other columns, such as a list of users, holds none. A small one beside a complete
    set of splits is a sample.
    """
    train = by_split.get("train")
    if not train or (columns := _columns_of(train[0])) is None:
        return
    alike = [file for file in others if _columns_of(file) == columns]
    if len(by_split) > 1 and _size_of(alike) < _LARGEST_SAMPLE * _size_of(train):
        return
    problem = (
        f"has the columns of {Path(train[0]).name}, but its name does not say which split it is."
    )
    findings.refuse(
        "refusal",
        [f"{file}: {problem}" for file in alike],
        "Put train, validation or test in its name, or move it out of the folder.",
    )


def _size_of(files: list[str]) -> int:
    return sum(size_of(locate(file)) for file in files)


def _columns_of(file: str) -> frozenset[str] | int | None:
    with contextlib.suppress(InputError):  # Opening a split reports what is wrong with it.
        return open_tables([locate(file)]).columns()
    return None


def _refuse_copies(split: str, files: list[str]) -> None:
    """Refuses files whose names differ only in their suffix, such as day.csv and day.parquet."""
    seen: dict[str, str] = {}
    for file in files:
        stem = re.sub(r"(?i)(\.[a-z]+)?(\.gz)?$", "", file, count=1)
        if (other := seen.setdefault(stem, file)) != file:
            raise DataError(
                f"{other} and {Path(file).name} look like two copies of the {split or 'same'} "
                "rows. Move one away."
            )


TABLES = Formats(
    in_tables,
    "Expected CSV, TSV, JSON Lines or Parquet files, either alone or in files or folders whose "
    "names say train, validation or test.",
    reads_gzip=True,
    kinds=("table",),
)
