"""A run's predictions as one pure function, in float32 and for any batch size."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from seedbed.checkpoints.state import TrainState
from seedbed.data import Batch
from seedbed.data.image_decoding import decoding_as
from seedbed.data.loader import Loader, mark_rows
from seedbed.data.source import Source
from seedbed.devices.mesh import Layout
from seedbed.errors import DataError
from seedbed.experiment.config import Experiment
from seedbed.exports.example import checked_script, worked_example
from seedbed.exports.options import ExportOptions
from seedbed.exports.real_data import RealData, WithKnownLabels
from seedbed.inference.network import Network
from seedbed.nn import Arrays
from seedbed.nn.ops.platform import portable
from seedbed.scores import Scores
from seedbed.seeding import generator, key_data
from seedbed.task import TaskConfig

logger = logging.getLogger(__name__)

_LARGE_BYTES = 250_000_000
"""A model with more weights is checked on fewer examples, since each takes seconds on a CPU."""

Shapes = dict[str, jax.ShapeDtypeStruct]
Runner = Callable[[Batch], Batch]
"""Runs an export on a batch of its inputs."""


class Served:
    """A model in the form that is exported: one pure function, in float32, for any batch size."""

    def __init__(
        self, config: Experiment, state: TrainState, data: RealData, options: ExportOptions
    ) -> None:
        self.config, self.data, self.options = config, data, options
        self.run_precision = config.eval.precision or config.train.precision
        self._task, self._state = options.task_for(config.task.build().for_export()), state
        self._network = Network(
            self._task, Layout(config.mesh, limit=1), "float32", config.optimizer.frozen_rules
        )
        self._key: Any = key_data(config.seed, "evaluation")
        self.preprocessing = options.preprocessing(self._task.preprocessing())
        (self.batch,) = jax.export.symbolic_shape("batch")
        self._accepted: set[str] = set()
        self.predict = jax.jit(self._predict)
        self._predict_row = jax.jit(self._of_one)

    def with_model(self, task: TaskConfig, state: TrainState) -> "Served":
        """Returns another model that takes the same inputs, to compare with this one."""
        other = Served(self.config.replace(task=task), state, self.data, self.options)
        other._accepted = self._accepted
        return other

    @functools.cached_property
    def weights(self) -> TrainState:
        """The weights on the host, so that nothing of the run's mesh reaches the export."""
        return jax.device_get(self._state)

    @functools.cached_property
    def inputs(self) -> Shapes:
        """The entries of a batch that a prediction reads, which leaves out the targets."""
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), self._state)
        batch = dict(sorted(self._made_up(1).items()))  # As JAX orders them.
        with portable():
            traced = jax.make_jaxpr(self._predictions)(shapes, batch).jaxpr
        batch = self.options.to_export(batch)
        _, are_read = dce_jaxpr(traced, [True] * len(traced.outvars))
        return {
            name: jax.ShapeDtypeStruct((self.batch, *x.shape[1:]), x.dtype)
            for (name, x), is_read in zip(batch.items(), are_read[-len(batch) :], strict=True)
            if is_read and name not in ("id", "valid")
        }

    @functools.cached_property
    def outputs(self) -> Shapes:
        """The shapes and dtypes of the predictions."""
        return jax.eval_shape(self.predict, self.weights, self.inputs)

    def with_constant_weights(self) -> Callable[[Batch], dict[str, Array]]:
        """Returns `predict` for tracing. A layer can then precompute what its weights determine."""
        weights = jax.device_put(self.weights)
        return jax.vmap(functools.partial(self._of_one, weights))

    def run(self, inputs: Batch) -> Batch:
        """Returns the outputs that an export must give, computed for one example at a time."""

        def of_one(batch: Batch) -> Batch:
            with jax.default_matmul_precision("highest"):
                outputs = self._predict_row(self.weights, {k: x[0] for k, x in batch.items()})
            return {name: np.asarray(x)[None] for name, x in outputs.items()}

        return row_by_row(of_one)(inputs)

    def batches(self, source: Source, size: int) -> Iterator[Batch]:
        """Yields the readable records as the export's inputs, in batches of up to `size`."""
        task = self._task.for_evaluation()
        source = WithKnownLabels(source, task.labels)
        loader = Loader(source, task, self.config.seed, min(size, len(source)))
        with loader.evaluation() as batches:
            for batch, _ in batches:
                if (valid := batch["valid"]).any():
                    yield self._as_inputs({name: x[valid] for name, x in batch.items()})

    @functools.cached_property
    def inputs_to_check(self) -> tuple[list[Batch], str]:
        """Batches on which to compare an export with the run, and the words that name them."""
        count, size = (2, 1) if self.weight_bytes > _LARGE_BYTES else (8, 2)
        sample = self.data.sample("check", count)
        batches = []
        with self.data.if_available():
            batches = list(self.batches(sample.source, size)) if sample else []
        if sample and batches:
            count = sum(map(_size_of, batches))
            return batches, sample.describe(count)
        if self.data.is_required:
            raise DataError("--data has no example that can be read. Give other data.")
        return [self.made_up_inputs(2)], "two made-up inputs"

    def accept_real_inputs(self) -> None:
        """Drops any of the task's `refusals` that its own data meets. Call it before tracing.

        For example, images whose bytes are all 0 or 1 look like pixels that were divided by 255.
        """
        for inputs in self.inputs_to_check[0]:
            self._accepted |= {x for x, rows in self._refusals(inputs).items() if rows.any()}

    def describe(self, run: Runner) -> Scores:
        """Returns the metadata that says how to call the export that `run` runs."""
        raw, inputs = self.example
        outputs = run(inputs)
        settings = self.preprocessing | {"inputs": list(inputs)}
        script = self._task.preprocessing_script if raw else None
        reasons = jax.eval_shape(self._refusals, inputs)

        def described(x: np.ndarray) -> Scores:
            return {"dtype": str(x.dtype), "shape": ["batch", *x.shape[1:]]}

        signature = jax.tree.map(described, {"inputs": inputs, "outputs": outputs})
        return signature | {
            "preprocessing": settings,
            "refused": [reason for reason in reasons if reason not in self._accepted],
            "example": worked_example(raw, inputs, outputs),
            **checked_script(script, settings, raw, inputs),
        }

    @functools.cached_property
    def example(self) -> tuple[Sequence[Any], Batch]:
        """Made-up raw inputs, and their batch. A task that has none gets a random batch alone."""
        try:
            if raw := self._task.example_inputs():
                return raw, self.prepare(raw)
        except Exception as error:  # A user's subclass may need more of a record than its base.
            logger.info("The worked example has no raw input, as none could be made: %s", error)
        return (), self.made_up_inputs(1)

    def prepare(self, raw: Sequence[Any]) -> Batch:
        """Turns arrays, images or rows in memory into one batch of the export's inputs."""
        with decoding_as(self._task.image_decoding):
            (inputs,) = self.batches(self._task.examples_in(raw), len(raw))
        return inputs

    def made_up_inputs(self, size: int) -> Batch:
        """Returns a batch of random inputs."""
        return self._as_inputs(self._made_up(size))

    def unpadded_weights(self) -> Arrays:
        """Returns the weights by path, without the rows that pad a sharded table."""
        arrays, tables = self.weights.params | self.weights.buffers, self._network.blueprint.tables
        return arrays | {path: arrays[path][:rows] for path, rows in tables.items()}

    @property
    def weight_bytes(self) -> int:
        """The size of the weights."""
        return sum(x.nbytes for x in jax.tree.leaves(self._state))

    def _predict(self, weights: TrainState, inputs: Batch) -> dict[str, Array]:
        """Traces one example and maps it, so that no model has to handle a symbolic size."""
        with portable():
            return jax.vmap(self._of_one, (None, 0))(weights, inputs)

    def _of_one(self, weights: TrainState, row: Batch) -> dict[str, Array]:
        inputs = {name: x[None] for name, x in row.items()}
        with portable():
            outputs = self._predictions(weights, self._as_batch(inputs))
        refused = [x[0] for name, x in self._refusals(inputs).items() if name not in self._accepted]
        return {name: _unless_refused(x[0], refused) for name, x in outputs.items()}

    def _refusals(self, inputs: Batch) -> dict[str, Array]:
        return self._task.refusals(self._as_batch(inputs))

    def _as_batch(self, inputs: Batch) -> Batch:
        """Adds the entries that a prediction does not read."""
        return self._made_up(_size_of(inputs)) | self.options.from_export(inputs)

    def _as_inputs(self, batch: Batch) -> Batch:
        # Pixels may travel to the device as bytes, where an export takes floats.
        inputs = {name: batch[name].astype(x.dtype) for name, x in self.inputs.items()}
        return self.options.to_export(inputs)

    def _predictions(self, weights: TrainState, batch: Batch) -> dict[str, Array]:
        predict = self._network.predictions
        if self._network.has_embedding:
            predict = self._network.predictions_with_embedding
        return predict(jax.tree.map(jnp.asarray, weights), batch, self._key)

    def _made_up(self, size: int) -> Batch:
        """Makes a batch whose rows all have id 0, so a model that samples draws alike for each."""
        task, rng = self._task.for_evaluation(), generator(0, "export")
        rows = [task.fake_example(rng) for _ in range(size)]
        batch = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
        return task.finish_batch(mark_rows(batch, np.zeros(size), np.ones(size, bool)), False)


def row_by_row(run: Runner) -> Runner:
    """Makes `run` see only batches of one, so that it is compiled once."""

    def each(inputs: Batch) -> Batch:
        size = _size_of(inputs)
        rows = [run({name: x[n : n + 1] for name, x in inputs.items()}) for n in range(size)]
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    return each


def _unless_refused(output: Array, refused: Sequence[Array]) -> Array:
    """Turns a floating output into NaN if its input is refused."""
    if not refused or not jnp.issubdtype(output.dtype, jnp.floating):
        return output
    is_accepted = ~functools.reduce(jnp.logical_or, refused)
    # This is 0 or NaN. A quantiser would calibrate a `where` on the constant NaN, and fail.
    return output - 0 / is_accepted.astype(output.dtype)


def _size_of(batch: Batch) -> int:
    return len(next(iter(batch.values())))
