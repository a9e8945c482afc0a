import re

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seedbed.nn.ops import convolution, winograd
from seedbed.nn.ops.platform import portable, target_platform
from seedbed.nn.ops.windows import pads_for
from seedbed.training.flops import in_products


def compare_lowerings(space, window, strides, padding, channels=(3, 4), ours=convolution.convolve):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, *space, channels[0]), np.float32)
    kernel = rng.standard_normal((*window, *channels), np.float32)
    pads = pads_for(padding, space, window, strides)

    def value_and_gradients(lowering):
        def both(x, kernel):
            y, pull_back = jax.vjp(lambda x, k: lowering(x, k, strides, pads), x, kernel)
            return y, *pull_back(np.random.default_rng(1).standard_normal(y.shape, np.float32))

        return jax.jit(both)(x, kernel)

    for found, expected in zip(
        *map(value_and_gradients, (ours, convolution.convolve_reference)), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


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
    st.sampled_from([(3, 4), (5, 4), (5, 2)]),
)
def test_any_geometry_agrees(axes, padding, channels):
    compare_lowerings(*zip(*axes, strict=True), padding, channels)


@settings(max_examples=10)
@given(st.integers(1, 11), st.integers(1, 11), st.sampled_from([2, 4]))
def test_tiles_agree_at_any_size(height, width, side):
    def tiled(x, kernel, *_):
        return winograd.convolve_in_tiles(x, kernel, side)

    compare_lowerings((height, width), (3, 3), (1, 1), "same", ours=tiled)


@pytest.mark.smoke
@pytest.mark.parametrize("space", [(13, 14), (23, 25), (3, 14, 14)])
def test_wide_layers_are_tiled_and_keep_their_flops(space):
    window, strides = (1, 3, 3)[-len(space) :], (1,) * len(space)
    compare_lowerings(space, window, strides, "same", channels=(16, 24))

    def total(x, kernel):
        return convolution.convolve(
            x, kernel, strides, pads_for("same", space, window, strides)
        ).sum()

    x, kernel = np.ones((2, *space, 16), np.float32), np.ones((*window, 16, 24), np.float32)
    program = jax.make_jaxpr(jax.value_and_grad(total, (0, 1)))(x, kernel)
    assert re.search(r"f32\[(16|36),16,24\]", str(program))  # A kernel for each point of a tile.
    assert in_products(program.jaxpr) == 3 * 2 * x.size * 9 * 24


@pytest.mark.parametrize(("platform", "native"), [("cpu", False), ("gpu", True), ("tpu", True)])
def test_the_platform_chooses(monkeypatch, platform, native):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    program = jax.make_jaxpr(lambda x, k: convolution.convolve(x, k, (1, 1), ((1, 1), (1, 1))))(
        np.ones((1, 4, 4, 4)), np.ones((3, 3, 4, 2))
    )
    assert ("conv_general_dilated" in str(program)) == native


def test_portable_code_keeps_its_convolutions():
    x, kernel = np.ones((1, 4, 4, 4)), np.ones((3, 3, 4, 2))
    with portable():
        assert target_platform() == "any"
        program = jax.make_jaxpr(lambda: convolution.convolve(x, kernel, (1, 1), ((1, 1),) * 2))()
    assert "conv_general_dilated" in str(program)
    assert target_platform() == jax.default_backend()


def test_same_padding_puts_the_odd_pixel_last():
    assert pads_for("same", (8, 7), (3, 3), (2, 2)) == ((0, 1), (1, 1))
    assert pads_for("symmetric", (8, 7), (3, 3), (2, 2)) == ((1, 1), (1, 1))
