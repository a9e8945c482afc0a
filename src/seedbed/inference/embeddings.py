"""A split's embeddings, computed once, as a source that the task's head can read."""

from typing import Any

import numpy as np
from jax import Array

from seedbed.checkpoints.state import TrainState
from seedbed.data import Batch, Example, Fetch, Record, Source
from seedbed.data.loader import Loaded, Loader, Workers
from seedbed.devices.pending import Pending, read_one_behind
from seedbed.errors import UnreadableRecordError
from seedbed.inference.network import Network
from seedbed.seeding import key_data
from seedbed.task import Task
from seedbed.task.embedding import EMBEDDING


class EmbeddedSource(Source):
    """Holds the examples of `head`, which are another source's with their inputs embedded.

    `network` is the whole model. With `training`, inputs are prepared as training prepares them.
    It holds nothing until `fill` is called.
    """

    def __init__(self, source: Source, network: Network, head: Task, training: bool) -> None:
        self._source = source
        self._network = network
        self._head = head
        self._training = training
        self._columns: Batch = {}
        self._unreadable: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self._source)

    def read(self, index: int) -> Record:
        if index in self._unreadable:
            raise UnreadableRecordError(self._unreadable[index])
        return {name: column[index] for name, column in self._columns.items()}

    def shuffled(self, seed: int, epoch: int, offsets: np.ndarray) -> np.ndarray | None:
        return self._source.shuffled(seed, epoch, offsets)

    def fill(self, weights: TrainState, batch_size: int, workers: Workers) -> None:
        """Embeds every record, unless that has been done. Every host must call it.

        The batches are always the same, so a resumed run gets the same embeddings bit for bit.
        """
        if self._columns:
            return
        network, layout = self._network, self._network.layout
        blank = self._head.blank_example()
        size = layout.padded(min(batch_size, len(self)))
        key: Any = key_data(0, "evaluation")  # No draw reaches an embedding that is kept.

        def embed(weights: TrainState, batch: Batch) -> dict[str, Array]:
            found = network.predictions_with_embedding(weights, batch, key)
            embedded = batch | {EMBEDDING: found[EMBEDDING]}
            return {name: embedded[name] for name in blank}

        compiled = network.jit(embed, out_shardings=layout.replicated)

        def launch(loaded: Loaded) -> tuple[dict[int, str], Pending[Batch]]:
            placed = layout.place_batch(loaded.batch, size)
            return loaded.unreadable, Pending(compiled(weights, placed))

        task = _AsInTraining(network.task) if self._training else network.task
        loader = Loader(self._source, task, 0, size, workers, layout.own_rows(size))
        columns = {name: np.empty((len(self), *x.shape), x.dtype) for name, x in blank.items()}
        with loader.evaluation() as batches:
            for number, (causes, found) in enumerate(read_one_behind(map(launch, batches))):
                self._unreadable |= causes
                for name, column in columns.items():
                    rows = column[number * size : (number + 1) * size]
                    rows[:] = found[name][: len(rows)]
        for shared in layout.hosts.share(list(self._unreadable.items()) or None):
            self._unreadable |= dict(shared or ())
        self._columns = columns


class _AsInTraining:
    """Prepares the examples of a pass in order, which is evaluation's, as training would."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.image_decoding = task.image_decoding

    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        return self._task.example(fetch, index, rng, True)

    def finish_batch(self, batch: Batch, training: bool) -> Batch:
        return self._task.finish_batch(batch, True)

    def blank_example(self) -> Example:
        return self._task.blank_example()

    def fake_example(self, rng: np.random.Generator) -> Example:
        return self._task.fake_example(rng)

    def fake_batch(self, rng: np.random.Generator, size: int) -> Batch | None:
        return self._task.fake_batch(rng, size)
