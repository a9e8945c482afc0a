"""The box and mask heads, which are the second stage of Mask R-CNN."""

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.config import setting
from seedbed.nn import (
    BatchNorm,
    Constant,
    Dense,
    Mode,
    Segment,
    VarianceScaling,
    activate,
    parameter,
)
from seedbed.tasks.detection.config import PyramidConfig
from seedbed.tasks.detection.layers import TowerConfig, conv
from seedbed.tasks.detection.matching import MatchConfig, SampleConfig
from seedbed.tasks.detection.roi_align import AlignConfig

HE_INIT = VarianceScaling(scale=2, fan="out")
_DENSE = VarianceScaling(scale=1 / 3, fan="out", distribution="uniform")


class BoxHeadConfig(TowerConfig):
    dense_depth: int = setting("The dense layers after them.", default=1, ge=0, le=64)
    dense_width: int = setting("Their width.", default=1024, ge=1, le=65536)
    class_agnostic: bool = setting("Predict one box for all classes.", default=False)
    align: AlignConfig = setting("The crops that it sees.", default=AlignConfig())
    matching: MatchConfig = setting("Of proposals to objects.", default=MatchConfig())
    least_background_iou: float = setting(
        "A proposal that overlaps no object by this much is not sampled.", default=0.0, ge=0, lt=1
    )
    propose_objects: bool = setting("In training, the true boxes are proposals too.", default=True)
    sample: SampleConfig = setting(
        "The proposals in its losses.", default=SampleConfig(count=512, positive_share=0.25)
    )
    huber_delta: float = setting("Where the box loss turns linear.", default=1.0, gt=0)
    class_weight: float = setting("Multiplies the class loss.", default=1.0, ge=0)
    box_weight: float = setting("Multiplies the box loss.", default=1.0, ge=0)


class MaskHeadConfig(TowerConfig):
    upsampling: int = setting("A mask's side over its crop's.", default=2, ge=1, le=16)
    class_agnostic: bool = setting("Predict one mask for all classes.", default=False)
    align: AlignConfig = setting("The crops that it sees.", default=AlignConfig(size=14))
    count: int = setting(
        "The sampled proposals that it trains on, positives first.", default=128, ge=1
    )
    stored_size: int = setting("The side of a true mask in a batch.", default=112, ge=2, le=1024)
    weight: float = setting("Multiplies its loss.", default=1.0, ge=0)


class CropTower(Segment):
    """Crops stay under their images, by which a batch norm forms its groups."""

    def __init__(self, own: TowerConfig, config: PyramidConfig, channels: int) -> None:
        self.depth, self.activation = own.depth, config.activation
        for number in range(own.depth):
            setattr(self, f"conv{number}", conv(channels, own.width, 3, HE_INIT))
            setattr(self, f"norm{number}", BatchNorm(own.width, config.norm))
            channels = own.width
        self.channels = channels

    def convolve(self, x: Float[Array, "batch n side side channels"], mode: Mode) -> Array:
        for number in range(self.depth):
            flat = getattr(self, f"conv{number}")(x.reshape(-1, *x.shape[2:]))
            x = getattr(self, f"norm{number}")(flat.reshape(*x.shape[:-1], -1), mode)
            x = activate(self.activation, x)
        return x


class BoxHead(CropTower):
    def __init__(self, own: BoxHeadConfig, config: PyramidConfig, channels: int) -> None:
        super().__init__(own, config, channels)
        self.align = own.align
        self.dense_depth, self.outputs = own.dense_depth, self.channels * own.align.size**2
        for number in range(own.dense_depth):
            setattr(self, f"dense{number}", Dense(self.outputs, own.dense_width, _DENSE))
            setattr(self, f"dense_norm{number}", BatchNorm(own.dense_width, config.norm))
            self.outputs = own.dense_width

    def forward(self, x: Array, mode: Mode) -> Array:
        x = self.convolve(x, mode).reshape(*x.shape[:2], -1)
        for number in range(self.dense_depth):
            x = getattr(self, f"dense_norm{number}")(getattr(self, f"dense{number}")(x), mode)
            x = activate(self.activation, x)
        return x


class MaskHead(CropTower):
    def __init__(self, own: MaskHeadConfig, config: PyramidConfig, channels: int) -> None:
        super().__init__(own, config, channels)
        self.align = own.align
        self.upsampling = Upsampling(self.channels, own.width, own.upsampling)
        self.upsampling_norm = BatchNorm(own.width, config.norm)

    def forward(self, x: Array, mode: Mode) -> Array:
        x = self.upsampling_norm(self.upsampling(self.convolve(x, mode)), mode)
        return activate(self.activation, x)


class Upsampling(nnx.Module):
    """A transposed convolution whose window is its stride, and so one matrix product."""

    def __init__(self, inputs: int, outputs: int, factor: int) -> None:
        self.kernel = parameter((factor, factor, inputs, outputs), HE_INIT)
        self.bias = parameter((outputs,), Constant(0))

    def __call__(self, x: Float[Array, "batch n side side inputs"]) -> Array:
        factor, _, inputs, _ = self.kernel.shape
        kernel = jnp.moveaxis(self.kernel[...].astype(x.dtype), 2, 0).reshape(inputs, -1)
        y = (x.reshape(-1, inputs) @ kernel).reshape(*x.shape[:4], factor, -1).swapaxes(3, 4)
        side = x.shape[2] * factor
        return y.reshape(*x.shape[:2], side, side, -1) + self.bias[...].astype(x.dtype)
