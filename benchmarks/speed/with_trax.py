"""Trax's side: its ReformerLM, with its reversible gradient and its Adam."""

import functools

import jax
import numpy as np

from speed import trax_alone  # noqa: F401

# isort: split
from trax import layers, optimizers, shapes
from trax.models.reformer import reformer


def step(turns, model, batch, tokens):
    lsh = functools.partial(
        layers.LSHSelfAttention, chunk_len=64, n_chunks_before=1, n_hashes=2, n_buckets=tokens // 32
    )
    net = reformer.ReformerLM(
        *(256, 256, 1024),
        n_layers=2,
        n_heads=4,
        dropout=0.0,
        max_len=tokens,
        attention_type=lsh,
        pos_type="fixed-base",
        ff_activation=layers.FastGelu,
    )
    ids = np.random.default_rng(0).integers(256, size=(batch, tokens), dtype=np.int32)
    weights, state = net.init(shapes.signature(ids))
    adam = optimizers.Adam(1e-4)
    slots, settings = adam.tree_init(weights)

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def train(weights, slots, state, ids, key):
        def loss(weights):
            logits, new_state = net.pure_fn(ids, weights, state, key)
            return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(ids, 256)).sum(
                -1
            ).mean(), new_state

        gradients, state = jax.grad(loss, has_aux=True)(weights)
        return *adam.tree_update(1, gradients, weights, slots, settings)[:2], state

    carried, parameters = (
        (weights, slots, state),
        sum(x.size for x in jax.tree_util.tree_leaves(weights)),
    )

    def take():
        nonlocal carried
        carried = jax.block_until_ready(train(*carried, ids, jax.random.PRNGKey(0)))

    turns.take(take, parameters=parameters)
