"""The public function."""

import os
from collections.abc import Sequence
from pathlib import Path

from seedbed.errors import InputError
from seedbed.reports.table import RunLog, best_first, rows_of
from seedbed.scores import Scores
from seedbed.storage import Location, locate, write_text
from seedbed.training.folder import Step


def report(
    runs: Sequence[str | Location] | str | Location,
    *,
    output: str | Location | None = None,
    sort: str | None = None,
    data: str | Path | None = None,
    step: Step = "last",
    max_examples: int | None = None,
) -> list[Scores]:
    """A row for each run, from its log alone; the best first, if `sort` names a score.

    With `output`, it also writes the page there. That runs the checkpoint of `step` on at most
    `max_examples` of the run's first evaluation set, or of `data`.
    """
    paths = list(dict.fromkeys(map(str, [runs] if isinstance(runs, str | Location) else runs)))
    if not paths:
        raise InputError("Name at least one run folder.")
    if output is None and (data, step, max_examples) != (None, "last", None):
        raise InputError("--data, --step and --max-examples are for the page. Add -o FILE.html.")
    if max_examples is not None and max_examples < 1:
        raise InputError("--max-examples must be 1 or more.")
    logs = [RunLog.read(path) for path in paths]
    logs = logs if sort is None else best_first(logs, sort)
    if output is not None:
        from seedbed.reports.page import page  # The table alone needs no matplotlib.
        from seedbed.reports.panels import Request

        request = Request(data, step, max_examples)
        request.check(logs)
        write_text(_prepared(output), page(logs, sort, request))
    return rows_of(logs)


def _prepared(output: str | Location) -> Location:
    """The suffix keeps a slip from replacing a config, a log or a checkpoint."""
    file = locate(output)
    if file.suffix.lower() not in (".html", ".htm") or file.is_dir():
        raise InputError(f"{output}: -o must name a file that ends in .html, such as report.html.")
    if isinstance(file, Path):
        nearest = next(folder for folder in file.absolute().parents if folder.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError(f"{nearest}: is no folder that can be written. Choose another -o.")
        file.parent.mkdir(parents=True, exist_ok=True)
    return file
