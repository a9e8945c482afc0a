"""Keeps the batches of a short run in memory, for the trials that would make the same ones."""

import math
from typing import Any

from seedbed.data.loader import Loaded
from seedbed.inference.network import batch_shapes
from seedbed.training.job import Job

MAX_BYTES = 256 * 2**20
_OVERHEAD = 256
"""The bytes that Python needs for an array, beside its values."""


class KeptBatches:
    """The training batches of each seed, for as long as the trials have one model and one data set.

    A small model spends a third of each step on decoding and augmenting its examples.
    """

    def __init__(self) -> None:
        self._origin: tuple[Any, ...] = ()
        self._by_seed: dict[int, dict[int, Loaded]] = {}

    def offer_to(self, job: Job) -> None:
        """Lets the job's loader reuse batches and add its own, if there is room for all of them."""
        experiment = job.experiment
        steps = job.clock.total_steps
        # The embeddings of a frozen backbone are batches too, and depend on the initial weights.
        origin = (job.train_step, experiment.init, experiment.data, job.records, job.content, steps)
        if origin != self._origin:
            self._origin, self._by_seed = origin, {}
        shapes = batch_shapes(job.train_step.task, experiment.train.batch_size).values()
        size = steps * sum(math.prod(x.shape) * x.dtype.itemsize + _OVERHEAD for x in shapes)
        if experiment.seed in self._by_seed or (len(self._by_seed) + 1) * size <= MAX_BYTES:
            job.loader.kept = self._by_seed.setdefault(experiment.seed, {})
