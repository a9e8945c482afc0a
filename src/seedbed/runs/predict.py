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

_MAX_BATCH_SIZE = 64


def predict_files(
    paths: Sequence[str | Path], experiment: Experiment, network: Network, weights: TrainState
) -> Iterator[Scores]:
    for file, found in predictions_by_file(paths, experiment, network, weights):
        described = {"error": found} if isinstance(found, str) else network.task.describe(found)
        yield {"file": file, **described}


def predictions_by_file(
    paths: Sequence[str | Path], experiment: Experiment, network: Network, weights: TrainState
) -> Iterator[tuple[str, dict[str, np.ndarray] | str]]:
    """Each file with its row of the task's predictions, or with why it cannot be read."""
    task, key = network.task, key_data(experiment.seed, "evaluation")
    files = files_at(paths, task)
    # Powers of two, so that few sizes are ever compiled.
    fitting = min(1 << max(len(files) - 1, 0).bit_length(), _MAX_BATCH_SIZE)
    size = min(experiment.eval_batch_size, fitting)
    loader = Loader(_Inputs(files, task), task, experiment.seed, size, experiment.data.workers)
    with loader.evaluation() as batches:
        for batch, causes in batches:
            found = jax.device_get(network.predict_step(weights, batch, key))
            for row, index in enumerate(batch["id"].tolist()):
                if index in causes:
                    yield files[index], causes[index]
                elif batch["valid"][row]:
                    yield files[index], {name: column[row] for name, column in found.items()}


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
