import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seedbed.nn import conv


def compare_lowerings(space, window, strides, padding):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, *space, 3), np.float32)
    kernel = rng.standard_normal((*window, 3, 4), np.float32)
    pads = conv.pads_for(padding, space, window, strides)

    def value_and_gradients(lowering):
        def both(x, kernel):
            y, pull_back = jax.vjp(lambda x, k: lowering(x, k, strides, pads), x, kernel)
            return y, *pull_back(np.random.default_rng(1).standard_normal(y.shape, np.float32))

        return jax.jit(both)(x, kernel)

    ours, native = map(value_and_gradients, (conv.convolve_as_matmul, conv.convolve_natively))
    for found, expected in zip(ours, native, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.smoke
@pytest.mark.parametrize("padding", ["symmetric", "same"])
@pytest.mark.parametrize(("window", "stride"), [(1, 1), (1, 2), (3, 1), (3, 2), (7, 2)])
def test_a_resnets_convolutions_agree_in_value_and_gradient(window, stride, padding):
    compare_lowerings((8, 9), (window, window), (stride, stride), padding)


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(st.integers(1, 7), st.integers(1, 4), st.integers(1, 3)), min_size=1, max_size=3
    ),
    st.sampled_from(["symmetric", "same"]),
)
def test_any_geometry_agrees(axes, padding):
    compare_lowerings(*zip(*axes, strict=True), padding)


@pytest.mark.parametrize(("platform", "native"), [("cpu", False), ("gpu", True), ("tpu", True)])
def test_the_platform_chooses(monkeypatch, platform, native):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    program = jax.make_jaxpr(lambda x, k: conv.convolve(x, k, (1, 1), ((1, 1), (1, 1))))(
        np.ones((1, 4, 4, 2)), np.ones((3, 3, 2, 2))
    )
    assert ("conv_general_dilated" in str(program)) == native


def test_same_padding_puts_the_odd_pixel_last():
    assert conv.pads_for("same", (8, 7), (3, 3), (2, 2)) == ((0, 1), (1, 1))
    assert conv.pads_for("symmetric", (8, 7), (3, 3), (2, 2)) == ((1, 1), (1, 1))
