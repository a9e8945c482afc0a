"""What each command prints on standard output."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from seedbed.cli.scores import print_details, print_main_scores
from seedbed.cli.tables import print_table, setting_text
from seedbed.cli.terminal import folded, printable
from seedbed.scores import Scores, summary, to_json
from seedbed.training.streams import tolerant_streams

if TYPE_CHECKING:
    from seedbed.importers.report import ImportReport
    from seedbed.runs.sources import FolderSource


def print_recipes(recipes: Mapping[str, str]) -> None:
    """Prints each recipe with its description."""
    print_table(list(recipes.items()))


def print_import(report: ImportReport, as_json: bool, arguments: Sequence[str]) -> None:
    """Prints every key of a foreign config, grouped by what became of it, and then its sweep.

    `arguments` are the file, overrides and flags, which the sweep's commands repeat.
    """
    if as_json:
        print(to_json(report.to_tree()))
        return
    print(report.summary())
    for status in ("unsupported", "changed", "mapped", "inert"):
        rows = [
            (x.line, x.key, setting_text(x.value), x.note)
            for x in report.findings
            if x.status == status
        ]
        if rows:
            print(f"\n{status}")
            print_table([("Line", "Key", "Value", "Note"), *rows])
    if report.assumed:
        assumed = [
            (key, setting_text(value), note) for key, (value, note) in report.assumed.items()
        ]
        print("\nassumed, from upstream's defaults")
        print_table([("Key", "Value", "Note"), *assumed])
    if commands := report.sweep_commands(arguments):
        print("\nsweep, as one command for each grid of points; give each its own --out")
        print(printable("\n".join(commands)))


def print_outcome(run: FolderSource) -> None:
    """Prints where training ended, its last scores, and whether a better checkpoint exists."""
    from seedbed.experiment.comparison import comparison_message  # It would slow --help.

    total, rows, status = run.config.clock().total_steps, run.metrics(), run.status()
    step = status["step"]
    state = "Finished" if status["state"] == "finished" else "Stopped"
    with tolerant_streams():  # The run has succeeded, even if nobody reads this.
        print(printable(f"{state} at step {step} of {total}, in {run.path}"))
        print_main_scores([x for x in rows if x["step"] == step and x["split"] != "train"])
        if comparison := comparison_message(run.path, run.config, rows, step):
            print(printable(f"\nOther commands use step {step} by default. {comparison}"))


def print_watched(scores: Scores, as_json: bool) -> None:
    """Prints the scores of one checkpoint as soon as they are known."""
    line = printable(f"step {scores['step']}  {summary(scores)}")
    print(to_json(scores) if as_json else folded(line, sys.stdout), flush=True)


def print_scores(results: Sequence[Scores], as_json: bool) -> None:
    """Prints the sets' scores side by side, and then those that are not single numbers."""
    if as_json:
        print(*map(to_json, results), sep="\n")
        return
    print_main_scores(results)
    for scores in results:
        print_details(scores)


class SamplePrinter:
    """Prints each sample's text, or the file that holds it. The first text may come in pieces."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._streamed = 0

    def stream(self, piece: str) -> None:
        """Prints the next part of the first sample at once."""
        print(_printable_with_tabs(piece), end="", flush=True)
        self._streamed += len(piece)

    def finish(self, samples: Sequence[Scores]) -> None:
        """Prints everything that was not streamed."""
        for sample in samples:
            rest = (sample.get("file") or sample["text"])[self._streamed :]
            print(to_json(sample) if self._as_json else _printable_with_tabs(rest))
            self._streamed = 0


def _printable_with_tabs(text: str) -> str:
    return "\t".join(map(printable, text.split("\t")))
