"""The loss and the gradients of one batch, in one pass or in several."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from seedbed.checkpoints.state import TrainState
from seedbed.data import Batch
from seedbed.experiment.config import TrainConfig
from seedbed.inference.network import Network
from seedbed.metrics import Mean
from seedbed.metrics.base import add_states
from seedbed.nn import Arrays, Mode
from seedbed.optim.sparse import RowGradient


class Passed(NamedTuple):
    terms: dict[str, Array]
    gradients: Arrays
    """Of the parameters that are trained. A sparse table's is a `RowGradient`."""
    buffers: Arrays
    scores: dict[str, Mean]


class Differentiator:
    def __init__(self, network: Network, config: TrainConfig, sparse: Collection[str] = ()) -> None:
        self._network, self._config, self._sparse = network, config, sparse

    def __call__(self, state: TrainState, batch: Batch, key: Array, scale: Any) -> Passed:
        """The gradients are those of the loss times `scale`."""
        network, count = self._network, self._config.microbatches
        layout = network.layout
        if count == 1:
            batch = layout.constrain(batch, layout.rows)
            ids = network.task.lookups(batch)
            passed = self._pass(state, network.rows_at(state.params, ids), batch, key, scale, None)
        else:
            parts = {name: x.reshape(count, -1, *x.shape[1:]) for name, x in batch.items()}
            parts = layout.constrain(parts, layout.sharding(None, "data"))
            ids = jax.vmap(network.task.lookups)(parts)  # Here, so that no loop holds a table.
            passed = self._passes(state, network.rows_at(state.params, ids), parts, key, scale)
        of_tables = {
            path: self._of_table(path, state.params[path], rows, passed.gradients[path])
            for path, rows in network.blueprint.trainable(ids).items()
        }
        return passed._replace(gradients=passed.gradients | of_tables)

    def _passes(
        self, state: TrainState, rows: Arrays, parts: Batch, key: Array, scale: Any
    ) -> Passed:
        def weights_of(inputs: tuple[Arrays, Batch]) -> dict[str, Array]:
            terms, _, _ = self._loss(state.params | inputs[0], state.buffers, inputs[1], key)
            return {name: term.weight for name, term in terms.items()}

        # Each term is divided by the whole batch's weight, since a mean of means is wrong when the
        # parts hold different numbers of targets. The compiler drops this forward pass, unless a
        # weight depends on the model's outputs.
        weights = {name: x.sum() for name, x in lax.map(weights_of, (rows, parts)).items()}

        def add_part(total: Arrays, inputs: tuple[Arrays, Batch]) -> tuple[Arrays, Any]:
            passed = self._pass(state, *inputs, key, scale, weights)
            own = {path: passed.gradients.pop(path) for path in total}
            return add_states(total, own), passed  # The gradients that it keeps are of rows.

        trainable = self._network.blueprint.trainable
        zeros = {p: jnp.zeros_like(x) for p, x in trainable(state.params).items() if p not in rows}
        gradients, by_part = lax.scan(add_part, zeros, (rows, parts))
        terms, scores = jax.tree.map(jnp.sum, (by_part.terms, by_part.scores))
        # Every pass starts from the step's statistics, so that they move once a step.
        moved = {path: x.mean(0).astype(x.dtype) for path, x in trainable(by_part.buffers).items()}
        return Passed(terms, gradients | by_part.gradients, state.buffers | moved, scores)

    def _pass(
        self,
        state: TrainState,
        rows: Arrays,
        batch: Batch,
        key: Array,
        scale: Any,
        weights: Arrays | None,
    ) -> Passed:
        params, layout = state.params | rows, self._network.layout

        def scaled_loss(trained: Arrays) -> tuple[Array, Passed]:
            terms, buffers, scores = self._loss(params | trained, state.buffers, batch, key)
            shares = {
                name: Mean(total, lax.stop_gradient(weights[name] if weights else own)).compute()
                for name, (total, own) in terms.items()
            }
            return scale * sum(shares.values(), jnp.zeros(())), Passed(shares, {}, buffers, scores)

        trained = self._network.blueprint.trainable(params)
        gradients, passed = jax.grad(scaled_loss, has_aux=True)(trained)
        for path in sorted(gradients.keys() - rows.keys()):
            at_rest = layout.at_rest(path, gradients[path].shape)
            gradients[path] = layout.constrain(gradients[path], at_rest)
        return passed._replace(gradients=gradients)

    def _of_table(self, path: str, table: Array, ids: Array, of_rows: Array) -> Any:
        network = self._network
        if path not in network.blueprint.tables:
            dense = jnp.zeros_like(table).at[ids].add(of_rows)
            return network.layout.constrain(dense, network.layout.at_rest(path, table.shape))
        rows = RowGradient(ids.ravel().astype(jnp.int32), of_rows.reshape(-1, table.shape[1]))
        if path in self._sparse:
            return network.layout.constrain(rows, network.layout.replicated).summed()
        return network.shards.add(jnp.zeros_like(table), *rows)

    def _loss(
        self, params: Arrays, buffers: Arrays, batch: Batch, key: Array
    ) -> tuple[dict[str, Mean], Arrays, dict[str, Mean]]:
        """The loss terms, the buffers after the pass, and the scores."""
        task, dtype = self._network.task, jnp.dtype(self._config.precision)
        mode = Mode(True, key, batch["id"], dtype=dtype, remat=self._config.remat)
        outputs, buffers = self._network.forward(params, buffers, batch, mode)
        return task.loss(outputs, batch), buffers, task.training_scores(outputs, batch)
