"""The convolution layer."""

from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.nn.initializers import Constant, Initializer, parameter
from seedbed.nn.ops.convolution import convolve
from seedbed.nn.ops.windows import Padding, Sizes, pads_for


class Conv(nnx.Module):
    """A convolution with channels last, in as many dimensions as `window` has.

    The kernel is stored in float32 with shape (*window, inputs, outputs), and is cast to the
    input's dtype.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        window: Sizes,
        *,
        init: Initializer,
        stride: int | Sizes = 1,
        padding: Padding = "symmetric",
        bias: bool = False,
        initial_bias: float = 0,
    ) -> None:
        self.kernel = parameter((*window, inputs, outputs), init)
        self.bias = parameter((outputs,), Constant(initial_bias)) if bias else None
        self.strides = (stride,) * len(window) if isinstance(stride, int) else stride
        self.padding = padding

    def __call__(self, x: Float[Array, "batch *space inputs"]) -> Float[Array, "batch ... outputs"]:
        kernel = self.kernel[...].astype(x.dtype)
        pads = pads_for(self.padding, x.shape[1:-1], kernel.shape[:-2], self.strides)
        y = convolve(x, kernel, self.strides, pads)
        return y if self.bias is None else y + self.bias[...].astype(x.dtype)
