"""Finds out whether a run can compute its embeddings once, and train only the head on them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from seedbed.data import Batch, Source
from seedbed.experiment.config import Experiment
from seedbed.inference.network import Network, batch_shapes, wrap_key
from seedbed.nn import Arrays, Mode
from seedbed.task import Task
from seedbed.task.embedding import TrainsOnEmbeddings

MAX_BYTES = 4 * 2**30
"""The most that a host spends on the embeddings of the training split."""


def head_task(experiment: Experiment, network: Network, train: Source) -> Task | None:
    """Returns the task that trains on embeddings, or None if each step must compute its own."""
    task = network.task
    if not experiment.optimizer.frozen or train.is_fake:
        return None
    if not isinstance(task, TrainsOnEmbeddings) or not task.has_embedding:
        return None
    if experiment.clock().total_steps * experiment.train.batch_size <= len(train):
        return None  # No example is seen twice.
    size = _size_of_a_constant_embedding(network, task)
    if size is None or len(train) * size * np.dtype(np.float32).itemsize > MAX_BYTES:
        return None
    return task.on_embeddings(size)


def _size_of_a_constant_embedding(network: Network, task: TrainsOnEmbeddings) -> int | None:
    """Traces a training pass, to see whether the embedding depends on the input alone.

    It does not if it reads a trained parameter or a random number, or if a batch norm before it
    uses the statistics of the batch, which shows in the buffers that the pass updates.
    """
    blueprint = network.blueprint
    updated: list[str] = []

    def embedding(
        trained: Arrays, key: Array, params: Arrays, buffers: Arrays, batch: Batch
    ) -> Array:
        model = blueprint.assemble(params | trained, buffers)
        _, found = task.forward_with_embedding(model, batch, Mode(True, wrap_key(key), batch["id"]))
        after = blueprint.buffers_of(model)
        updated.extend(path for path in buffers if after[path] is not buffers[path])
        return found

    trained = blueprint.trainable(blueprint.param_shapes)
    key = jax.ShapeDtypeStruct((2,), jnp.uint32)
    batch = batch_shapes(network.task, 2)
    traced = jax.make_jaxpr(embedding)(
        trained, key, blueprint.param_shapes, blueprint.buffer_shapes, batch
    )
    _, are_read = dce_jaxpr(traced.jaxpr, [True])
    if updated or any(are_read[: len(trained) + 1]):
        return None
    return traced.out_avals[0].shape[1]
