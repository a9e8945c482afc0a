"""The `seedbed data` command, which describes a data set and lists its faults."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

import seedbed
from seedbed.cli.options import (
    Allow,
    AsUpstream,
    Base,
    Overrides,
    TrustCode,
    import_keywords,
    within_limits,
)
from seedbed.cli.tables import print_table
from seedbed.cli.terminal import printable
from seedbed.errors import some_of
from seedbed.scores import to_json

if TYPE_CHECKING:
    from seedbed.data.findings import Finding
    from seedbed.inspection import DataReport
    from seedbed.inspection.report import SplitReport

_MAX_CLASSES = 30
_MAX_FINDINGS = 20
_TITLES = {
    "refusal": "Refusals",
    "unreadable": "Unreadable",
    "duplicate": "Duplicates across splits",
    "bad_label": "Bad labels",
    "bad_box": "Boxes that are clipped or dropped",
    "bad_row": "Bad rows",
    "bad_pixels": "Pixels that lose their meaning",
    "repeat": "Repeats within a split",
    "left_out": "Left out",
}
_ALWAYS_PRINTED = ("unreadable", "duplicate", "bad_label")


def inspect_data(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A data set, as for `train --data`.")],
    overrides: Overrides = None,
    config: Annotated[
        str | None,
        typer.Option(
            "--config",
            metavar="CONFIG",
            help="Read and augment as this config does. Default: the data's usual recipe.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The contact sheet. Default: contact_sheet.png."
        ),
    ] = None,
    max_examples: Annotated[
        int | None, typer.Option(metavar="N", help="Decode at most N records of each split.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    base: Base = None,
    allow: Allow = None,
    as_upstream: AsUpstream = False,
    trust_code: TrustCode = False,
) -> None:
    """Describe a data set, list what is wrong with it, and draw augmented examples."""
    report = seedbed.inspect_data(
        path,
        *overrides or (),
        config=config and within_limits(config),
        output=output,
        max_examples=max_examples,
        trust_code=trust_code,
        **import_keywords(base, allow, as_upstream),
    )
    if json:
        print(to_json(report.to_tree()))
        return
    for section in (_print_outline, _print_splits, _print_classes, _print_samples):
        section(report)
    _print_findings(report.findings)


def _print_outline(report: DataReport) -> None:
    formats = dict.fromkeys(split.format for split in report.splits.values())
    rows: list[tuple[str, object]] = [("Data", report.path), ("Kind", report.kind)]
    rows.append(("Format", ", ".join(formats)))
    rows += [("Recipe", report.recipe), ("Contact sheet", report.contact_sheet)]
    for role in dict.fromkeys(report.columns.values()):
        names = [name for name in report.columns if report.columns[name] == role]
        rows.append((role.capitalize(), some_of(names, _MAX_CLASSES)))
    if report.is_partial:
        rows.append(("Note", "Only a part was read, and the rest may have faults too."))
    print_table([row for row in rows if row[1]])


def _print_splits(report: DataReport) -> None:
    columns = [_split_column(split, report.is_partial) for split in report.splits.values()]
    names = dict.fromkeys(itertools.chain(*columns))
    rows = []
    for name in names:
        rows.append((name.replace("_", " "), *(_count(column.get(name)) for column in columns)))
    print()
    print_table([("Split", *report.splits), *rows])


def _split_column(split: SplitReport, is_partial: bool) -> dict[str, Any]:
    column: dict[str, Any] = {"examples": split.examples}
    if is_partial:
        column["read"] = split.read
    column |= split.totals
    for name, (low, median, high) in split.sizes.items():
        column[name] = f"{low:,} to {high:,}, median {median:,}" if low < high else f"{low:,}"
    return column


def _print_classes(report: DataReport) -> None:
    counts = [split.classes for split in report.splits.values()]
    names = list(dict.fromkeys(itertools.chain(*counts)))
    if not names:
        return
    print()
    if len(names) > _MAX_CLASSES:
        half = _MAX_CLASSES // 2
        print(f"The {half} largest and the {half} smallest classes; --json has all {len(names):,}:")
        names.sort(key=lambda name: -counts[0].get(name, 0))
        names = names[:half] + names[-half:]
    totals = [max(sum(each.values()), 1) for each in counts]
    columns = [
        [f"{each.get(name, 0):,} ({each.get(name, 0) / total:.1%})" for name in names]
        for each, total in zip(counts, totals, strict=True)
    ]
    print_table([("Class", *report.splits), *zip(names, *columns, strict=True)])


def _print_samples(report: DataReport) -> None:
    if report.samples:
        rows = [
            [f"{x:.7g}" if isinstance(x, float) else x for x in each.values()]
            for each in report.samples
        ]
        print()
        print_table([list(report.samples[0]), *rows])


def _print_findings(findings: Sequence[Finding]) -> None:
    for kind, title in _TITLES.items():
        own = [each for each in findings if each.kind == kind]
        if own or kind in _ALWAYS_PRINTED:
            count = f"{len(own):,}" if own else "none"
            print(f"\n{title}: {count}")
        for each in own[:_MAX_FINDINGS]:
            mark = "!" if each.is_refused else " "
            print(f"{mark} " + printable(each.message).replace("\n", "\n  "))
        if len(own) > _MAX_FINDINGS:
            print(f"  And {len(own) - _MAX_FINDINGS:,} more, which --json lists.")
    if any(each.is_refused for each in findings):
        print("\nTraining or scoring would stop at what is marked with !.")


def _count(value: Any) -> Any:
    return f"{value:,}" if isinstance(value, int) else value
