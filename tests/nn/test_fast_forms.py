"""Layers that are written for speed, against the plain forms of JAX and Flax."""

import jax
import numpy as np
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from seedbed.nn import Mode
from seedbed.nn.activations import activate
from seedbed.nn.norm import BatchNorm, BatchNormConfig
from seedbed.nn.ops.windows import pads_for
from seedbed.nn.pool import max_pool


def assert_alike(ours, plain, x, tolerance):
    def both(function):
        y, pull_back = jax.vjp(function, x)
        return y, *pull_back(np.random.default_rng(1).standard_normal(y.shape, np.float32))

    for found, expected in zip(*jax.jit(lambda: (both(ours), both(plain)))(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.integers(1, 7), st.integers(1, 5), st.integers(1, 3)), min_size=1, max_size=3
    ),
    st.sampled_from(["symmetric", "same"]),
)
def test_max_pooling_sends_gradients_where_xla_does_even_in_ties(axes, padding):
    space, window, strides = zip(*axes, strict=True)
    pads = ((0, 0), *pads_for(padding, space, window, strides), (0, 0))
    assert_alike(
        lambda x: max_pool(x, window, strides, padding),
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, *window, 1), (1, *strides, 1), pads),
        np.random.default_rng(0).integers(-3, 0, (2, *space, 2)).astype(np.float32),
        1e-5,
    )


def test_max_pooling_hides_no_nan():
    x = np.where(np.eye(4), np.nan, 1).reshape(4, 2, 2, 1)
    assert np.isnan(max_pool(x, (2, 2), (2, 2), "same")).all()


@pytest.mark.parametrize(
    ("name", "plain"), [("mish", jax.nn.mish), ("exact_gelu", lambda x: jax.nn.gelu(x, False))]
)
def test_activations_agree_far_into_their_tails(name, plain):
    x = np.append(np.linspace(-30, 30, 601), [-1e4, 100, 1e4]).astype(np.float32)
    assert_alike(lambda x: activate(name, x), plain, x, 1e-5)


def test_batch_norm_agrees_on_inputs_far_from_zero():
    def ours(x):
        layer = BatchNorm(3, BatchNormConfig())
        layer.scale, layer.bias = nnx.Param(np.ones(3)), nnx.Param(np.zeros(3))
        layer.mean, layer.variance = (nnx.BatchStat(jax.numpy.ones(3)) for _ in range(2))
        return layer(x, Mode(True, None, None))

    def plain(x):
        return nnx.BatchNorm(3, use_fast_variance=False, rngs=nnx.Rngs(0))(x)

    assert_alike(ours, plain, np.random.default_rng(0).normal(50, 1, (64, 3)).astype("f4"), 1e-4)
