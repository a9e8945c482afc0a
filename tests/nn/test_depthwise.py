import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from seedbed.nn.ops.depthwise import convolve_depthwise, depthwise_reference
from seedbed.nn.ops.platform import portable
from seedbed.nn.ops.windows import pads_for
from seedbed.training.flops import in_products


@settings(max_examples=8)
@given(
    size=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    window=st.sampled_from([3, 5, 7]),
    stride=st.sampled_from([1, 2]),
    padding=st.sampled_from(["symmetric", "same"]),
)
@example(size=(2, 3), window=7, stride=1, padding="symmetric")
@example(size=(6, 5), window=5, stride=2, padding="same")
@example(size=(2, 6), window=3, stride=2, padding="symmetric")
def test_the_cpu_form_and_both_its_gradients_equal_xlas(size, window, stride, padding):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, *size, 3), np.float32)
    kernel = rng.standard_normal((window, window, 3), np.float32)
    pads = pads_for(padding, size, (window, window), (stride, stride))

    def results(form):
        y, backward = jax.vjp(lambda x, kernel: form(x, kernel, stride, pads), x, kernel)
        return y, *backward(jnp.cos(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape))

    ours, xlas = jax.jit(lambda: (results(convolve_depthwise), results(depthwise_reference)))()
    for found, expected in zip(ours, xlas, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_is_summed_in_float32(dtype):
    x, kernel = jnp.ones((3, 32, 32, 1), dtype), jnp.ones((1, 1, 1), dtype)
    gradient = jax.grad(lambda k: convolve_depthwise(x, k, 1, ((0, 0), (0, 0))).sum())
    found = jax.jit(gradient)(kernel)
    assert (found.dtype, found.item()) == (dtype, 3 * 32 * 32)


@pytest.mark.parametrize("stride", [1, 2])
def test_the_cpu_form_counts_the_flops_of_a_convolution(stride):
    x, kernel = np.ones((2, 8, 8, 3), np.float32), np.ones((3, 3, 3), np.float32)
    step = jax.value_and_grad(
        lambda x, kernel: convolve_depthwise(x, kernel, stride, ((1, 1), (1, 1))).sum(), (0, 1)
    )
    forward = 2 * 9 * x.size // stride**2
    assert in_products(jax.make_jaxpr(step)(x, kernel).jaxpr) == 3 * forward


def test_exports_get_a_grouped_convolution():
    x, kernel = np.ones((1, 4, 4, 3), np.float32), np.ones((3, 3, 3), np.float32)
    with portable():
        program = jax.make_jaxpr(lambda: convolve_depthwise(x, kernel, 1, ((1, 1), (1, 1))))()
    assert "feature_group_count=3" in str(program)
