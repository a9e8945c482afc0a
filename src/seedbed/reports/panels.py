"""The part of the page that needs a run's model: which task gets what, and how much work."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from seedbed.api import load
from seedbed.errors import DataError, InputError, explained, some_of
from seedbed.experiment.folder import Step
from seedbed.inference.evaluation import Evaluation
from seedbed.reports import classifier, detector, ranker, samples
from seedbed.reports.markup import Html, note, section, warning
from seedbed.reports.table import RunLog
from seedbed.runs import Run

logger = logging.getLogger(__name__)

MAX_RUNS = 4


class _Family(NamedTuple):
    panel: Callable[[Run, Evaluation], Iterator[Html]]
    max_examples: int


# By name and not by class, since a user's subclass may predict something else.
_FAMILIES = {
    "classification": _Family(classifier.panel, 5_000),
    "video": _Family(classifier.panel, 200),
    **dict.fromkeys(("retinanet", "mask_rcnn", "yolo"), _Family(detector.panel, 500)),
    "ranking": _Family(ranker.panel, 200_000),
}


class Request(NamedTuple):
    data: str | Path | None = None
    max_examples: int | None = None

    def check(self, logs: Sequence[RunLog]) -> None:
        reads_data = any(_kind(log) in _FAMILIES for log in logs)
        if (self.data, self.max_examples) != (None, None) and not reads_data:
            raise InputError("This task's page reads no data. Leave out --data and --max-examples.")


def panels(logs: Sequence[RunLog], request: Request) -> Iterator[Html]:
    wanting = list(filter(_has_panel, (log for log in logs if not log.missing)))
    for log in wanting[:MAX_RUNS]:
        yield section(f"Model of {log.name}", *_panel_or_why_not(log, request))
    if rest := [log.name for log in wanting[MAX_RUNS:]]:
        yield note(f"Only the first {MAX_RUNS} models are run, and not those of {some_of(rest)}.")


def _panel_or_why_not(log: RunLog, request: Request) -> Iterator[Html]:
    try:
        yield from _panel(log, request)
    except Exception as error:
        is_of_data = isinstance(error, DataError)
        if not (known := explained(error)) or (is_of_data and request.data is not None):
            raise
        cure = " To give other data, add --data PATH." * (is_of_data and "--data" not in str(known))
        logger.warning("The page has only the curves of %s. %s%s", log.name, known, cure)
        yield warning(f"The model's results are missing. {known}{cure}")


def _panel(log: RunLog, request: Request) -> Iterator[Html]:
    step: Step = "last" if log.checkpoint is None else log.checkpoint
    if not (family := _FAMILIES.get(_kind(log))):
        run = load(log.name, step=step)
        yield from samples.panel(run, _weights(run))
        return
    bound = request.max_examples or min(family.max_examples, log.config.eval.max_examples or 2**63)
    run = load(log.name, f"eval.max_examples={bound}", step=step)
    evaluator = run.evaluator(log.main_set if request.data is None else None, request.data)
    if evaluator.source.is_fake:
        raise DataError("The run was trained on fake data.")
    count, limit = len(evaluator.source), run.config.eval_set(evaluator.name).max_examples
    if count < evaluator.total:
        extent = (
            f"a fixed random sample of {count:,} of {evaluator.total:,} examples, which is the "
            "bound (--max-examples)"
        )
    else:
        extent = f"all {count:,} examples (the bound is {limit:,})"
    if overlap := evaluator.overlap():
        extent += f", {overlap:,} of them also in training"
    logger.info("Running it on %s examples of %s.", f"{count:,}", evaluator.name)
    origin = "" if request.data is None else f" in {request.data}"
    yield note(f"{_weights(run)}, on {evaluator.name}{origin}: {extent}.")
    yield from family.panel(run, evaluator)


def _weights(run: Run) -> str:
    return f"The {'averaged' if run.weights == 'ema' else 'raw'} weights of step {run.step:,}"


def _kind(log: RunLog) -> str:
    return log.config.task.type_name()


def _has_panel(log: RunLog) -> bool:
    return _kind(log) in (*_FAMILIES, "sequence")
