"""The forms that operations take on several devices or on a GPU, against their reference forms."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax
from support import visible_devices

from seedbed.devices.mesh import Layout, MeshConfig
from seedbed.nn import Blueprint, Mode
from seedbed.nn.norm import BatchNorm, BatchNormConfig
from seedbed.nn.ops import attention
from seedbed.nn.ops.local import per_example
from seedbed.nn.ops.platform import targeting
from seedbed.tasks.sequence.attention import Site
from seedbed.tasks.sequence.attention.softmax import Full

RNG = np.random.default_rng(0)
EVALUATING = Mode(False, None, None)


def split(x, model=1):
    with visible_devices(4):
        layout = Layout(MeshConfig(model=model))
    return jax.device_put(x, layout.rows)


def collectives(function, *inputs):
    text = jax.jit(function).lower(*inputs).compile().as_text()
    return re.findall(r" (all-\w+|all-to-all|reduce-scatter|collective-permute)\(", text)


def normalised(x, group_size=None):
    layer = BatchNorm(3, BatchNormConfig(momentum=0, group_size=group_size))
    layer.scale, layer.bias = nnx.Param(np.ones(3)), nnx.Param(np.zeros(3))
    layer.mean, layer.variance = (nnx.BatchStat(jnp.ones(3)) for _ in range(2))
    return layer(x, Mode(True, None, None)), layer.variance[...]


@pytest.mark.parametrize(("shape", "group_size"), [((64, 3), None), ((8, 5, 5, 3), 4)])
def test_synchronised_batch_norm_keeps_a_small_variance_far_from_zero(shape, group_size):
    x = RNG.normal([0, 100, 10_000], 1, shape).astype(np.float32)
    _, variance = jax.jit(normalised, static_argnums=1)(split(x), group_size)
    groups = x.astype(np.float64).reshape(shape[0] // (group_size or shape[0]), -1, 3)
    np.testing.assert_allclose(variance, groups.var(1).mean(0), rtol=1e-3)


def test_synchronised_batch_norm_takes_one_exchange_each_way():
    x = RNG.normal(2, 1, (8, 5, 3)).astype(np.float32)
    gradient = jax.grad(lambda x: jnp.sin(normalised(x)[0]).sum())
    assert collectives(normalised, split(x)) == ["all-reduce"]
    assert collectives(gradient, split(x)) == ["all-reduce"] * 2
    np.testing.assert_allclose(jax.jit(gradient)(split(x)), jax.jit(gradient)(x), atol=1e-5)


def test_top_k_stays_on_its_device():
    x = RNG.random((8, 50), np.float32)
    best = per_example(lambda row: lax.top_k(row, 3)[1])
    assert collectives(best, split(x)) == []
    uneven = jax.jit(lambda x: best(x[:7]))(split(x, model=2))
    np.testing.assert_array_equal(uneven, np.argsort(-x[:7])[:, :3])


@pytest.fixture
def kernel_calls(monkeypatch):
    """Puts JAX's plain form in the place of cuDNN's kernel, with its refusal of odd lengths."""
    calls = []

    def kernel(query, key, value, **options):
        if query.shape[1] % 2 or key.shape[1] % 2:
            raise NotImplementedError("Unsupported sequence length")
        calls.append(query.shape)
        return jax.nn.dot_product_attention(query, key, value, **options)

    monkeypatch.setattr(attention, "_kernel", kernel)
    monkeypatch.setattr(attention, "_compiles", attention._compiles.__wrapped__)
    monkeypatch.setattr(attention, "target_is_attached", lambda: True)
    return calls


@pytest.mark.parametrize(("queries", "keys"), [(5, 5), (4, 7), (3, 6)])
def test_fused_attention_takes_odd_lengths(kernel_calls, queries, keys):
    heads = [RNG.normal(size=(4, n, 2, 8)).astype(np.float32) for n in (queries, keys, keys)]

    def with_gradients(attend, *heads):
        attended, pull_back = jax.vjp(attend, *heads)
        return attended, *pull_back(jnp.cos(attended))

    plain = functools.partial(attention.attend_reference, dropout_rate=0, mode=EVALUATING)
    run = jax.jit(with_gradients, static_argnums=0)
    found = run(attention.attend_fused, *(split(x, model=2) for x in heads))
    for ours, expected in zip(found, run(plain, *heads), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)
    assert kernel_calls == [(2, queries + queries % 2, 1, 8)]  # Both axes of the mesh share it.


def test_attention_is_fused_only_in_half_precision_from_ampere_on(kernel_calls):
    half = jnp.zeros((2, 197, 2, 8), jnp.bfloat16)
    for chip, expected in [((7, 0), False), ((7, 5), False), ((8, 0), True), (None, False)]:
        with targeting("gpu", chip):
            assert attention.can_fuse(half, half) == expected
            assert not attention.can_fuse(*[half.astype(jnp.float32)] * 2)


def test_attention_is_not_fused_without_cudnn(monkeypatch):
    monkeypatch.setattr(attention, "compute_capability", lambda: (9, 0))
    half = jnp.zeros((2, 6, 2, 8), jnp.bfloat16)
    assert not attention.can_fuse(half, half)


def test_a_language_models_full_attention_is_fused_and_stays_causal(kernel_calls):
    blueprint = Blueprint(lambda rngs: Full().build(Site(width=16, heads=2, length=7)))
    params, buffers = blueprint.initial(0)
    layer = blueprint.assemble(
        {k: jnp.asarray(x, jnp.bfloat16) for k, x in params.items()}, buffers
    )
    x = jnp.asarray(RNG.normal(size=(3, 7, 16)), jnp.bfloat16)
    run = jax.jit(lambda x: layer(x, EVALUATING)[0].astype(jnp.float32))
    expected = run(x)
    with targeting("gpu", (9, 0)):
        np.testing.assert_allclose(run(x), expected, atol=0.05)
    assert kernel_calls[-1] == (3, 8, 2, 8)


@pytest.mark.parametrize(("kv_heads", "own_heads"), [(2, 2), (1, 4)])
def test_devices_split_fused_attention_only_between_groups(kernel_calls, kv_heads, own_heads):
    query, key, value = (
        RNG.normal(size=(4, 6, n, 8)).astype(np.float32) for n in (4, kv_heads, kv_heads)
    )
    fused = jax.jit(functools.partial(attention.attend_fused, is_causal=True))
    found = fused(*(split(x, model=2) for x in (query, key, value)))
    expected = jax.nn.dot_product_attention(query, key, value, is_causal=True)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert kernel_calls == [(2, 6, own_heads, 8)]
