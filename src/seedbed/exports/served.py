"""A run's predictions as one pure function, in float32 and for any batch size."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from seedbed.checkpoints.state import TrainState
from seedbed.data import Batch
from seedbed.data.loader import mark_rows
from seedbed.devices.mesh import Layout
from seedbed.errors import UnsupportedError
from seedbed.experiment.config import Experiment
from seedbed.inference.network import Network
from seedbed.nn import Arrays
from seedbed.nn.ops.platform import portable
from seedbed.scores import Scores
from seedbed.seeding import generator, key_data

MAX_BYTES = 2_000_000_000
"""A protocol buffer and a FlatBuffer both end at 2 GiB."""

Shapes = dict[str, jax.ShapeDtypeStruct]


class Served:
    """A model in the form that is exported: one pure function, in float32, for any batch size."""

    def __init__(self, config: Experiment, state: TrainState) -> None:
        self.run_precision = config.eval.precision or config.train.precision
        self._task, self._state = config.task.build().for_export(), state
        self._network = Network(
            self._task, Layout(config.mesh, limit=1), "float32", config.optimizer.frozen_rules
        )
        self._key: Any = key_data(config.seed, "evaluation")
        self.preprocessing = self._task.preprocessing()
        (self.batch,) = jax.export.symbolic_shape("batch")
        self.predict = jax.jit(self._predict)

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

    def signature(self) -> Scores:
        """Describes the inputs and outputs as plain data."""

        def described(x: jax.ShapeDtypeStruct) -> Scores:
            return {"dtype": str(x.dtype), "shape": ["batch", *x.shape[1:]]}

        return jax.tree.map(described, {"inputs": self.inputs, "outputs": self.outputs})

    def made_up_inputs(self, size: int) -> Batch:
        """Returns a batch of generated inputs, to compare an export with the model."""
        return {name: x for name, x in self._made_up(size).items() if name in self.inputs}

    def unpadded_weights(self) -> Arrays:
        """Returns the weights by path, without the rows that pad a sharded table."""
        arrays, tables = self.weights.params | self.weights.buffers, self._network.blueprint.tables
        return arrays | {path: arrays[path][:rows] for path, rows in tables.items()}

    def refuse_past_the_limit(self, format: str) -> None:
        """Raises UnsupportedError if the weights are too large for the format."""
        if (size := sum(x.nbytes for x in jax.tree.leaves(self._state))) > MAX_BYTES:
            raise UnsupportedError(
                f"The weights have {size / 1e9:.1f} GB, and {format} holds {MAX_BYTES / 1e9:g}. "
                "Use --format safetensors."
            )

    def _predict(self, weights: TrainState, inputs: Batch) -> dict[str, Array]:
        """Traces one example and maps it, so that no model has to handle a symbolic size."""

        def of_one(row: Batch) -> dict[str, Array]:
            batch = self._made_up(1) | {name: x[None] for name, x in row.items()}
            return {name: x[0] for name, x in self._predictions(weights, batch).items()}

        with portable():
            return jax.vmap(of_one)(inputs)

    def _predictions(self, weights: TrainState, batch: Batch) -> dict[str, Array]:
        network = self._network
        predict = (
            network.predictions_with_embedding if network.has_embedding else network.predictions
        )
        return predict(jax.tree.map(jnp.asarray, weights), batch, self._key)

    def _made_up(self, size: int) -> Batch:
        """Makes a batch whose rows all have id 0, so a model that samples draws alike for each."""
        task, rng = self._task.for_evaluation(), generator(0, "export")
        rows = [task.fake_example(rng) for _ in range(size)]
        batch = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
        return task.finish_batch(mark_rows(batch, np.zeros(size), np.ones(size, bool)), False)
