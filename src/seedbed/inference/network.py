"""A task's model as a pure function of its arrays, in any precision and on any mesh."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seedbed import kernels
from seedbed.checkpoints.state import TrainState
from seedbed.config.modules import is_seedbed
from seedbed.config.pattern import PathRule
from seedbed.data import Batch
from seedbed.data.loader import mark_rows
from seedbed.devices.mesh import Layout
from seedbed.devices.numerics import DEFAULT_NUMERICS, Numerics
from seedbed.devices.tables import RowShards
from seedbed.metrics import Mean, Metric
from seedbed.nn import Arrays, Blueprint, Mode
from seedbed.nn.ops.platform import target_platform
from seedbed.task import Embeds, Task
from seedbed.task.embedding import EMBEDDING


class Network:
    """The forward pass that training, evaluation and prediction share."""

    def __init__(
        self,
        task: Task,
        layout: Layout,
        precision: str,
        frozen: Sequence[PathRule] = (),
        numerics: Numerics = DEFAULT_NUMERICS,
    ) -> None:
        """`precision` is that of evaluation. What `frozen` matches is never changed by a pass."""
        self.task, self.layout, self.shards = task, layout, RowShards(layout)
        self.blueprint = Blueprint(task.build_model, frozen)
        self.eval_dtype, self.numerics = jnp.dtype(precision), numerics
        self.eval_step = self.jit(self._eval_step, out_shardings=layout.replicated)
        self.predict_step = self.jit(self.predictions)
        self.embed_step = self.jit(self.predictions_with_embedding)

    @property
    def may_use_kernels(self) -> bool:
        """Whether the CPU kernels suit the devices and the model.

        They have only first derivatives in reverse mode, and a user's own code may take others.
        """
        modules = {kind.__module__ for kind in (type(self.task), *self.blueprint.part_types)}
        is_built_in = all(is_seedbed(name) or name.startswith("flax.") for name in modules)
        return is_built_in and target_platform() == "cpu" and len(self.layout.devices) == 1

    def with_kernels(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Returns a form of `function` whose operations use the CPU kernels where they may."""

        @functools.wraps(function)
        def fast(*arguments: Any) -> Any:
            with kernels.using(self.may_use_kernels):
                return function(*arguments)

        return fast

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        """Compiles a function of this model, with the run's numerics and the CPU kernels."""
        return self.numerics.jit(self.with_kernels(function), **options)

    def looked_up(self, params: Arrays, batch: Batch) -> Arrays:
        """Returns the parameters with each embedding table cut down to the rows that the batch
        reads.
        """
        return params | self.rows_at(params, self.task.lookups(batch))

    def rows_at(self, params: Arrays, lookups: Arrays) -> Arrays:
        """Gathers the given rows from each embedding table."""
        tables = self.blueprint.tables
        return {
            path: self.shards.take(params[path], ids) if path in tables else params[path][ids]
            for path, ids in lookups.items()
        }

    def in_precision(self, path: str, x: Array, dtype: Any) -> Array:
        """Casts a parameter to `dtype`, unless the model keeps it in float32."""
        return x if path in self.blueprint.full_precision else _cast(x, dtype)

    def forward(
        self,
        looked_up: Arrays,
        buffers: Arrays,
        batch: Batch,
        mode: Mode,
        run: Callable[[Any, Batch, Mode], Any] | None = None,
    ) -> tuple[Any, Arrays]:
        """Returns the outputs in float32, and the buffers as they are after the pass.

        `run` takes the place of the task's `forward`.
        """
        tables, params = self.task.lookups(batch), {}
        gathers = self.layout.gathers({p: x for p, x in looked_up.items() if p not in tables})
        for path, x in looked_up.items():
            x = self.in_precision(path, x, mode.dtype)
            # After the cast, so that it is the smaller copy that devices exchange.
            params[path] = (
                x
                if path in tables or path in gathers
                else self.layout.constrain(x, self.layout.compute_sharding(path, x.shape))
            )
        model = self.blueprint.assemble(params, buffers, gathers)
        outputs = (run or self.task.forward)(model, batch, mode)
        outputs = jax.tree.map(lambda x: _cast(x, jnp.float32), outputs)
        updated = self.blueprint.trainable(self.blueprint.buffers_of(model))
        return outputs, buffers | {
            path: x.astype(buffers[path].dtype) for path, x in updated.items()
        }

    def _eval_step(
        self, weights: TrainState, batch: Batch, key: Array
    ) -> tuple[dict[str, Mean], dict[str, Metric], Array]:
        """Returns a batch's loss terms, its metrics and its number of real examples."""
        outputs = self._infer(weights, batch, key)
        return (
            self.task.loss(outputs, batch),
            self.task.metrics(outputs, batch),
            batch["valid"].sum(),
        )

    def predictions(self, weights: TrainState, batch: Batch, key: Array) -> dict[str, Array]:
        """Returns the task's predictions for a batch. `predict_step` is its compiled form."""
        return self.task.predictions(self._infer(weights, batch, key), batch)

    @property
    def has_embedding(self) -> bool:
        """Whether the task sums each example up in a vector."""
        return isinstance(self.task, Embeds) and self.task.has_embedding

    def predictions_with_embedding(
        self, weights: TrainState, batch: Batch, key: Array
    ) -> dict[str, Array]:
        """Returns the predictions and the embedding. `embed_step` is its compiled form."""
        assert isinstance(self.task, Embeds)
        outputs, embedding = self._infer(weights, batch, key, self.task.forward_with_embedding)
        return self.task.predictions(outputs, batch) | {EMBEDDING: embedding}

    def _infer(self, weights: TrainState, batch: Batch, key: Array, run: Any = None) -> Any:
        mode = Mode(False, wrap_key(key), batch["id"], dtype=self.eval_dtype)
        params = self.looked_up(weights.params, batch)
        return self.forward(params, weights.buffers, batch, mode, run)[0]


def batch_shapes(
    task: Task, rows: int, sharding: Any = None, training: bool = True
) -> dict[str, jax.ShapeDtypeStruct]:
    """Returns the shapes of a batch, from two blank rows, as a full one can be gigabytes."""
    task = task if training else task.for_evaluation()
    pair = {name: np.stack([x, x]) for name, x in task.blank_example().items()}
    pair = task.finish_batch(mark_rows(pair, np.arange(2), np.ones(2, bool)), training)
    return {
        name: jax.ShapeDtypeStruct(
            (rows, *x.shape[1:]), jax.dtypes.canonicalize_dtype(x.dtype), sharding=sharding
        )
        for name, x in pair.items()
    }


def wrap_key(words: Any) -> Array:
    """Turns the two words that `seeding.key_data` gives into a JAX random key."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _cast(x: Any, dtype: Any) -> Any:
    is_float = isinstance(x, Array) and jnp.issubdtype(x.dtype, jnp.floating)
    return x.astype(dtype) if is_float else x
