"""The one train step, and the forward pass that evaluation and prediction share with it."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from seedbed.data import Batch
from seedbed.metrics import Mean, Metric
from seedbed.nn import Arrays, Blueprint, Mode
from seedbed.optim import OptimizerConfig
from seedbed.task import Task
from seedbed.training.state import TrainState


class Learner:
    """A task and an optimizer as pure, compiled functions of a `TrainState`.

    The seed, the step and the rate are arguments, so runs that differ in them share their code.
    """

    def __init__(self, task: Task, optimizer: OptimizerConfig) -> None:
        self.task, self.optimizer = task, optimizer
        self.blueprint = Blueprint(task.build_model)
        self.decay = optimizer.decay(self.blueprint.param_shapes)
        self.train_step = jax.jit(self._train_step, donate_argnames="state")
        self.eval_step = jax.jit(self._eval_step)
        self.predict_step = jax.jit(self._predict_step)

    def initial_state(self, seed: int) -> TrainState:
        params, buffers = jax.device_put(self.blueprint.initial(seed))
        return TrainState(params, buffers, jax.jit(self._initial_optimizer)(params))

    def state_shapes(self) -> TrainState:
        params, buffers = self.blueprint.param_shapes, self.blueprint.buffer_shapes
        return TrainState(params, buffers, jax.eval_shape(self._initial_optimizer, params))

    def _train_step(
        self, state: TrainState, batch: Batch, key: Array, step: Array, learning_rate: Array
    ) -> tuple[TrainState, dict[str, Array]]:
        mode = Mode(True, jax.random.fold_in(_wrap(key), step), batch["id"])
        rows = self.task.lookups(batch)

        def loss_of(params: Arrays) -> tuple[Array, tuple[dict[str, Array], Arrays]]:
            model = self.blueprint.assemble(params, state.buffers)
            terms = self.task.loss(self.task.forward(model, batch, mode), batch)
            means = {name: term.compute() for name, term in terms.items()}
            return sum(means.values(), jnp.zeros(())), (means, self.blueprint.buffers_of(model))

        gradients, (terms, buffers) = jax.grad(loss_of, has_aux=True)(_gather(state.params, rows))
        gradients = _scatter(gradients, rows, state.params)
        params, optimizer = self.update(state, gradients, learning_rate)

        if (l2 := self.decay.loss(state.params)) is not None:
            terms["l2"] = l2
        log = {f"loss/{name}": term for name, term in terms.items()} if len(terms) > 1 else {}
        return TrainState(params, buffers, optimizer), {"loss": sum(terms.values()), **log}

    def update(
        self, state: TrainState, gradients: Arrays, learning_rate: Array
    ) -> tuple[Arrays, Any]:
        """The new params and optimizer state."""
        gradients = self.decay.into_gradients(gradients, state.params)
        transform = self.optimizer.build(learning_rate)
        updates, optimizer = transform.update(gradients, state.optimizer, state.params)
        updates = self.decay.into_updates(updates, state.params, learning_rate)
        return optax.apply_updates(state.params, updates), optimizer

    def _eval_step(
        self, params: Arrays, buffers: Arrays, batch: Batch, key: Array
    ) -> tuple[dict[str, Mean], dict[str, Metric]]:
        outputs = self._infer(params, buffers, batch, key)
        return self.task.loss(outputs, batch), self.task.metrics(outputs, batch)

    def _predict_step(
        self, params: Arrays, buffers: Arrays, batch: Batch, key: Array
    ) -> dict[str, Array]:
        return self.task.predictions(self._infer(params, buffers, batch, key), batch)

    def _infer(self, params: Arrays, buffers: Arrays, batch: Batch, key: Array) -> Any:
        model = self.blueprint.assemble(_gather(params, self.task.lookups(batch)), buffers)
        return self.task.forward(model, batch, Mode(False, _wrap(key), batch["id"]))

    def _initial_optimizer(self, params: Arrays) -> Any:
        return self.optimizer.build(jnp.zeros(())).init(params)


def _wrap(key: Array) -> Array:
    return jax.random.wrap_key_data(key, impl="threefry2x32")


def _gather(params: Arrays, rows: dict[str, Array]) -> Arrays:
    return params | {table: params[table][ids] for table, ids in rows.items()}


def _scatter(gradients: Arrays, rows: dict[str, Array], params: Arrays) -> Arrays:
    return gradients | {
        table: jnp.zeros_like(params[table]).at[ids].add(gradients[table])
        for table, ids in rows.items()
    }
