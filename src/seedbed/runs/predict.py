"""Predictions for files, through the same preparation as evaluation."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from seedbed.data import Record, Source
from seedbed.data.loader import Loader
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
                described = {"error": found} if isinstance(found, str) else task.describe(found)
                yield {"file": name, **described}
            return
        for index, found in _predictions(rows, _MAX_ROWS, experiment, network, weights):
            assert not isinstance(found, str)  # A table is checked whole when it is opened.
            yield {"file": file, "row": index + 1, **task.describe(found)}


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
    task, key = network.task.for_evaluation(), key_data(experiment.seed, "evaluation")
    # Powers of two, so that few sizes are ever compiled.
    fitting = min(1 << max(len(source) - 1, 0).bit_length(), limit)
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
