"""Carries out `predict`: finds the inputs, and sends the results where the options ask."""

import functools
from collections.abc import Iterator, KeysView, Sequence, ValuesView
from pathlib import Path
from typing import Any, NamedTuple

from seedbed.data import Record
from seedbed.errors import InputError, require_extra
from seedbed.experiment.config import Experiment
from seedbed.inference.evaluation import network_for
from seedbed.inference.inputs import as_paths, files_at
from seedbed.inference.predictor import Predictor
from seedbed.runs.destinations import checked_file, checked_folder
from seedbed.scores import Scores
from seedbed.storage import Location, locate
from seedbed.task import HasThreshold, OutputRequest, ReportsPredictions, TableTask
from seedbed.task.embedding import EMBEDDING

_WITHOUT_A_HEAD = ("file", "index", "error", EMBEDDING)
_TABLE_SUFFIXES = (".csv", ".parquet")


class PredictOptions(NamedTuple):
    """The keywords of `seedbed.predict` that say what becomes of the results."""

    output: str | Location | None
    min_score: float | None
    ids_from: str | Path | None
    keep: Sequence[str]


def predict_each(
    predictor: Predictor, config: Experiment, files: Any, options: PredictOptions, has_head: bool
) -> Iterator[Scores]:
    """Checks the options, and returns an iterator that predicts and writes as it goes."""
    task = predictor.task
    inputs = list(files) if isinstance(files, Iterator | KeysView | ValuesView) else files
    paths = as_paths(inputs)
    found = files_at(paths or (), task)
    near: dict[str, Any] = {"data": config.data, "inputs": [*(paths or ()), *found]}
    table, output = _table_or_other_output(predictor, options)
    if table is not None and isinstance(task, TableTask):
        from seedbed.runs.scored_tables import write_predictions  # It needs pyarrow.

        return iter(write_predictions(predictor, found, checked_file(table, **near), options.keep))
    if options.keep:
        raise InputError("--keep copies a table's columns into its predictions. Add -o FILE.")
    if output is not None and paths is None:
        raise InputError("`output` names its pictures after files. Give paths, not arrays.")

    predictor = _reporting_down_to(options.min_score, predictor, config)
    pairs: Iterator[tuple[Scores, Record | None]]
    if paths is None:
        pairs = ((each, None) for each in predictor.predict_values(inputs))
    else:
        pairs = predictor.predict_files(found, keep_records=output is not None)
    results: Iterator[Scores]
    if isinstance(task, ReportsPredictions):
        checks = (functools.partial(check, **near) for check in (checked_folder, checked_file))
        request = OutputRequest(found, output, options.min_score, options.ids_from, *checks)
        results = task.report_predictions(request, pairs)
    elif has_head:
        results = (result for result, _ in pairs)
    else:
        results = ({key: x[key] for key in _WITHOUT_A_HEAD if key in x} for x, _ in pairs)
    if table is None:
        return results
    from seedbed.runs.result_tables import ResultTable  # It needs pyarrow.

    return ResultTable(checked_file(table, **near), task, found).writing(results)


def _table_or_other_output(
    predictor: Predictor, options: PredictOptions
) -> tuple[Location | None, Location | None]:
    """Returns `-o` as a table, which any task can fill, or as something for the task to write."""
    output = None if options.output is None else locate(options.output)
    is_table = output is not None and output.suffix.lower() in _TABLE_SUFFIXES
    if not isinstance(predictor.task, ReportsPredictions):
        if (options.min_score, options.ids_from) != (None, None):
            raise InputError("The model is no detector, which --min-score and --ids-from need.")
        if output is not None and not is_table:
            raise InputError(
                f"{output}: give -o a name that ends in .csv or .parquet. The model is no "
                "detector, which a folder needs."
            )
    if not is_table:
        return None, output
    require_extra("tables", f"{output}: writing a table", "pyarrow")
    return output, None


def _reporting_down_to(
    min_score: float | None, predictor: Predictor, config: Experiment
) -> Predictor:
    """Makes `--min-score` give what `eval` counted at that threshold."""
    task = predictor.task
    if min_score is None or not isinstance(task, HasThreshold):
        return predictor
    lowered = task.reporting_down_to(min_score)
    if lowered is task:
        return predictor
    return predictor.with_network(network_for(config, predictor.network.layout, lowered))
