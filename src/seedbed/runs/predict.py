"""Predictions for files, arrays and tables, through the same preparation as evaluation."""

import os
from collections.abc import Iterator, Sequence, Set
from pathlib import Path
from typing import Any

import jax
import numpy as np

from seedbed.data import Batch, Record, Source
from seedbed.data.loader import Loader
from seedbed.data.tables.rows import Rows
from seedbed.errors import InputError
from seedbed.scores import Scores
from seedbed.seeding import key_data
from seedbed.task import Task
from seedbed.training.experiment import Experiment
from seedbed.training.network import Network
from seedbed.training.state import TrainState

_MAX_FILES, _MAX_ROWS = 64, 4096
"""In a batch."""


def predict_files(
    paths: Sequence[str | Path], experiment: Experiment, network: Network, weights: TrainState
) -> Iterator[Scores]:
    files, task = files_at(paths, network.task), network.task
    for number, file in enumerate(files):
        if (rows := task.rows_in(Path(file))) is None:
            for name, found in predictions_by_file(files[number:], experiment, network, weights):
                yield {"file": name, **_described(found, task)}
            return
        for index, found in _predictions(rows, _MAX_ROWS, experiment, network, weights):
            assert not isinstance(found, str)  # A table is checked whole when it is opened.
            yield {"file": file, "row": index + 1, **task.describe(found)}


def predict_values(
    values: Any, experiment: Experiment, network: Network, weights: TrainState
) -> Iterator[Scores]:
    source = network.task.examples_in(values)
    limit = _MAX_ROWS if isinstance(source, Rows) else _MAX_FILES
    return (
        {"index": index, **_described(found, network.task)}
        for index, found in _predictions(source, limit, experiment, network, weights)
    )


def prepared(inputs: Any, experiment: Experiment, task: Task) -> Batch:
    """All of `inputs` as one batch of evaluation."""
    if (paths := as_paths(inputs)) is None:
        sources = [task.examples_in(inputs)]
    else:
        files = files_at(paths, task)
        sources = [task.rows_in(Path(x)) or _Inputs([x], task) for x in files]
    batches = []
    for source in filter(len, sources):
        loader = Loader(source, task.for_evaluation(), experiment.seed, len(source))
        with loader.evaluation() as only:
            batch, causes = next(only)
        for index, cause in causes.items():
            raise InputError(f"{source.place(index)} {cause}.")
        batches.append(batch)
    if not batches:
        raise InputError("There is nothing to prepare. Give files, arrays or a table.")
    return {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}


def as_paths(inputs: Any) -> Sequence[str | Path] | None:
    """None for arrays and tables."""
    if isinstance(inputs, str | os.PathLike):
        return [os.fspath(inputs)]
    is_column = len(getattr(inputs, "shape", ())) == 1  # Of NumPy or pandas.
    if not (is_column or isinstance(inputs, Sequence | Set)):
        return None
    are_paths = [isinstance(each, str | os.PathLike) for each in inputs]
    if any(are_paths) and not all(are_paths):
        raise InputError("Give files or arrays, not both at once.")
    return list(inputs) if all(are_paths) else None


def predictions_by_file(
    paths: Sequence[str | Path], experiment: Experiment, network: Network, weights: TrainState
) -> Iterator[tuple[str, dict[str, np.ndarray] | str]]:
    """Each file with its row of the task's predictions, or with why it cannot be read."""
    files = files_at(paths, network.task)
    inputs = _Inputs(files, network.task)
    for index, found in _predictions(inputs, _MAX_FILES, experiment, network, weights):
        yield files[index], found


def _predictions(
    source: Source, limit: int, experiment: Experiment, network: Network, weights: TrainState
) -> Iterator[tuple[int, dict[str, np.ndarray] | str]]:
    if not len(source):
        return
    task, key = network.task.for_evaluation(), key_data(experiment.seed, "evaluation")
    # Powers of two, so that few sizes are ever compiled.
    fitting = min(1 << (len(source) - 1).bit_length(), limit)
    size = min(experiment.eval_batch_size, fitting)
    loader = Loader(source, task, experiment.seed, size, experiment.data.workers)
    with loader.evaluation() as batches:
        for batch, causes in batches:
            found = jax.device_get(network.predict_step(weights, batch, key))
            for row, index in enumerate(batch["id"].tolist()):
                if index in causes:
                    yield index, causes[index]
                elif batch["valid"][row]:
                    yield index, {name: column[row] for name, column in found.items()}


def _described(found: dict[str, np.ndarray] | str, task: Task) -> Scores:
    return {"error": found} if isinstance(found, str) else task.describe(found)


def files_at(paths: Sequence[str | Path], task: Task) -> list[str]:
    return [file for path in paths for file in _expand(path, task)]


def _expand(path: str | Path, task: Task) -> list[str]:
    if not os.path.isdir(path):
        return [str(path)]
    if files := task.input_files(Path(path)):
        return files
    raise InputError(f"{path}: holds no files that this run can predict for.")


class _Inputs(Source):
    def __init__(self, files: Sequence[str], task: Task) -> None:
        self._files, self._task = files, task

    def __len__(self) -> int:
        return len(self._files)

    def read(self, index: int) -> Record:
        return self._task.read_input(Path(self._files[index]))

    def place(self, index: int) -> str:
        return self._files[index]
