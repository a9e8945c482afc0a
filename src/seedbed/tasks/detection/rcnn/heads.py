"""The box and mask heads, which are the second stage of Mask R-CNN."""

from typing import Annotated, Self

import jax.numpy as jnp
import pydantic
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.config import setting
from seedbed.nn import (
    BatchNorm,
    Constant,
    Dense,
    DepthwiseConv,
    Mode,
    Segment,
    VarianceScaling,
    activate,
    parameter,
)
from seedbed.nn.separable import with_swapped_fans
from seedbed.tasks.detection.config import PyramidConfig
from seedbed.tasks.detection.layers import TowerConfig
from seedbed.tasks.detection.matching import MatchConfig, SampleConfig
from seedbed.tasks.detection.roi_align import AlignConfig

HE_INIT = VarianceScaling(scale=2, fan="out")
_DENSE_INIT = VarianceScaling(scale=1 / 3, fan="out", distribution="uniform")


class BoxHeadConfig(TowerConfig):
    """The layers, targets and losses of the head that classifies and refines proposals."""

    dense_depth: int = setting(
        "The number of dense layers after the convolutions.", default=1, ge=0, le=64
    )
    dense_width: int = setting("The width of the dense layers.", default=1024, ge=1, le=65536)
    class_agnostic: bool = setting("Whether to predict one box for all classes.", default=False)
    align: AlignConfig = setting("Crops the features of each proposal.", default=AlignConfig())
    matching: MatchConfig = setting("Matches proposals to objects.", default=MatchConfig())
    least_background_iou: float = setting(
        "A proposal is not sampled unless its IoU with some object is at least this.",
        default=0.0,
        ge=0,
        lt=1,
    )
    propose_objects: bool = setting(
        "Whether the ground-truth boxes are added to the proposals in training.", default=True
    )
    sample: SampleConfig = setting(
        "Samples the proposals that count in the head's losses.",
        default=SampleConfig(count=512, positive_share=0.25),
    )
    huber_delta: float = setting(
        "The error at which the box loss becomes linear.", default=1.0, gt=0
    )
    class_weight: float = setting("Multiplies the class loss.", default=1.0, ge=0)
    box_weight: float = setting("Multiplies the box loss.", default=1.0, ge=0)
    cascade: tuple[Annotated[float, pydantic.Field(gt=0, le=1)], ...] = setting(
        "Makes the model a Cascade R-CNN. Each IoU adds a head, which refines the boxes of the one "
        "before, and takes as positive those that have at least this IoU with an object.",
        default=(),
        max_length=8,
    )
    ensemble: bool = setting(
        "Whether a cascade's detections are scored by the mean of all its heads' logits. Otherwise "
        "the last head scores them.",
        default=False,
    )

    @property
    def stages(self) -> range:
        """The numbers of the heads, of which only a cascade has several."""
        return range(1 + len(self.cascade))

    def inert_settings(self) -> dict[str, str]:
        return {} if self.cascade else {"ensemble": "there is no cascade"}

    @pydantic.model_validator(mode="after")
    def _a_cascade_passes_on_one_box(self) -> Self:
        if self.cascade and not self.class_agnostic:
            raise ValueError("a cascade passes on one box per proposal. Set class_agnostic=true.")
        return self


def stage_name(name: str, stage: int) -> str:
    """Returns the name of a cascade's layer or loss term. The first stage's has no number."""
    return f"{name}{stage or ''}"


class MaskHeadConfig(TowerConfig):
    """The layers, targets and loss of the head that predicts a mask for each box."""

    upsampling: int = setting(
        "The side of a predicted mask divided by the side of its crop.", default=2, ge=1, le=16
    )
    class_agnostic: bool = setting("Whether to predict one mask for all classes.", default=False)
    align: AlignConfig = setting("Crops the features of each box.", default=AlignConfig(size=14))
    count: int = setting(
        "The number of sampled proposals that the head trains on, taking positives first.",
        default=128,
        ge=1,
    )
    stored_size: int = setting(
        "The side of a ground-truth mask in a batch.", default=112, ge=2, le=1024
    )
    weight: float = setting("Multiplies the mask loss.", default=1.0, ge=0)


class CropTower(Segment):
    """A stack of convolutions over RoI crops.

    The crops keep their batch axis, because batch norm forms its groups by image.
    """

    def __init__(self, head: TowerConfig, config: PyramidConfig, channels: int) -> None:
        self.depth = head.depth
        self.activation = config.activation
        for number in range(head.depth):
            setattr(self, f"conv{number}", head.conv(channels, head.width, 3, HE_INIT, HE_INIT))
            setattr(self, f"norm{number}", BatchNorm(head.width, config.norm))
            channels = head.width
        self.channels = channels

    def convolve(self, x: Float[Array, "batch n side side channels"], mode: Mode) -> Array:
        """Applies the convolutions to every crop."""
        for number in range(self.depth):
            flat = getattr(self, f"conv{number}")(x.reshape(-1, *x.shape[2:]))
            x = getattr(self, f"norm{number}")(flat.reshape(*x.shape[:-1], -1), mode)
            x = activate(self.activation, x)
        return x


class BoxHead(CropTower):
    """Turns each crop into a feature vector, with convolutions and then dense layers."""

    def __init__(self, head: BoxHeadConfig, config: PyramidConfig, channels: int) -> None:
        super().__init__(head, config, channels)
        self.align = head.align
        self.dense_depth = head.dense_depth
        self.outputs = self.channels * head.align.size**2
        for number in range(head.dense_depth):
            setattr(self, f"dense{number}", Dense(self.outputs, head.dense_width, _DENSE_INIT))
            setattr(self, f"dense_norm{number}", BatchNorm(head.dense_width, config.norm))
            self.outputs = head.dense_width

    def forward(self, x: Array, mode: Mode) -> Array:
        x = self.convolve(x, mode).reshape(*x.shape[:2], -1)
        for number in range(self.dense_depth):
            x = getattr(self, f"dense{number}")(x)
            x = getattr(self, f"dense_norm{number}")(x, mode)
            x = activate(self.activation, x)
        return x


class MaskHead(CropTower):
    """Turns each crop into a larger feature map, from which its mask is predicted."""

    def __init__(self, head: MaskHeadConfig, config: PyramidConfig, channels: int) -> None:
        super().__init__(head, config, channels)
        self.align = head.align
        self.upsampling = Upsampling(self.channels, head.width, head.upsampling)
        self.upsampling_norm = BatchNorm(head.width, config.norm)
        # This is the first half of a separable output layer. The model has the other, by class.
        init = with_swapped_fans(HE_INIT)
        self.depthwise = DepthwiseConv(head.width, 1, init=init) if head.separable else None

    def forward(self, x: Array, mode: Mode) -> Array:
        x = self.upsampling_norm(self.upsampling(self.convolve(x, mode)), mode)
        x = activate(self.activation, x)
        if self.depthwise is None:
            return x
        return x * self.depthwise.kernel[...].ravel().astype(x.dtype)


class Upsampling(nnx.Module):
    """A transposed convolution whose window equals its stride, computed as one matmul."""

    def __init__(self, inputs: int, outputs: int, factor: int) -> None:
        self.kernel = parameter((factor, factor, inputs, outputs), HE_INIT)
        self.bias = parameter((outputs,), Constant(0))

    def __call__(self, x: Float[Array, "batch n side side inputs"]) -> Array:
        factor, _, inputs, _ = self.kernel.shape
        kernel = jnp.moveaxis(self.kernel[...].astype(x.dtype), 2, 0).reshape(inputs, -1)
        y = (x.reshape(-1, inputs) @ kernel).reshape(*x.shape[:4], factor, -1).swapaxes(3, 4)
        side = x.shape[2] * factor
        return y.reshape(*x.shape[:2], side, side, -1) + self.bias[...].astype(x.dtype)
