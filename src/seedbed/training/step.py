"""The one train step."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seedbed.data import Batch
from seedbed.devices.mesh import Layout
from seedbed.errors import ConfigError
from seedbed.nn import Arrays
from seedbed.optim.averaging import averaged
from seedbed.optim.loss_scale import LossScale
from seedbed.optim.optimizers import Warmup
from seedbed.optim.update import Updater, squares
from seedbed.seeding import stable_hash
from seedbed.training.experiment import Experiment
from seedbed.training.gradients import Differentiator
from seedbed.training.network import Network, wrap_key
from seedbed.training.state import (
    TrainState,
    from_named_arrays,
    laid_out,
    named_arrays,
    shardings_of,
    weights_in,
)


class Turn(NamedTuple):
    """What the host works out for a step. Runs that differ only in this share their code."""

    batch_number: Any
    learning_rate: Any
    ema_decay: Any = 0.0
    warmup: Warmup = Warmup()


class Measured(NamedTuple):
    terms: dict[str, Any]
    """The loss is their sum."""
    gradient_squares: Any
    """Each trained tensor's squared norm before clipping, in the order of the sorted paths."""
    loss_scale: Any
    """The one that the step used."""
    scores: Any = None
    """The task's `training_scores`."""


class Learner:
    """An experiment's mathematics, as pure functions of a `TrainState`."""

    def __init__(self, experiment: Experiment, layout: Layout) -> None:
        self.config, self._ema, self.layout = experiment.train, experiment.ema, layout
        self.network = Network(experiment, layout)
        self.task, self.blueprint = self.network.task, self.network.blueprint
        self.trained_shapes = self.blueprint.trainable(self.blueprint.param_shapes)
        if experiment.optimizer.frozen and not self.trained_shapes:
            raise ConfigError("optimizer.frozen leaves nothing to train. Narrow its patterns.")
        base_rate = experiment.schedule.learning_rate
        self.updater = Updater(experiment.optimizer, self.trained_shapes, base_rate)
        self._differentiate = Differentiator(self.network, self.config)
        weights = TrainState(self.blueprint.param_shapes, self.blueprint.buffer_shapes)
        self.state_shapes = laid_out(jax.eval_shape(self._completed, weights), layout)

    def step(
        self, state: TrainState, batch: Batch, key: Array, turn: Turn
    ) -> tuple[TrainState, Measured]:
        key = jax.random.fold_in(wrap_key(key), turn.batch_number)
        batch = {name: x[: self.config.batch_size] for name, x in batch.items()}
        batch = self.task.mix_batch(batch, jax.random.fold_in(key, stable_hash("mix") % 2**31))

        scale = state.loss_scale.scale if state.loss_scale else self.config.scaling or 1.0
        terms, gradients, buffers, scores = self._differentiate(state, batch, key, scale)
        gradients = {path: x / scale for path, x in gradients.items()}
        trained, slots, gradient_squares = self.updater(
            self.blueprint.trainable(state.params),
            state.optimizer,
            gradients,
            turn.learning_rate,
            turn.warmup,
        )
        params = state.params | trained
        if (l2 := self.updater.l2_loss(state.params)) is not None:
            terms["l2"] = l2
        ema = state.ema and averaged(state.ema, params | buffers, turn.ema_decay)
        new = TrainState(params, buffers, slots, ema, state.loss_scale)

        if self.config.scaling:  # An overflow skips the update.
            finite = jnp.isfinite(gradient_squares).all() & jnp.isfinite(sum(terms.values()))
            new = jax.tree.map(functools.partial(jnp.where, finite), new, state)
            if state.loss_scale:
                growth = self.config.loss_scale_growth
                new = new._replace(loss_scale=state.loss_scale.after(finite, growth))
        return new, Measured(terms, gradient_squares, jnp.asarray(scale, jnp.float32), scores)

    def initial_state(self, seed: int, loaded: Arrays | None = None) -> TrainState:
        """`loaded` holds weights, by path, that replace the random ones."""
        weights = TrainState(*self.blueprint.initial(seed)).weights_with(loaded or {})
        return self._from_weights(named_arrays(weights))

    def restored_state(self, arrays: Mapping[str, Any]) -> TrainState:
        """An average or a loss scale that the checkpoint lacks starts afresh."""
        fresh: Arrays = {f"ema/{path}": x for path, x in weights_in(arrays, averaged=False).items()}
        fresh |= named_arrays(TrainState({}, {}, loss_scale=self._initial_loss_scale()))
        return from_named_arrays(self.state_shapes, fresh | dict(arrays), self.layout)

    def inspect(self, state: TrainState) -> tuple[float, list[str]]:
        """The parameters' L2 norm, and the names of the arrays that are not finite."""
        norm, finite = jax.device_get(self._inspect(state))
        names = named_arrays(self.state_shapes)
        return float(norm), [name for name, sound in zip(names, finite, strict=True) if not sound]

    @functools.cached_property
    def _inspect(self) -> Any:
        def inspect(state: TrainState) -> tuple[Array, Array]:
            finite = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state)]
            return jnp.sqrt(squares(state.params).sum()), jnp.stack(finite)

        return jax.jit(inspect, out_shardings=self.layout.replicated)

    def _from_weights(self, arrays: Arrays) -> TrainState:
        like = TrainState(self.state_shapes.params, self.state_shapes.buffers)
        shardings = shardings_of(self.state_shapes)
        complete = jax.jit(self._completed, out_shardings=shardings, donate_argnums=0)
        return complete(from_named_arrays(like, arrays, self.layout))

    def _completed(self, weights: TrainState) -> TrainState:
        params, buffers = map(self.blueprint.trainable, (weights.params, weights.buffers))
        return weights._replace(
            optimizer=self.updater.initial_slots(params),
            ema=self._ema.initial(params, buffers) if self._ema else None,
            loss_scale=self._initial_loss_scale(),
        )

    def _initial_loss_scale(self) -> LossScale | None:
        if self.config.scaling != "dynamic":
            return None
        return LossScale(np.float32(self.config.initial_loss_scale), np.int32(0))
