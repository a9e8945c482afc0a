"""A task with its weights, and the one loop that predicts."""

import collections
import copy
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from seedbed.checkpoints.state import TrainState, check_shapes, from_named_arrays, with_shardings
from seedbed.data import Batch, Record, Source
from seedbed.data.image_decoding import decoding_as
from seedbed.data.in_memory import Records
from seedbed.data.loader import Loaded, Loader, default_workers
from seedbed.devices.pending import Pending, read_one_behind
from seedbed.errors import InputError, UnreadableRecordError
from seedbed.inference.inputs import InputFiles, as_paths, files_at
from seedbed.inference.label_sets import LabelSets
from seedbed.inference.network import Network, batch_shapes, wrap_key
from seedbed.nn import Arrays
from seedbed.scores import Scores
from seedbed.seeding import key_data
from seedbed.task import BoundModel, PredictsByFrame, Task
from seedbed.task.embedding import EMBEDDING

Predictions = dict[str, np.ndarray]
"""What a task's `predictions` gives, for a batch or for one row of it."""

_MAX_EXAMPLES_PER_BATCH = 64
_MAX_TABLE_ROWS_PER_BATCH = 4096
# Decoded photos are large, so few are held at once for a caller who wants them back.
_MAX_KEPT_PER_BATCH, _MAX_WORKERS_WHEN_KEEPING = 8, 4


class Row(NamedTuple):
    """The outcome for one input: its predictions, or the reason why it could not be read."""

    number: int
    predictions: Predictions | None
    error: str | None = None


def predict_batches(
    network: Network,
    weights: TrainState,
    batches: Iterable[Loaded],
    size: int,
    key: Any,
    embeds: bool = False,
) -> Iterator[tuple[Loaded, Predictions]]:
    """Yields each batch with its predictions. All prediction, for any command, goes through it."""
    step = network.embed_step if embeds else network.predict_step

    def launch(loaded: Loaded) -> tuple[Loaded, Pending[Predictions]]:
        placed = network.layout.place_batch(loaded.batch, size)
        return loaded, Pending(step(weights, placed, key))

    return read_one_behind(map(launch, batches))


class Predictor:
    """A task's network with a set of weights. It knows nothing of how they were trained.

    `weights` maps the model's paths to arrays. They reach the devices when they are first used,
    since `seedbed.train` returns a predictor that may never be.
    """

    def __init__(
        self,
        network: Network,
        weights: Arrays,
        *,
        seed: int = 0,
        batch_size: int = _MAX_EXAMPLES_PER_BATCH,
        workers: int | None = None,
    ) -> None:
        self.network, self.seed = network, seed
        self._batch_size, self._workers = batch_size, workers
        self._weights = _LazyWeights(network, weights)
        self._embeds = False
        self._compiled_for_sampling: dict[Any, Any] = {}
        self.label_sets: LabelSets | None = None

    @property
    def task(self) -> Task:
        """The task that prepares the inputs and describes the results."""
        return self.network.task

    @property
    def weights(self) -> TrainState:
        """The parameters and buffers on the devices, as the network's steps take them."""
        return self._weights.placed

    def with_network(self, network: Network) -> Self:
        """Returns a predictor that shares these weights, for other settings of the same model."""
        other = copy.copy(self)
        other.network = network
        other._compiled_for_sampling = {}
        return other

    def with_embeddings(self) -> Self:
        """Returns a predictor that shares these weights, and adds each input's `embedding`."""
        other = copy.copy(self)
        other._embeds = True
        return other

    def with_label_sets(self, sets: LabelSets) -> Self:
        """Returns a predictor that shares these weights, and adds each input's set of `labels`."""
        other = copy.copy(self)
        other.label_sets = sets
        return other

    def model(self) -> Any:
        """Returns the Flax module with these weights."""
        return self.network.blueprint.assemble(self.weights.params, self.weights.buffers)

    def bound_model(self) -> BoundModel:
        """Returns the model for a task that compiles its own functions, as sampling does."""
        network, weights = self.network, self.weights
        dtype = network.eval_dtype
        return BoundModel(
            params={k: network.in_precision(k, x, dtype) for k, x in weights.params.items()},
            assemble=lambda params: network.blueprint.assemble(params, weights.buffers),
            dtype=dtype,
            key=wrap_key(key_data(self.seed, "evaluation")),
            jit=network.jit,
            compiled=self._compiled_for_sampling,
        )

    def predict_files(
        self, files: Sequence[str], keep_records: bool = False
    ) -> Iterator[tuple[Scores, Record | None]]:
        """Yields the result for each file, row or frame, and on request its decoded record."""
        for number, file in enumerate(files):
            if (table := self.task.rows_in(Path(file))) is None:
                yield from self._predict_images_and_videos(files[number:], keep_records)
                return
            for row in self.rows(table):
                yield {"file": file, "row": row.number + 1, **self._described(row)}, None

    def predict_values(self, values: Any) -> Iterator[Scores]:
        """Yields the result for each array, image or row of a table in memory."""
        source = self.examples_in(values)  # Bad input is refused before the first result.
        return ({"index": row.number, **self._described(row)} for row in self.rows(source))

    def examples_in(self, values: Any) -> Source:
        """Returns the examples in arrays, images or a table in memory."""
        with decoding_as(self.task.image_decoding):
            return self.task.examples_in(values)

    def rows(self, source: Source, holds_records: bool = False) -> Iterator[Row]:
        """Yields the raw predictions for each record, prepared as evaluation prepares them."""
        for loaded, found in self.batches(source, holds_records):
            for position, index in enumerate(loaded.batch["id"].tolist()):
                if index in loaded.unreadable:
                    yield Row(index, None, loaded.unreadable[index])
                elif loaded.batch["valid"][position]:
                    yield Row(index, {name: x[position] for name, x in found.items()})

    def batches(
        self, source: Source, holds_records: bool = False
    ) -> Iterator[tuple[Loaded, Predictions]]:
        """Yields each batch of the records in order, with its padding and its predictions."""
        if not len(source):
            return
        is_table = source.read_batch(np.zeros(1, np.int64)) is not None
        limit = _MAX_TABLE_ROWS_PER_BATCH if is_table else _MAX_EXAMPLES_PER_BATCH
        workers = self._workers or default_workers()
        if holds_records:
            limit, workers = _MAX_KEPT_PER_BATCH, min(workers, _MAX_WORKERS_WHEN_KEEPING)
        # Sizes are powers of two, so that few are ever compiled.
        fitting = 1 << (len(source) - 1).bit_length()
        size = self.network.layout.padded(min(self._batch_size, fitting, limit))
        loader = Loader(source, self.task.for_evaluation(), self.seed, size, workers)
        key = key_data(self.seed, "evaluation")
        with loader.evaluation() as batches:
            yield from predict_batches(self.network, self.weights, batches, size, key, self._embeds)

    def blank_predictions(self) -> Predictions:
        """Returns zeros in the shapes of one batch's predictions, without running the model."""
        batch = batch_shapes(self.task, self.network.layout.padded(1), training=False)
        key = key_data(self.seed, "evaluation")
        shapes = jax.eval_shape(self.network.predictions, self.weights, batch, key)
        return {name: np.zeros(x.shape, x.dtype) for name, x in shapes.items()}

    def prepare(self, inputs: Any) -> Batch:
        """Returns files, arrays or a table as one batch, as the model would be given them."""
        task = self.task
        if (paths := as_paths(inputs)) is None:
            sources = [self.examples_in(inputs)]
        else:
            files = files_at(paths, task)
            sources = [task.rows_in(Path(file)) or InputFiles([file], task) for file in files]
        batches = []
        for source in filter(len, sources):
            with Loader(source, task.for_evaluation(), self.seed, len(source)).evaluation() as only:
                batch, unreadable = next(only)
            for index, cause in unreadable.items():
                raise InputError(f"{source.place(index)} {cause}.")
            batches.append(batch)
        if not batches:
            raise InputError("There is nothing to prepare. Give files, arrays or a table.")
        return {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}

    def _predict_images_and_videos(
        self, files: Sequence[str], keep_records: bool
    ) -> Iterator[tuple[Scores, Record | None]]:
        task = self.task
        videos = [
            task.frames_in(Path(x)) if isinstance(task, PredictsByFrame) else None for x in files
        ]
        # Neighbouring images share their batches.
        for frames, group in itertools.groupby(zip(files, videos, strict=True), lambda x: x[1]):
            names = [file for file, _ in group]
            if frames is None:
                yield from self._predict_single_files(names, keep_records)
            else:
                yield from self._predict_frames(names[0], frames, keep_records)

    def _predict_frames(
        self, file: str, frames: Iterator[Record], keep_records: bool
    ) -> Iterator[tuple[Scores, Record | None]]:
        """Yields each frame's result, and then any error. It holds only a few batches at a time."""
        size = self.network.layout.padded(min(self._batch_size, _MAX_KEPT_PER_BATCH))
        waiting: collections.deque[Record] = collections.deque()
        errors = []

        def readable() -> Iterator[Record]:
            try:
                yield from frames
            except UnreadableRecordError as error:
                errors.append(str(error))

        def batches(records: Iterator[Record]) -> Iterator[Loaded]:
            while chunk := list(itertools.islice(records, size)):
                waiting.extend(chunk)
                source = Records(chunk, lambda _: False, dict)
                with Loader(
                    source, self.task.for_evaluation(), self.seed, size
                ).evaluation() as one:
                    yield next(one)

        key, number = key_data(self.seed, "evaluation"), 0
        for loaded, found in predict_batches(
            self.network, self.weights, batches(readable()), size, key
        ):
            for position in np.flatnonzero(loaded.batch["valid"]):
                record = waiting.popleft()
                row = Row(number, {name: x[position] for name, x in found.items()})
                result = {"file": file, "frame": number, "time": record["time"]}
                yield result | self._described(row), record if keep_records else None
                number += 1
        for error in errors:
            yield {"file": file, "frame": number, "error": error}, None

    def _predict_single_files(
        self, files: Sequence[str], keep_records: bool
    ) -> Iterator[tuple[Scores, Record | None]]:
        source = InputFiles(files, self.task, keep_records)
        for row in self.rows(source, keep_records):
            yield {"file": files[row.number], **self._described(row)}, source.take(row.number)

    def _described(self, row: Row) -> Scores:
        if row.predictions is None:
            return {"error": row.error}
        described = self.task.describe(row.predictions)
        if self.label_sets:
            described |= self.label_sets.describe(row.predictions)
        if self._embeds:
            described[EMBEDDING] = row.predictions[EMBEDDING].tolist()
        return described


class _LazyWeights:
    """Checks weights against a model at once, and moves them to the devices on first use."""

    def __init__(self, network: Network, weights: Arrays) -> None:
        self._layout, self._tables = network.layout, network.blueprint.tables
        shapes = TrainState(network.blueprint.param_shapes, network.blueprint.buffer_shapes)
        self._shapes = with_shardings(shapes, self._layout, self._tables)
        kinds = dict.fromkeys(shapes.buffers, "buffers")
        self._arrays = {f"{kinds.get(path, 'params')}/{path}": x for path, x in weights.items()}
        check_shapes(self._shapes, self._arrays, self._tables)

    @functools.cached_property
    def placed(self) -> TrainState:
        state = from_named_arrays(self._shapes, self._arrays, self._layout, self._tables)
        self._arrays.clear()
        return state
