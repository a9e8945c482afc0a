"""The part of the page that runs each model, and shows the panels that its task returns."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from seedbed.api import load
from seedbed.config.stored import Placeholder
from seedbed.data.image_decoding import decoding_as
from seedbed.data.snapshots import shown
from seedbed.errors import DataError, InputError, explained, some_of
from seedbed.experiment.folder import RunFolder, Step
from seedbed.inference.evaluation import Evaluation
from seedbed.plurals import counted
from seedbed.reports.markup import Html, note, section, warning
from seedbed.reports.rendering import render
from seedbed.reports.table import RunLog
from seedbed.runs import Run
from seedbed.task import ReportsResults, ReportsSamples, Sample, SampleRequest, TaskConfig

logger = logging.getLogger(__name__)

MAX_RUNS = 4


class DataRequest(NamedTuple):
    """The options that choose the data that the models are run on."""

    data: str | Path | None = None
    max_examples: int | None = None

    def check(self, logs: Sequence[RunLog]) -> None:
        """Raises InputError if an option is given although no run's page reads data."""
        if self.data is None and self.max_examples is None:
            return
        if not any(_may_implement(log, ReportsResults) for log in logs):
            raise InputError("This task's page reads no data. Leave out --data and --max-examples.")


def model_sections(logs: Sequence[RunLog], request: DataRequest) -> Iterator[Html]:
    """Yields a section for each of the first few runs whose task has report panels."""
    with_panels = [
        log
        for log in logs
        if not log.missing and _may_implement(log, ReportsResults, ReportsSamples)
    ]
    for log in with_panels[:MAX_RUNS]:
        yield section(f"Model of {log.name}", *_panels_or_warning(log, request))
    if rest := [log.name for log in with_panels[MAX_RUNS:]]:
        yield note(f"Only the first {MAX_RUNS} models are run, and not those of {some_of(rest)}.")


def _task_of(log: RunLog) -> TaskConfig:
    """Returns the run's task config, and imports it if it is a user's and is trusted."""
    if isinstance(log.config.task, Placeholder):
        return RunFolder(log.name).read_model_config().task
    return log.config.task


def _may_implement(log: RunLog, *protocols: type) -> bool:
    try:
        return isinstance(_task_of(log), protocols)
    except InputError:  # It cannot be imported, and its section of the page will say why.
        return True


def _panels_or_warning(log: RunLog, request: DataRequest) -> Iterator[Html]:
    """Yields the run's panels. If they fail, a warning takes their place and the page goes on."""
    try:
        yield from _panels(log, request)
    except Exception as error:
        if isinstance(error, DataError) and request.data is not None:
            raise
        if known := explained(error):
            reason = str(known)
            if isinstance(error, DataError) and "--data" not in reason:
                reason += " To give other data, add --data PATH."
        elif log.config.task.type_name() not in TaskConfig.types:
            # A subclass inherits its base's panels, although it may predict something else.
            reason = (
                f"The panels of {log.config.task.type_name()} raised {error!r}. If it predicts "
                "something other than its base class, give it report panels of its own."
            )
        else:
            raise
        logger.warning(
            "The page has only the curves of %s. %s", log.name, reason, exc_info=not known
        )
        yield warning(f"The model's results are missing. {reason}")


def _panels(log: RunLog, request: DataRequest) -> Iterator[Html]:
    task = _task_of(log)
    step: Step = "last" if log.checkpoint is None else log.checkpoint
    if isinstance(task, ReportsResults):
        limit = task.max_report_examples
        limit = request.max_examples or min(limit, log.config.eval.max_examples or limit)
        run = load(log.name, f"eval.max_examples={limit}", step=step)
        split = run.evaluator(log.main_set if request.data is None else None, request.data)
        if split.source.is_fake:
            raise DataError("The run was trained on fake data.")
        logger.info(
            "Running the model on %s of %s.", counted(len(split.source), "example"), split.name
        )
        origin = "" if request.data is None else f" in {shown(request.data)}"
        yield note(f"{_weights(run)}, on {split.name}{origin}: {_extent(run, split)}.")
        scored = split.task_config
        assert isinstance(scored, ReportsResults)
        with decoding_as(scored.image_decoding):
            panels = list(render(scored.report_panels(split)))
        yield from panels
    if isinstance(task, ReportsSamples):
        run = load(log.name, step=step)

        def draw(options: SampleRequest) -> list[Sample]:
            return run.sample(**dataclasses.asdict(options))

        yield from render(task.sample_panels(draw, _weights(run)))


def _extent(run: Run, split: Evaluation) -> str:
    """Says how much of the evaluation set the model is run on."""
    count = len(split.source)
    if count < split.total:
        extent = (
            f"a fixed random sample of {count:,} of {split.total:,} examples, which is the "
            "limit (--max-examples)"
        )
    else:
        limit = run.config.eval_set(split.name).max_examples
        extent = f"all {count:,} examples (the limit is {limit:,})"
    if overlap := split.overlap():
        extent += f", {overlap:,} of them also in training"
    return extent


def _weights(run: Run) -> str:
    kind = "averaged" if run.weights == "ema" else "raw"
    return f"The {kind} weights of step {run.step:,}"
