"""The function behind `seedbed report`."""

import logging
from collections.abc import Sequence

from seedbed.config.trust import trusting
from seedbed.data.python_data import Data, data_path
from seedbed.errors import InputError
from seedbed.experiment.folder import Step
from seedbed.experiment.trial import TrialNote, runs_in
from seedbed.logs import quiet_libraries
from seedbed.reports.groups import grouped, is_one_sweep, rows_of_groups
from seedbed.reports.table import RunLog, best_first, rows_of
from seedbed.scores import Scores
from seedbed.storage import Location, locate
from seedbed.storage.outputs import OutputFile, OutputKind, read_start
from seedbed.storage.stamps import html_stamp

logger = logging.getLogger(__name__)

_STAMP = html_stamp("report")


@quiet_libraries()
def report(
    runs: Sequence[str | Location] | str | Location,
    *,
    output: str | Location | None = None,
    sort: str | None = None,
    data: Data = None,
    step: Step = "last",
    max_examples: int | None = None,
    group: bool | None = None,
    trust_code: bool = False,
) -> list[Scores]:
    """Returns a row for each run, from its log alone. The best is first if `sort` names a score.

    With `output`, it also writes the page there, which runs the model on at most `max_examples` of
    the run's first evaluation set, or of `data`. All scores and results are those of the
    checkpoint `step`. Without a page, "last" stands for the latest evaluation in the log.

    With `group`, each row is a setting, with the mean and spread over its seeds and folds. That is
    the default for a sweep's trials. A folder of runs stands for all of them.
    """
    if isinstance(runs, str | Location):
        runs = [runs]
    if not runs:
        raise InputError("Name at least one run folder.")
    if output is None and not (data is None and max_examples is None):
        raise InputError("--data and --max-examples are for the page. Add -o FILE.html.")
    if max_examples is not None and max_examples < 1:
        raise InputError("--max-examples must be 1 or more.")
    file = None if output is None else _page_file(output)
    paths = list(dict.fromkeys(path for each in runs for path in _runs_at(str(each))))
    if not paths:
        raise InputError("None of these trials has begun to train. Run the sweep again.")
    logs = [RunLog.read(path) for path in paths]
    is_a_sweep = is_one_sweep(logs) and paths != list(map(str, runs))[:1]
    if is_a_sweep and sort is None:
        sort = next(log.trial.sort for log in logs if log.trial)
    if file or step != "last":
        logs = _at(logs, step)
    groups = grouped(logs) if (is_a_sweep if group is None else group) else None
    if sort is not None:
        logs = best_first(logs, sort)
    if file:
        # These are imported late, because the table alone needs no matplotlib.
        from seedbed.reports.models import DataRequest
        from seedbed.reports.page import page

        request = DataRequest(data_path(data), max_examples)
        with trusting(trust_code):
            request.check(logs)
            file.write(_STAMP.added_to(page(logs, sort, request).encode()))
    return rows_of(logs) if groups is None else rows_of_groups(groups, sort)


def _runs_at(path: str) -> list[str]:
    """Returns the runs in a folder of runs, or else the path, unless it is a trial yet to begin."""
    folder = locate(path)
    if not (folder / "config.yaml").is_file() and TrialNote.read(folder):
        return []
    return list(map(str, runs_in(folder))) or [path]


def _at(logs: Sequence[RunLog], step: Step) -> list[RunLog]:
    """Selects each run's checkpoint. It is an error only if every run lacks that one."""
    chosen = [log.at(step) for log in logs]
    missing = [log.missing for log in chosen if log.missing]
    if len(missing) == len(chosen):
        raise InputError("\n".join(missing))
    for reason in missing:
        logger.warning("%s", reason)
    return chosen


def _page_file(output: str | Location) -> OutputFile:
    file = locate(output)
    if file.suffix.lower() not in (".html", ".htm") or file.is_dir():
        raise InputError(f"{output}: -o must name a file that ends in .html, such as report.html.")
    return OutputFile(file, OutputKind("a report", _is_report))


def _is_report(file: Location) -> bool:
    if _STAMP.is_on(file):
        return True
    start = read_start(file, 2**16)  # Seedbed 0.1 stamped nothing, but its pages all start alike.
    is_unstamped = start.startswith(b'<!doctype html>\n<html lang="en"><head>')
    return is_unstamped and b'<body><header><p class="note">Seedbed report</p>' in start
