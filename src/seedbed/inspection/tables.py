"""The same questions for tables, whose rows are too many to name one by one."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from seedbed.data import Source
from seedbed.data.digests import mixed
from seedbed.data.findings import Finding
from seedbed.data.tables.rows import Rows
from seedbed.data.tables.schema import Schema
from seedbed.errors import some_of
from seedbed.inspection.report import SplitReport

_EXAMPLES, _SAMPLES = 5, 3


class TableScan(NamedTuple):
    rows: Rows
    digests: np.ndarray
    """Of what the model gets from a row, and its label."""
    report: SplitReport


def scan_table(rows: Rows, limit: int | None, is_cut: bool) -> TableScan:
    count = min(limit or len(rows), len(rows))
    digests, clicks, empty = np.zeros(count, np.uint64), 0, 0
    for first, part in itertools.takewhile(lambda each: each[0] < count, rows.stream()):
        part = part[: count - first]
        own = digests[first : first + len(part)]
        floats = np.column_stack([part["label"], part["numbers"]])
        for column in (*floats.view(np.uint32).T, *part["codes"].T):
            own[:] = mixed(own + column + 1)
        clicks += int(part["label"].sum())
        empty += int(np.isnan(part["numbers"]).sum() + (part["codes"] == 0).sum())
    classes = {"0": count - clicks, "1": clicks}
    examples = None if is_cut and count < len(rows) else len(rows)
    report = SplitReport("table", examples, count, 0, classes, {}, {"empty_cells": empty})
    return TableScan(rows, digests, report)


def shared_rows(scans: Mapping[str, TableScan]) -> Iterator[Finding]:
    for (earlier, a), (later, b) in itertools.combinations(scans.items(), 2):
        if len(shared := np.flatnonzero(np.isin(b.digests, a.digests))):
            pairs = [
                (
                    a.rows.place(int((a.digests == b.digests[n]).argmax()), True),
                    b.rows.place(n, True),
                )
                for n in shared[:_EXAMPLES].tolist()
            ]
            examples = some_of([" = ".join(pair) for pair in pairs], separator="; ")
            count = f"{len(shared):,} of the {len(b.digests):,} rows of {later}"
            message = f"{earlier.capitalize()} has {count} too, such as {examples}."
            yield Finding("duplicate", message, [*itertools.chain(*pairs)], len(shared))


def roles_in(schema: Schema) -> dict[str, str]:
    return (
        dict.fromkeys(filter(None, schema.order), "ignored")
        | dict.fromkeys(filter(None, [schema.time]), "time")
        | dict.fromkeys(schema.numeric, "numeric")
        | dict.fromkeys(schema.categorical, "categorical")
        | {schema.label: "label"}
    )


def first_rows(rows: Rows, stored: Source) -> list[dict[str, Any]]:
    """As decoded, but with a category's text in place of its code where that is at hand."""
    schema, samples = rows.schema, []
    texts = stored.first_cells(schema) if hasattr(stored, "first_cells") else {}
    for row in next(rows.stream())[1][:_SAMPLES]:
        sample: dict[str, Any] = {schema.label: int(row["label"])}
        for name, number in zip(schema.numeric, row["numbers"], strict=True):
            sample[name] = None if math.isnan(number) else float(str(number))
        for name, code in zip(schema.categorical, row["codes"], strict=True):
            cells = texts.get(name, ())
            text = cells[row["origin"]] if row["origin"] < len(cells) else f"{code:08x}"
            sample[name] = text if code or schema.prepared else None
        samples.append(sample)
    return samples
