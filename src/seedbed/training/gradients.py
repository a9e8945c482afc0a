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
    buffers: Arrays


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
            terms, _ = self._loss(params, state.buffers, part, key)
            return {name: term.weight for name, term in terms.items()}

        # Each term is divided by the whole batch's weight, since a mean of means is wrong when the
        # parts hold different numbers of targets. The compiler drops this forward pass, unless a
        # weight depends on the model's outputs.
        weights = {name: x.sum() for name, x in lax.map(weights_of, parts).items()}

        def add_part(gradients: Arrays, part: Batch) -> tuple[Arrays, Any]:
            passed = self._pass(state, part, key, scale, weights)
            return add_states(gradients, passed.gradients), (passed.terms, passed.buffers)

        zeros = jax.tree.map(jnp.zeros_like, state.params)
        gradients, by_part = lax.scan(add_part, zeros, parts)
        terms, buffers = by_part
        # Every pass starts from the step's statistics, so that they move once a step.
        buffers = {path: x.mean(0).astype(x.dtype) for path, x in buffers.items()}
        return Passed({name: x.sum() for name, x in terms.items()}, gradients, buffers)

    def _pass(
        self, state: TrainState, batch: Batch, key: Array, scale: Any, weights: Arrays | None
    ) -> Passed:
        def scaled_loss(params: Arrays) -> tuple[Array, tuple[dict[str, Array], Arrays]]:
            terms, buffers = self._loss(params, state.buffers, batch, key)
            shares = {
                name: Mean(total, lax.stop_gradient(weights[name] if weights else own)).compute()
                for name, (total, own) in terms.items()
            }
            return scale * sum(shares.values(), jnp.zeros(())), (shares, buffers)

        network, layout = self._network, self._network.layout
        params = network.looked_up(state.params, batch)
        gradients, (terms, buffers) = jax.grad(scaled_loss, has_aux=True)(params)
        for table, rows in network.task.lookups(batch).items():
            gradients[table] = jnp.zeros_like(state.params[table]).at[rows].add(gradients[table])
        at_rest = {path: layout.at_rest(path, x.shape) for path, x in gradients.items()}
        return Passed(terms, layout.constrain(gradients, at_rest), buffers)

    def _loss(
        self, params: Arrays, buffers: Arrays, batch: Batch, key: Array
    ) -> tuple[dict[str, Mean], Arrays]:
        dtype = jnp.dtype(self._config.precision)
        mode = Mode(True, key, batch["id"], dtype=dtype, remat=self._config.remat)
        outputs, buffers = self._network.forward(params, buffers, batch, mode)
        return self._network.task.loss(outputs, batch), buffers
