"""The `seedbed report` command, which compares runs."""

from collections.abc import Sequence
from typing import Annotated

import typer

import seedbed
from seedbed.cli.options import Data, Json, Step, TrustCode, checkpoint_step
from seedbed.cli.sweep import print_settings
from seedbed.cli.tables import print_table, setting_text
from seedbed.cli.terminal import printable
from seedbed.scores import Scores, coverage, to_json

_MAX_SCORES = 3
_MAX_SETTINGS = 4


def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Runs, or folders of runs.")],
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE.html", help="Default: report.html; none with --json."
        ),
    ] = None,
    json: Json = False,
    sort: Annotated[
        str | None, typer.Option(metavar="METRIC", help="Put the best run by this score first.")
    ] = None,
    group: Annotated[
        bool | None,
        typer.Option(
            help="Average the runs that differ only in seed or fold. Default: for a sweep."
        ),
    ] = None,
    data: Data = None,
    step: Step = "last",
    max_examples: Annotated[
        int | None,
        typer.Option(metavar="N", help="Run each model on at most N examples. Default: by task."),
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Compare runs in a table, and on one HTML page with curves and each model's mistakes."""
    if output is None and not json:
        output = "report.html"
    rows = seedbed.report(
        runs,
        output=output,
        sort=sort,
        data=data,
        step=checkpoint_step(step),
        max_examples=max_examples,
        group=group,
        trust_code=trust_code,
    )
    if json:
        print(*map(to_json, rows), sep="\n")
        return
    if "runs" in rows[0]:
        print_settings(rows)
    else:
        _print_runs(rows, (sort or "").partition(":")[0])
        _print_remarks(rows)
    print(printable(f"\nWrote {output}"))


def _print_runs(rows: Sequence[Scores], first: str) -> None:
    """Prints a table of the runs, with the score `first` ahead of the other scores."""
    scores: dict[str, float] = {}
    for row in rows:
        scores |= {name: value for name, value in row.items() if isinstance(value, float)}
    names = ["run", "state", "step", *sorted(scores, key=lambda name: name != first)[:_MAX_SCORES]]
    keys = list(rows[0]["settings"])
    lines = [
        (
            *map(row.get, names),
            *(setting_text(row["settings"][key]) for key in keys[:_MAX_SETTINGS]),
        )
        for row in rows
    ]
    print_table([(*names, *keys[:_MAX_SETTINGS]), *lines])
    if len(keys) > _MAX_SETTINGS:
        print(f"The page has all {len(keys)} settings that differ.")


def _print_remarks(rows: Sequence[Scores]) -> None:
    """Notes any partial or overlapping evaluation set, and any better checkpoint."""
    for row in rows:
        if row.get("overlap") or (row["examples"] or 0) < (row.get("total") or 0):
            print(printable(f"{row['run']}: Scored on {coverage(row)}."))
        if "comparison" in row:
            print(printable(f"{row['run']}: {row['comparison']}"))
