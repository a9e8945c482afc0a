"""Causality, decoding and the reversible gradient, for every kind of model."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sequences import decoded_logits, language_model, logits_of, mode_for

from seedbed.nn import Blueprint
from seedbed.tasks.sequence.attention import AttentionConfig, Site
from seedbed.tasks.sequence.attention.base import Head
from seedbed.tasks.sequence.attention.lsh import LshAttention
from seedbed.tasks.sequence.decoding import Sampler
from seedbed.tasks.sequence.positionwise import dropped

LSH = {"type": "lsh", "chunk": 2, "buckets": 4}
MODELS = {
    "lsh": {"attention": LSH},
    "lsh with no chunks before": {"attention": LSH | {"chunks_before": 0, "eval_rounds": 3}},
    "a list of kinds": {
        "depth": 4,
        "attention": [{"type": "local", "chunk": 3}, LSH | {"buckets": [2, 2], "chunks_before": 2}],
        "positions": "learned",
    },
    "shorten": {"type": "shorten", "embedding_width": 6, "attention": [LSH, "favor"]},
    "transformer": {"type": "transformer", "positions": "sinusoidal", "mlp_chunk": 5},
}


@pytest.mark.parametrize("name", MODELS)
def test_no_logit_sees_the_future_and_decoding_gives_the_same(name):
    blueprint, params = language_model(32, **MODELS[name])
    first, other = np.random.default_rng(0).integers(7, size=(2, 32))
    shared = (32, 1, 20, 31)
    tokens = np.array([[*first[:n], *(first[n:] + 1 + other[n:] % 6) % 7] for n in shared])
    logits = logits_of(blueprint, params, tokens)
    for row, n in enumerate(shared[1:], 1):
        assert_allclose(logits[row, : n + 1], logits[0, : n + 1], atol=1e-5)
    assert abs(logits[2, 21] - logits[0, 21]).max() > 1e-2
    assert_allclose(decoded_logits(blueprint, params, tokens), logits, atol=1e-5)


@pytest.mark.parametrize("name", ["lsh", "shorten", "upstream's"])
def test_the_probabilities_of_all_sequences_sum_to_one(name):
    model = MODELS.get(name, {"attention": LSH | {"causal": False}})
    tokens = np.array(list(itertools.product((0, 1), repeat=11)))
    log_p = jax.nn.log_softmax(logits_of(*language_model(11, 2, **model), tokens))
    total = np.exp(np.take_along_axis(log_p, tokens[..., None], 2).sum((1, 2)), dtype=float).sum()
    assert abs(total - 1) < 1e-5 if name in MODELS else abs(total - 1) > 1e-3


def test_the_default_lsh_trains_by_traxs_rule_and_scores_by_the_causal_one():
    tokens = np.random.default_rng(0).integers(7, size=(2, 16))

    def logits(training, **settings):
        blueprint, params = language_model(16, depth=1, attention=LSH | settings)
        forward = jax.jit(lambda *x: blueprint.assemble(x[0], {})(*x[1:]))
        return forward(params, tokens, mode_for(2, training))

    assert_allclose(logits(True), logits(True, causal=False), atol=1e-6)
    assert abs(logits(True) - logits(True, causal=True)).max() > 1e-2
    assert_allclose(logits(False), logits(False, causal=True, rounds=8), atol=1e-6)
    assert abs(logits(False) - logits(False, eval_rounds=2)).max() > 1e-2


def test_favor_carries_its_sums_across_chunks():
    blueprint, params = language_model(300, attention="favor", depth=1)
    tokens = np.random.default_rng(0).integers(7, size=(1, 300))
    expected = decoded_logits(blueprint, params, tokens)
    assert_allclose(logits_of(blueprint, params, tokens), expected, atol=1e-4)


@pytest.mark.parametrize(
    "kind", [{"type": "full"}, LSH | {"buckets": 2, "chunk": 8, "eval_rounds": 2}]
)
def test_decoding_forgets_its_oldest_tokens_in_blocks(kind):
    """With a memory of 6 that drops 4, position 6 is the first without 0 to 3, and 10 without 7."""
    config = AttentionConfig.model_validate(kind | {"memory": 6, "forget": 4})
    layer, rng = config.build(Site(4, 1, 14)), np.random.default_rng(0)
    queries, buckets = np.float32(rng.normal(size=(14, 4))), np.zeros((14, 2), np.uint8)

    def oldest_seen(values):
        def feed(memory, inputs):
            return layer.mix_next(memory, Head(inputs[0], inputs[0], *inputs[1:3]), inputs[3])[::-1]

        inputs = (queries, values, buckets, jnp.arange(14))
        return jax.lax.scan(feed, layer.empty_memory(14, jnp.float32), inputs)[1][:, 0]

    reads = jax.jit(jax.jacobian(oldest_seen))(jnp.ones((14, 4)))[:, :, 0] > 0
    assert reads.argmax(1).tolist() == [0] * 6 + [4] * 4 + [8] * 4


@settings(max_examples=12)
@given(st.integers(1, 20), st.integers(1, 5), st.integers(1, 3), st.integers(1, 2), st.randoms())
def test_causal_lsh_follows_its_rule(length, chunk, before, rounds, random):
    sizes = {"chunk": chunk, "chunks_before": before, "rounds": rounds, "buckets": 2}
    layer = AttentionConfig.model_validate({"type": "lsh", **sizes}).build(Site(3, 1, length))
    rng = np.random.default_rng(random.getrandbits(32))
    query, value = np.float32(rng.normal(size=(2, length, 3)))
    buckets = rng.integers(2, size=(length, rounds))
    found = jax.jit(lambda head: layer.mix(head, None))(Head(query, query, value, buckets))
    keys = query / np.sqrt((query**2).mean(1, keepdims=True) + 1e-6) / np.sqrt(3)
    for at in range(length):
        alike = [np.flatnonzero(each[:at] == each[at]) for each in buckets.T]
        seen = [n for each in alike for n in each[-chunk * before :]] or [at]
        weights = np.exp(keys[seen] @ query[at])
        assert_allclose(found[at], weights @ value[seen] / weights.sum(), atol=1e-5)


def gradients(dtype, **model):
    blueprint, params = language_model(24, dropout=0.2, **model)
    tokens = np.random.default_rng(0).integers(7, size=(3, 24))

    def loss(params):
        cast = {
            k: x if k in blueprint.full_precision else x.astype(dtype) for k, x in params.items()
        }
        logits = blueprint.assemble(cast, {})(tokens, mode_for(3, True, dtype))
        return jnp.sin(logits.astype(jnp.float32)).mean()

    return np.concatenate([x.ravel() for x in jax.jit(jax.grad(loss))(params).values()])


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(jnp.float32, 1e-5), pytest.param(jnp.bfloat16, 3e-2, marks=pytest.mark.slow)],
)
def test_reversible_gradients_are_those_of_plain_backpropagation(dtype, tolerance):
    lsh = LSH | {"dropout": 0.2}
    plain = gradients(dtype, depth=3, attention=lsh, reversible=False)
    frugal = gradients(dtype, depth=3, attention=lsh | {"parallel_heads": 1}, mlp_chunk=5)
    assert np.linalg.norm(frugal - plain) < tolerance * np.linalg.norm(plain)


def test_the_backward_pass_keeps_only_the_output_and_the_hashes(monkeypatch):
    hashed, calls = LshAttention.hashed, []
    monkeypatch.setattr(LshAttention, "hashed", lambda *x: calls.append(1) or hashed(*x))

    def kept_bytes(depth, rows, reversible=True):
        blueprint, params = language_model(24, depth=depth, attention=LSH, reversible=reversible)

        def residuals(params):
            tokens, mode = jnp.zeros((rows, 24), int), mode_for(rows, True)
            return jax.vjp(lambda x: blueprint.assemble(x, {})(tokens, mode), params)[1]

        return sum(
            x.size * x.dtype.itemsize for x in jax.tree.leaves(jax.eval_shape(residuals, params))
        )

    def for_a_row_and_a_layer(**options):
        deep, shallow = (kept_bytes(n, 3, **options) - kept_bytes(n, 2, **options) for n in (3, 2))
        return deep - shallow

    assert for_a_row_and_a_layer() == 24 * 2 * 2  # A byte for each position, head and round.
    assert len(calls) == 4
    assert for_a_row_and_a_layer(reversible=False) > 24 * 8 * 4 * 10


def test_layers_and_examples_draw_their_own_hashes_only_in_training():
    layer, mode = AttentionConfig.model_validate(LSH).build(Site(4, 1, 8)), mode_for(2, True)
    first, second = layer.rotations(mode)
    assert not np.allclose(first, second)
    assert not np.allclose(first, layer.rotations(mode.at(1))[0])
    assert_allclose(*layer.rotations(mode_for(2)))


def test_dropout_masks_are_shared_or_keyed_by_position():
    x, mode = jnp.ones((2, 6, 500)), mode_for(2, True)
    shared, own = (dropped(x, 0.2, mode, positions) for positions in (None, jnp.arange(6)))
    assert (shared == shared[:, :1]).all()
    assert (own != own[:, :1]).any()
    assert (own[:, 4:] == dropped(x[:, 4:], 0.2, mode, jnp.arange(4, 6))).all()
    assert [shared.mean(), own.mean(), (own == 0).mean()] == pytest.approx([1, 1, 0.2], abs=0.04)


def test_attention_dropout_changes_training_alone():
    x = np.float32(np.random.default_rng(0).normal(size=(1, 8, 4)))

    def output(rate, training):
        config = AttentionConfig.model_validate(LSH | {"dropout": rate})
        blueprint = Blueprint(lambda rngs: config.build(Site(4, 1, 8)))
        layer = jax.jit(lambda p: blueprint.assemble(p, {})(x, mode_for(1, training))[0])
        return layer(blueprint.initial(0)[0])

    assert not np.allclose(output(0.5, True), output(0, True))
    assert_allclose(output(0.5, False), output(0, False))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 1, 2, 4, 0]),
        ({"temperature": 0.5}, [0, 1, 4, 16, 0]),
        ({"temperature": 0}, [0, 0, 0, 1, 0]),
        ({"top_k": 2}, [0, 0, 2, 4, 0]),
        ({"top_p": 0.6}, [0, 0, 2, 4, 0]),
        ({"top_p": 0.6, "temperature": 0.5}, [0, 0, 0, 1, 0]),
        ({"top_p": 0.6, "top_k": 2}, [0, 0, 0, 1, 0]),
        ({"top_p": 0.9}, [0, 1, 2, 4, 0]),
    ],
)
def test_draws_follow_the_temperature_top_k_and_top_p(options, expected):
    logits, keys = jnp.log(jnp.array([9, 1, 2, 4, 9])), jax.random.split(jax.random.key(0), 4000)
    drawn = jax.jit(jax.vmap(Sampler(range(1, 4), **options).draw, (None, 0)))(logits, keys)
    shares = np.bincount(drawn, minlength=5) / len(drawn)
    assert_allclose(shares, np.divide(expected, sum(expected)), atol=0.025)
