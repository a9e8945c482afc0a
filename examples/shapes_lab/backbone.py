"""A backbone: any task that takes one can use it."""

from flax import nnx
from jax import Array

from seedbed.backbones import Backbone, BackboneConfig
from seedbed.config import setting
from seedbed.nn import BatchNorm, BatchNormConfig, Conv, Mode, VarianceScaling


class PlainNet(BackboneConfig):
    width: int = setting("Channels of each layer.", default=16, gt=0)
    depth: int = setting("Layers, of which the first halves the picture.", default=2, gt=0)

    def build(self, input_channels: int, rngs: nnx.Rngs) -> Backbone:
        return _PlainNet(input_channels, self.width, self.depth)


class _PlainNet(nnx.Module):
    def __init__(self, inputs: int, width: int, depth: int) -> None:
        rest = [_Layer(width, width, stride=1) for _ in range(depth - 1)]
        self.layers = nnx.List([_Layer(inputs, width, stride=2), *rest])
        self.channels = {1: width}  # Level 1 has a stride of 2.

    def __call__(self, images: Array, mode: Mode) -> dict[int, Array]:
        x = images
        for layer in self.layers:
            x = layer(x, mode)
        return {1: x}


class _Layer(nnx.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        self.conv = Conv(inputs, outputs, (3, 3), stride=stride, init=VarianceScaling())
        self.norm = BatchNorm(outputs, BatchNormConfig(momentum=0.9))

    def __call__(self, x: Array, mode: Mode) -> Array:
        return nnx.relu(self.norm(self.conv(x), mode))
