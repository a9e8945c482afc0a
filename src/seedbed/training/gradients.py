"""The loss and the gradients of one batch, in one pass or accumulated over microbatches."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from seedbed.checkpoints.state import TrainState
from seedbed.data import Batch
from seedbed.devices.tables import RowGradient
from seedbed.experiment.config import TrainConfig
from seedbed.inference.network import Network
from seedbed.metrics import Mean
from seedbed.metrics.base import add_states
from seedbed.nn import Arrays, Mode


class LossAndGrads(NamedTuple):
    """The result of a forward and a backward pass."""

    terms: dict[str, Array]
    """The terms of the loss, by name."""
    gradients: Arrays
    """The gradients of the trainable parameters. That of a sparse table is a `RowGradient`."""
    buffers: Arrays
    """The buffers as the forward pass has updated them."""
    scores: dict[str, Mean]
    """The task's `training_scores`."""


def loss_and_grads(
    network: Network,
    config: TrainConfig,
    state: TrainState,
    batch: Batch,
    key: Array,
    scale: Any,
    sparse: Collection[str] = (),
) -> LossAndGrads:
    """Returns a batch's loss terms, and the gradients of the loss multiplied by `scale`.

    The loss is differentiated with respect to the rows that the batch looks up, and never a whole
    embedding table. The tables named in `sparse` keep their gradients in that form.
    """
    layout = network.layout
    if config.microbatches == 1:
        batch = layout.constrain(batch, layout.rows)
        ids = network.task.lookups(batch)
        rows = network.rows_at(state.params, ids)
        result = _single_pass(network, config, state, rows, batch, key, scale)
    else:
        count = config.microbatches
        microbatches = {name: x.reshape(count, -1, *x.shape[1:]) for name, x in batch.items()}
        microbatches = layout.constrain(microbatches, layout.sharding(None, "data"))
        # The rows are looked up here, so that the loop over microbatches holds no table.
        ids = jax.vmap(network.task.lookups)(microbatches)
        # Devices split the second axis, and the exchange of rows expects them to split the first.
        swap = _swap_leading_axes if layout.data > 1 else dict
        ids = swap(ids)
        rows = swap(network.rows_at(state.params, ids))
        result = _accumulate(network, config, state, rows, microbatches, key, scale)
        result.gradients.update(swap({p: x for p, x in result.gradients.items() if p in rows}))

    gradients = dict(result.gradients)
    for path, table_ids in network.blueprint.trainable(ids).items():
        gradients[path] = _table_gradient(
            network, path, state.params[path], table_ids, gradients[path], path in sparse
        )
    return result._replace(gradients=gradients)


def _swap_leading_axes(arrays: Arrays) -> Arrays:
    return {path: x.swapaxes(0, 1) for path, x in arrays.items()}


def _accumulate(
    network: Network,
    config: TrainConfig,
    state: TrainState,
    rows: Arrays,
    microbatches: Batch,
    key: Array,
    scale: Any,
) -> LossAndGrads:
    """Sums the gradients over microbatches, which are the first axis of `rows` too."""

    def term_weights(inputs: tuple[Arrays, Batch]) -> dict[str, Array]:
        own_rows, batch = inputs
        terms, _, _ = _forward(network, config, state.params | own_rows, state.buffers, batch, key)
        return {name: term.weight for name, term in terms.items()}

    # Each term is divided by the whole batch's weight, since a mean of means is wrong when the
    # microbatches hold different numbers of targets. The compiler drops this forward pass, unless
    # a weight depends on the model's outputs.
    weights = {name: x.sum() for name, x in lax.map(term_weights, (rows, microbatches)).items()}

    def add_microbatch(total: Arrays, inputs: tuple[Arrays, Batch]) -> tuple[Arrays, LossAndGrads]:
        result = _single_pass(network, config, state, *inputs, key, scale, weights)
        dense = {path: result.gradients.pop(path) for path in total}
        # Only the gradients of looked-up rows stay in the result, for the scan to stack.
        return add_states(total, dense), result

    trainable = network.blueprint.trainable
    zeros = {
        path: jnp.zeros_like(x) for path, x in trainable(state.params).items() if path not in rows
    }
    gradients, stacked = lax.scan(add_microbatch, zeros, (rows, microbatches))
    terms, scores = jax.tree.map(jnp.sum, (stacked.terms, stacked.scores))
    # Every pass starts from the step's statistics, so that they move once per step.
    buffers = {path: x.mean(0).astype(x.dtype) for path, x in trainable(stacked.buffers).items()}
    return LossAndGrads(terms, gradients | stacked.gradients, state.buffers | buffers, scores)


def _single_pass(
    network: Network,
    config: TrainConfig,
    state: TrainState,
    rows: Arrays,
    batch: Batch,
    key: Array,
    scale: Any,
    weights: Arrays | None = None,
) -> LossAndGrads:
    """Differentiates one pass. Each term is divided by its entry in `weights`, or else its own."""
    params = state.params | rows

    def scaled_loss(trained: Arrays) -> tuple[Array, LossAndGrads]:
        means, buffers, scores = _forward(
            network, config, params | trained, state.buffers, batch, key
        )
        terms = {}
        for name, (total, own_weight) in means.items():
            weight = weights[name] if weights else own_weight
            terms[name] = Mean(total, lax.stop_gradient(weight)).compute()
        return scale * sum(terms.values(), jnp.zeros(())), LossAndGrads(terms, {}, buffers, scores)

    gradients, result = jax.grad(scaled_loss, has_aux=True)(network.blueprint.trainable(params))
    for path in sorted(gradients.keys() - rows.keys()):
        at_rest = network.layout.storage_sharding(path, gradients[path].shape)
        gradients[path] = network.layout.constrain(gradients[path], at_rest)
    return result._replace(gradients=gradients)


def _table_gradient(
    network: Network, path: str, table: Array, ids: Array, row_gradients: Array, is_sparse: bool
) -> Any:
    """Turns the gradients of the rows that were looked up into the gradient of their table."""
    if path not in network.blueprint.tables:
        dense = jnp.zeros_like(table).at[ids].add(row_gradients)
        return network.layout.constrain(dense, network.layout.storage_sharding(path, table.shape))
    rows = RowGradient(ids.ravel().astype(jnp.int32), row_gradients.reshape(-1, table.shape[1]))
    if is_sparse:
        return network.shards.summed(table, rows)
    return network.shards.dense(table, rows)


def _forward(
    network: Network, config: TrainConfig, params: Arrays, buffers: Arrays, batch: Batch, key: Array
) -> tuple[dict[str, Mean], Arrays, dict[str, Mean]]:
    """Returns the loss terms, the updated buffers and the training scores."""
    mode = Mode(
        True,
        key,
        batch["id"],
        dtype=jnp.dtype(config.precision),
        remat=config.remat,
        microbatches=config.microbatches,
    )
    outputs, buffers = network.forward(params, buffers, batch, mode)
    return network.task.loss(outputs, batch), buffers, network.task.training_scores(outputs, batch)
