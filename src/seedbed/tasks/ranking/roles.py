"""Reads a new table as a pretrained model read its own: with the same roles and formats."""

import contextlib
from collections.abc import Iterable

import pydantic

from seedbed.data.delimited import column_key
from seedbed.data.tables.schema import AUTO, Columns, Schema, criteo_schema
from seedbed.data.tables.source import Table
from seedbed.errors import DataError
from seedbed.tasks.ranking.features import Features


def with_roles(stated: Columns, theirs: Columns, features: Features, train: Table) -> Columns:
    """Adds to `stated` the source's role for each column that would otherwise get another."""
    tables = train.open()
    layout = criteo_schema(len(features.numeric), len(features.categorical))
    if stated.prepared is None:
        stated = stated.replace(prepared=theirs.prepared)
    if stated.time == AUTO and theirs.time is None and features.formats is not None:
        stated = stated.replace(time=None)  # In a run with formats, null was the user's choice.
    for role, unset in (("label", None), ("time", AUTO), ("weight", None), ("group", None)):
        name = getattr(theirs, role)
        if name and getattr(stated, role) == unset:
            with contextlib.suppress(DataError, pydantic.ValidationError):
                candidate = stated.replace(**{role: name})
                tables.schema(candidate, layout)
                stated = candidate
    found = tables.schema(stated, layout)
    free = set(map(column_key, found.order)) - set(map(column_key, [found.label, *stated.names]))
    source = features.as_schema()
    inferred = {column_key(name): role for name, role in found.roles().items()}

    def to_state(role: str, names: Iterable[str]) -> list[str]:
        return [x for x in names if column_key(x) in free and inferred[column_key(x)] != role]

    ignored = list(theirs.ignored)
    inputs = (*source.numeric, *source.categorical, *source.dates)
    if source.time and source.time in found.dates and source.time not in (*inputs, *ignored):
        ignored.append(source.time)
    wanted = {
        "numeric": source.numeric,
        "categorical": [x for x in source.categorical if x not in (*source.lists, source.group)],
        "dates": [x for x in source.dates if x != found.time],
        "ignored": ignored,
    }
    for role, names in wanted.items():
        stated = stated.replace(**{role: (*getattr(stated, role), *to_state(role, names))})
    lists = {name: source.lists[name] for name in to_state("lists", source.lists)}
    stated = stated.replace(lists=lists | stated.lists)
    return _with_formats(stated, source, tables.schema(stated, layout))


def shared_positive(columns: Columns, features: Features, train: Table) -> str | None:
    """Returns the source's positive label if the table has it, even as its commoner value."""
    target = features.as_schema().target
    if target.type == "binary" and target.classes:
        layout = criteo_schema(len(features.numeric), len(features.categorical))
        with contextlib.suppress(DataError):
            return train.open().schema(columns, layout, target.classes[1]).target.classes[1]
    return None


def _with_formats(stated: Columns, source: Schema, found: Schema) -> Columns:
    """Keeps the source's formats, because a category's code depends on its column's format."""
    theirs = {column_key(x): (source.formats or {}).get(x) for x in source.categorical}
    for name in stated.formats:
        theirs.pop(column_key(name), None)
    kept = {x: theirs[column_key(x)] for x in found.categorical if column_key(x) in theirs}
    changed = {name: x for name, x in kept.items() if x != (found.formats or {}).get(name)}
    return stated if found.prepared else stated.replace(formats=changed | stated.formats)
