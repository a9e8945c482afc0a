"""The depthwise separable convolution (Chollet, 2017)."""

from jax import Array
from jaxtyping import Float

from seedbed.nn.conv import Conv, DepthwiseConv
from seedbed.nn.initializers import VarianceScaling


class SeparableConv(Conv):
    """A depthwise convolution, followed by a 1x1 convolution with a bias.

    `kernel` and `bias` belong to the 1x1 convolution, so its outputs have a plain one's paths.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        window: int,
        *,
        init: VarianceScaling,
        stride: int = 1,
        initial_bias: float = 0,
    ) -> None:
        super().__init__(inputs, outputs, (1, 1), init=init, bias=True, initial_bias=initial_bias)
        self.depthwise = DepthwiseConv(
            inputs, window, init=with_swapped_fans(init), stride=stride, padding="same"
        )

    def __call__(self, x: Float[Array, "batch *space inputs"]) -> Float[Array, "batch ... outputs"]:
        return super().__call__(self.depthwise(x))


def with_swapped_fans(init: VarianceScaling) -> VarianceScaling:
    """Adapts Keras's initialiser of a depthwise kernel, which has its channels as its inputs."""
    return init.replace(fan={"in": "out", "out": "in"}.get(init.fan, init.fan))


def biased_conv(
    inputs: int,
    outputs: int,
    window: int,
    init: VarianceScaling,
    *,
    separable: bool = False,
    stride: int = 1,
    bias: float = 0,
) -> Conv:
    """Returns a square convolution, plain or separable, whose bias starts at `bias`."""
    if separable:
        return SeparableConv(inputs, outputs, window, init=init, stride=stride, initial_bias=bias)
    return Conv(
        inputs,
        outputs,
        (window, window),
        init=init,
        stride=stride,
        padding="same",
        bias=True,
        initial_bias=bias,
    )
