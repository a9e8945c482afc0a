"""The loss and the gradients of one batch, in one pass or in several."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from seedbed.data import Batch
from seedbed.metrics import Mean
from seedbed.metrics.base import add_states
from seedbed.nn import Arrays, Mode
from seedbed.training.experiment import TrainConfig
from seedbed.training.network import Network
from seedbed.training.state import TrainState


class Passed(NamedTuple):
    terms: dict[str, Array]
    gradients: Arrays
    """Of the parameters that are trained."""
    buffers: Arrays
    scores: dict[str, Mean]


class Differentiator:
    def __init__(self, network: Network, config: TrainConfig) -> None:
        self._network, self._config = network, config

    def __call__(self, state: TrainState, batch: Batch, key: Array, scale: Any) -> Passed:
        """The gradients are those of the loss times `scale`."""
        count, layout = self._config.microbatches, self._network.layout
        if count == 1:
            return self._pass(state, layout.constrain(batch, layout.rows), key, scale, None)
        parts = {name: x.reshape(count, -1, *x.shape[1:]) for name, x in batch.items()}
        parts = layout.constrain(parts, layout.sharding(None, "data"))

        def weights_of(part: Batch) -> dict[str, Array]:
            params = self._network.looked_up(state.params, part)
            terms, _, _ = self._loss(params, state.buffers, part, key)
            return {name: term.weight for name, term in terms.items()}

        # Each term is divided by the whole batch's weight, since a mean of means is wrong when the
        # parts hold different numbers of targets. The compiler drops this forward pass, unless a
        # weight depends on the model's outputs.
        weights = {name: x.sum() for name, x in lax.map(weights_of, parts).items()}

        def add_part(gradients: Arrays, part: Batch) -> tuple[Arrays, Any]:
            passed = self._pass(state, part, key, scale, weights)
            return add_states(gradients, passed.gradients), passed._replace(gradients={})

        trainable = self._network.blueprint.trainable
        zeros = jax.tree.map(jnp.zeros_like, trainable(state.params))
        gradients, by_part = lax.scan(add_part, zeros, parts)
        terms, scores = jax.tree.map(jnp.sum, (by_part.terms, by_part.scores))
        # Every pass starts from the step's statistics, so that they move once a step.
        moved = {path: x.mean(0).astype(x.dtype) for path, x in trainable(by_part.buffers).items()}
        return Passed(terms, gradients, state.buffers | moved, scores)

    def _pass(
        self, state: TrainState, batch: Batch, key: Array, scale: Any, weights: Arrays | None
    ) -> Passed:
        network, layout = self._network, self._network.layout
        params = network.looked_up(state.params, batch)

        def scaled_loss(trained: Arrays) -> tuple[Array, Passed]:
            terms, buffers, scores = self._loss(params | trained, state.buffers, batch, key)
            shares = {
                name: Mean(total, lax.stop_gradient(weights[name] if weights else own)).compute()
                for name, (total, own) in terms.items()
            }
            return scale * sum(shares.values(), jnp.zeros(())), Passed(shares, {}, buffers, scores)

        trainable = network.blueprint.trainable
        gradients, passed = jax.grad(scaled_loss, has_aux=True)(trainable(params))
        for table, rows in trainable(network.task.lookups(batch)).items():
            gradients[table] = jnp.zeros_like(state.params[table]).at[rows].add(gradients[table])
        at_rest = {path: layout.at_rest(path, x.shape) for path, x in gradients.items()}
        return passed._replace(gradients=layout.constrain(gradients, at_rest))

    def _loss(
        self, params: Arrays, buffers: Arrays, batch: Batch, key: Array
    ) -> tuple[dict[str, Mean], Arrays, dict[str, Mean]]:
        """The loss terms, the buffers after the pass, and the scores."""
        task, dtype = self._network.task, jnp.dtype(self._config.precision)
        mode = Mode(True, key, batch["id"], dtype=dtype, remat=self._config.remat)
        outputs, buffers = self._network.forward(params, buffers, batch, mode)
        return task.loss(outputs, batch), buffers, task.training_scores(outputs, batch)
