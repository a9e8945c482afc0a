"""Inspects tables, whose rows are too many to name one by one."""

import collections
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from seedbed.data import Source
from seedbed.data.digests import mixed
from seedbed.data.findings import Finding
from seedbed.data.tables.rows import Rows
from seedbed.data.tables.schema import Schema, Target
from seedbed.errors import some_of
from seedbed.inspection.report import SplitReport

_EXAMPLES = 5
_SAMPLES = 3


@runtime_checkable
class _KeepsText(Protocol):
    """A stored table that still has the text of its first rows."""

    def first_cells(self, schema: Schema) -> dict[str, list[str]]: ...


class TableScan(NamedTuple):
    """What was learned from reading the rows of one split."""

    rows: Rows
    digests: np.ndarray
    """A hash of each row's label and of what the model gets from the row."""
    report: SplitReport


def scan_table(rows: Rows, limit: int | None, is_cut: bool) -> TableScan:
    """Hashes and counts up to `limit` rows. `is_cut` says that `rows` may end before its file."""
    count = min(limit or len(rows), len(rows))
    digests = np.zeros(count, np.uint64)
    target = rows.schema.target
    empty = 0
    class_counts = collections.Counter[float]()
    first_slots = [slots.start for slots in rows.schema.code_slots.values()]
    for first, part in itertools.takewhile(lambda each: each[0] < count, rows.stream()):
        part = part[: count - first]
        own = digests[first : first + len(part)]
        floats = np.column_stack([part["label"], part["numbers"]])
        for column in (*floats.view(np.uint32).T, *part["codes"].T):
            own[:] = mixed(own + column + 1)
        if target.type != "number":
            class_counts.update(
                dict(zip(*np.unique(part["label"], return_counts=True), strict=True))
            )
        empty += int(np.isnan(part["numbers"]).sum() + (part["codes"][:, first_slots] == 0).sum())
    classes = {name: int(class_counts[number]) for number, name in enumerate(_classes(target))}
    examples = None if is_cut and count < len(rows) else len(rows)
    report = SplitReport("table", examples, count, 0, classes, {}, {"empty_cells": empty})
    return TableScan(rows, digests, report)


def shared_rows(scans: Mapping[str, TableScan]) -> Iterator[Finding]:
    """Yields a finding for each pair of splits that have rows in common."""
    for (first_name, first), (second_name, second) in itertools.combinations(scans.items(), 2):
        shared = np.flatnonzero(np.isin(second.digests, first.digests))
        if not len(shared):
            continue
        pairs = []
        for index in shared[:_EXAMPLES].tolist():
            original = int((first.digests == second.digests[index]).argmax())
            pairs.append((first.rows.place(original, True), second.rows.place(index, True)))
        examples = some_of([" = ".join(pair) for pair in pairs], separator="; ")
        count = f"{len(shared):,} of the {len(second.digests):,} rows of {second_name}"
        message = f"{first_name.capitalize()} has {count} too, such as {examples}."
        yield Finding("duplicate", message, [*itertools.chain(*pairs)], len(shared))


def first_rows(rows: Rows, stored: Source) -> list[dict[str, Any]]:
    """Returns the first rows as decoded, with each category's text if that is still known."""
    schema = rows.schema
    samples = []
    texts = stored.first_cells(schema) if isinstance(stored, _KeepsText) else {}
    for row in next(rows.stream())[1][:_SAMPLES]:
        sample: dict[str, Any] = {schema.label: _label(row["label"], schema.target)}
        for name, number in zip(schema.number_names, row["numbers"], strict=True):
            sample[name] = None if math.isnan(number) else float(str(number))
        for name, slots in schema.code_slots.items():
            codes, cells = row["codes"][slots], texts.get(name, ())
            text = " ".join(f"{code:08x}" for code in codes if code)
            if row["origin"] < len(cells):
                text = cells[row["origin"]]
            sample[name] = text if codes[0] or schema.prepared else None
        samples.append(sample)
    return samples


def _classes(target: Target) -> tuple[str, ...]:
    return () if target.type == "number" else target.classes or ("0", "1")


def _label(value: np.float32, target: Target) -> str | float:
    if target.type == "number":
        return float(str(value))
    return target.classes[int(value)] if target.classes else int(value)
