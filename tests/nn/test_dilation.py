import jax
import numpy as np
import pytest
from jax import lax

from seedbed.nn.ops.dilation import dilated


@pytest.mark.parametrize(("size", "rate"), [((8, 8), 2), ((7, 10), 3), ((2, 5), 8)])
def test_interleaved_grids_give_xlas_dilated_convolution(size, rate):
    rng = np.random.default_rng(0)
    x, kernel = (np.float32(rng.normal(size=shape)) for shape in ((2, *size, 3), (3, 3, 3, 4)))

    def convolve(x, rate=1):
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, (rate, rate), layout)

    found = jax.jit(lambda x: dilated(convolve, x, rate))(x)
    np.testing.assert_allclose(found, convolve(x, rate), atol=1e-5)
