"""The convolution layers."""

from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.nn.initializers import Constant, Initializer, parameter
from seedbed.nn.ops.convolution import convolve
from seedbed.nn.ops.depthwise import convolve_depthwise
from seedbed.nn.ops.matmul import matmul
from seedbed.nn.ops.platform import target_platform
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


class DepthwiseConv(nnx.Module):
    """A convolution of images that filters each channel on its own.

    The kernel has the shape (window, window, 1, channels), as that of a grouped convolution does.
    """

    def __init__(
        self,
        channels: int,
        window: int,
        *,
        init: Initializer,
        stride: int = 1,
        padding: Padding = "symmetric",
        bias: bool = False,
    ) -> None:
        self.kernel = parameter((window, window, 1, channels), init)
        self.bias = parameter((channels,), Constant(0)) if bias else None
        self.stride = stride
        self.padding = padding

    def __call__(self, x: Float[Array, "batch h w channels"]) -> Float[Array, "batch ... channels"]:
        kernel = self.kernel[...].astype(x.dtype)[:, :, 0]
        pads = pads_for(self.padding, x.shape[1:3], kernel.shape[:2], (self.stride, self.stride))
        y = convolve_depthwise(x, kernel, self.stride, pads)
        return y if self.bias is None else y + self.bias[...].astype(x.dtype)


class PatchConv(nnx.Module):
    """A convolution whose stride equals its window, computed as one matmul except in an export.

    Pixels past the last whole patch are ignored.
    """

    def __init__(self, patch: int, inputs: int, outputs: int, init: Initializer) -> None:
        self.kernel = parameter((patch, patch, inputs, outputs), init)
        self.bias = parameter((outputs,), Constant(0))

    def __call__(
        self, images: Float[Array, "batch h w inputs"]
    ) -> Float[Array, "batch rows columns outputs"]:
        kernel = self.kernel[...].astype(images.dtype)
        patch, _, channels, width = kernel.shape
        if target_platform() == "any":  # Many runtimes have no transpose of six axes.
            y = convolve(images, kernel, (patch, patch), ((0, 0), (0, 0)))
            return y + self.bias[...].astype(y.dtype)
        rows, columns = (side // patch for side in images.shape[1:3])
        whole = images[:, : rows * patch, : columns * patch]
        patches = whole.reshape(len(images), rows, patch, columns, patch, channels).swapaxes(2, 3)
        patches = patches.reshape(len(images) * rows * columns, -1)
        x = matmul(patches, kernel.reshape(-1, width), self.bias[...].astype(images.dtype))
        return x.reshape(len(images), rows, columns, width)
