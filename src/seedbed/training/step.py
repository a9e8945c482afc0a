"""The train step that every task uses."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seedbed.checkpoints.state import (
    TrainState,
    from_named_arrays,
    named_arrays,
    placed,
    shardings_of,
    weights_in,
    with_shardings,
)
from seedbed.data import Batch
from seedbed.devices import runtime
from seedbed.devices.exchange import NO_ROW
from seedbed.devices.mesh import Layout
from seedbed.devices.tables import RowGradient
from seedbed.errors import ConfigError
from seedbed.experiment.config import Experiment
from seedbed.inference.evaluation import network_for
from seedbed.inference.network import Network, wrap_key
from seedbed.nn import Arrays
from seedbed.optim.adafactor import Adafactor
from seedbed.optim.averaging import averaged
from seedbed.optim.loss_scale import LossScale
from seedbed.optim.optimizers import OptimizerConfig, Warmup
from seedbed.optim.sparse import EmbeddingsConfig, TableState
from seedbed.optim.update import Updater
from seedbed.seeding import stable_hash
from seedbed.training.gradients import loss_and_grads


class StepInputs(NamedTuple):
    """The values that the host computes for each step.

    They are arguments of the compiled step, so runs that differ only in them share their compiled
    code.
    """

    batch_number: Any
    learning_rate: Any
    ema_decay: Any = 0.0
    warmup: Warmup = Warmup()
    embedding_rate: Any = 0.0


class StepMetrics(NamedTuple):
    """The values that a step returns to the host."""

    terms: dict[str, Any]
    """The terms of the loss, by name. The loss is their sum."""
    gradient_squares: Any
    """Each trained tensor's squared norm before clipping, in the order of the sorted paths."""
    loss_scale: Any
    """The loss scale that the step used."""
    scores: Any = None
    """The task's `training_scores`."""


def is_same_program(first: Experiment, second: Experiment) -> bool:
    """Returns whether one `TrainStep` and one `Network` serve both experiments.

    It compares every setting that those two read, apart from what arrives in `StepInputs`.
    """

    def compiled_in(experiment: Experiment) -> tuple[Any, ...]:
        late_decay = experiment.optimizer.decay_after_update
        return (
            experiment.task,
            experiment.optimizer,
            experiment.train.replace(steps=1),
            experiment.mesh,
            experiment.ema,
            experiment.embeddings and experiment.embeddings.replace(schedule=None),
            experiment.eval.precision,
            experiment.schedule.learning_rate if late_decay and late_decay.decouple else None,
        )

    return compiled_in(first) == compiled_in(second)


class TrainStep:
    """An experiment's training update, as pure functions of a `TrainState`."""

    def __init__(
        self, experiment: Experiment, layout: Layout, network: Network | None = None
    ) -> None:
        self.config = experiment.train
        self._ema = experiment.ema
        self.layout = layout
        self.network = network or network_for(experiment, layout)
        self.task = self.network.task
        self.blueprint = self.network.blueprint
        self.trained_shapes = self.blueprint.trainable(self.blueprint.param_shapes)
        if experiment.optimizer.frozen and not self.trained_shapes:
            raise ConfigError("optimizer.frozen leaves nothing to train. Narrow its patterns.")
        self._embeddings = experiment.embeddings or EmbeddingsConfig()
        self.tables = self.blueprint.tables
        self.sparse = [*self.blueprint.trainable(self.tables)] if experiment.embeddings else []
        """The paths of the tables in which a step updates only the rows that it reads."""
        dense = self._dense(self.trained_shapes)
        self._refuse_factored_tables(experiment.optimizer, dense)
        self.updater = Updater(
            experiment.optimizer,
            dense,
            experiment.schedule.learning_rate,
            experiment.decayed_layers(),
        )
        weights = TrainState(self.blueprint.param_shapes, self.blueprint.buffer_shapes)
        self.state_shapes = with_shardings(
            jax.eval_shape(self._with_training_state, weights), layout, self.tables
        )

    def step(
        self, state: TrainState, batch: Batch, key: Array, inputs: StepInputs
    ) -> tuple[TrainState, StepMetrics]:
        """Returns the state after one update on `batch`, and the step's metrics."""
        key = jax.random.fold_in(wrap_key(key), inputs.batch_number)
        batch = {name: x[: self.config.batch_size] for name, x in batch.items()}
        batch = self.task.mix_batch(batch, jax.random.fold_in(key, stable_hash("mix") % 2**31))

        static_scale = self.config.scaling or 1.0
        scale = state.loss_scale.scale if state.loss_scale else static_scale
        terms, gradients, buffers, scores = loss_and_grads(
            self.network, self.config, state, batch, key, scale, self.sparse
        )
        ids = {path: gradients[path].ids for path in self.sparse}
        gradients = {
            path: (x.values if path in ids else x) / scale for path, x in gradients.items()
        }
        gradients, gradient_squares = self.updater.clip(state.params, gradients)
        l2 = self.updater.l2_loss(state.params)
        if l2 is not None:
            terms["l2"] = l2
        trained, slots = self.updater.apply(
            self._dense(state.params),
            state.optimizer,
            gradients,
            inputs.learning_rate,
            inputs.warmup,
            after=sum(terms.values(), gradient_squares.sum()),
        )
        params = state.params | trained
        ema = state.ema and averaged(state.ema, params | buffers, inputs.ema_decay)
        new = state._replace(params=params, buffers=buffers, optimizer=slots, ema=ema)
        if state.table_updates is not None:
            new = new._replace(table_updates=state.table_updates + 1)

        max_norm = self.updater.config.skip_above_norm
        if self.config.scaling or max_norm:  # An overflow or a spike skips the update.
            finite = jnp.isfinite(gradient_squares).all() & jnp.isfinite(sum(terms.values()))
            sound = finite & (jnp.sqrt(gradient_squares.sum()) < max_norm) if max_norm else finite
            new = jax.tree.map(lambda a, b: a if a is b else jnp.where(sound, a, b), new, state)
            ids = {path: jnp.where(sound, x, NO_ROW) for path, x in ids.items()}
            if state.loss_scale:
                growth = self.config.loss_scale_growth
                new = new._replace(loss_scale=state.loss_scale.after(finite, growth))
        for path in self.sparse:
            rows = RowGradient(ids[path], gradients[path])
            new = self._with_rows_updated(new, path, rows, inputs.embedding_rate)
        return new, StepMetrics(terms, gradient_squares, jnp.asarray(scale, jnp.float32), scores)

    def initial_state(self, seed: int, loaded: Arrays | None = None) -> TrainState:
        """Returns the state at step 0. Weights in `loaded`, by path, replace the random ones.

        A host draws one array at a time and keeps only its own shards, so every layout starts from
        the same values and no host holds the whole model.
        """
        loaded = loaded or {}
        like = TrainState(self.state_shapes.params, self.state_shapes.buffers)
        shardings = shardings_of(like.params | like.buffers)
        weights: Arrays = {}
        with runtime.outside_the_heap():
            for path, x in self.blueprint.draw(seed, sorted(shardings.keys() - loaded), shardings):
                is_placed = isinstance(x, Array) and x.sharding == shardings[path]
                weights[path] = x if is_placed else self._placed(path, x, shardings[path])
            for path in sorted(shardings.keys() & loaded):
                weights[path] = self._placed(path, loaded[path], shardings[path])
            return self._completed(like.weights_with(weights))

    def restored_state(self, arrays: Mapping[str, Any]) -> TrainState:
        """Returns the state that a checkpoint's arrays hold.

        A moving average or a loss scale that the checkpoint lacks gets its initial value.
        """
        fresh: Arrays = {f"ema/{path}": x for path, x in weights_in(arrays, averaged=False).items()}
        fresh |= named_arrays(TrainState({}, {}, loss_scale=self._initial_loss_scale()))
        with runtime.outside_the_heap():
            return from_named_arrays(
                self.state_shapes, fresh | dict(arrays), self.layout, self.tables
            )

    def not_finite(self, state: TrainState) -> list[str]:
        """Returns the names of the arrays that hold a NaN or an infinity."""
        finite = jax.device_get(self._are_finite(state))
        names = named_arrays(self.state_shapes)
        return [name for name, ok in zip(names, finite, strict=True) if not ok]

    @functools.cached_property
    def _completed(self) -> Any:
        shardings = shardings_of(self.state_shapes)
        return jax.jit(self._with_training_state, out_shardings=shardings, donate_argnums=0)

    @functools.cached_property
    def _are_finite(self) -> Any:
        def are_finite(state: TrainState) -> Array:
            # A sum shows any NaN or infinity, and needs no mask of a table's size.
            return jnp.stack([jnp.isfinite(leaf.sum()) for leaf in jax.tree.leaves(state)])

        return jax.jit(are_finite, out_shardings=self.layout.replicated)

    def _refuse_factored_tables(self, optimizer: OptimizerConfig, dense: Arrays) -> None:
        """Adafactor's statistics would take in a split table's padding and its order of rows."""
        tables = [path for path in self.tables if path in dense]
        if tables and isinstance(optimizer, Adafactor) and len(self.layout.devices) > 1:
            raise ConfigError(
                f"adafactor cannot update the table {tables[0]}, which is split over devices. "
                "Set embeddings.optimizer=adagrad, choose another optimizer, or use one device."
            )

    def _dense(self, params: Arrays) -> Arrays:
        """Returns the parameters that the optimizer updates: the trainable, non-sparse ones."""
        trainable = self.blueprint.trainable(params)
        return {path: x for path, x in trainable.items() if path not in self.sparse}

    def _with_rows_updated(
        self, state: TrainState, path: str, rows: RowGradient, rate: Array
    ) -> TrainState:
        sums, means = state.table_sums or {}, state.table_means or {}
        old = TableState(state.params[path], sums.get(path), means.get(path))
        new = self._embeddings.update(old, rows, rate, state.table_updates, self.network.shards)
        return state._replace(
            params=state.params | {path: new.table},
            table_sums=state.table_sums and sums | {path: new.sums},
            table_means=state.table_means and means | {path: new.means},
        )

    def _placed(self, path: str, array: Any, sharding: Any) -> Array:
        return placed(array, sharding, self.layout, is_table=path in self.tables)

    def _with_training_state(self, weights: TrainState) -> TrainState:
        """Adds the initial optimizer state, moving average and loss scale to the weights."""
        params = self._dense(weights.params)
        buffers = self.blueprint.trainable(weights.buffers)
        tables = {path: weights.params[path] for path in self.sparse}
        means = self._embeddings.initial_means(tables)
        return weights._replace(
            optimizer=self.updater.initial_slots(params),
            ema=self._ema.initial(params, buffers) if self._ema else None,
            loss_scale=self._initial_loss_scale(),
            table_sums=self._embeddings.initial_sums(tables) or None,
            table_means=means or None,
            table_updates=jnp.zeros((), jnp.int32) if means else None,
        )

    def _initial_loss_scale(self) -> LossScale | None:
        if self.config.scaling != "dynamic":
            return None
        return LossScale(np.float32(self.config.initial_loss_scale), np.int32(0))
