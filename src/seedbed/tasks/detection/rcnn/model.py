"""Mask R-CNN's layers. What happens between them is in `task.py`."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float, Int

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
from seedbed.nn.initializers import normal
from seedbed.tasks.detection.layers import Detector, Maps, Tower, TowerConfig, by_anchor, conv

if TYPE_CHECKING:
    from seedbed.tasks.detection.rcnn.config import MaskHeadConfig, MaskRcnnConfig

_HE = VarianceScaling(scale=2, fan="out")
_DENSE = VarianceScaling(scale=1 / 3, fan="out", distribution="uniform")


class MaskRcnn(Detector):
    def __init__(self, config: "MaskRcnnConfig", rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.config, head, masks, classes = config, config.box_head, config.masks, config.head_size
        self.rpn = Rpn(config, self.width)
        self.box_head = BoxHead(config, self.width)
        self.mask_head = MaskHead(masks, config, self.width) if masks else None
        width = self.box_head.outputs
        last: dict[str, Dense] = {
            "scores": Dense(width, classes, normal(0.01)),
            "boxes": Dense(width, 4 * (1 if head.class_agnostic else classes), normal(0.001)),
        }
        if masks:
            last["masks"] = Dense(masks.width, 1 if masks.class_agnostic else classes, _HE)
        self.per_class = nnx.Dict(last)

    def classify(
        self, maps: Maps, rois: Float[Array, "batch n 4"], mode: Mode
    ) -> tuple[Float[Array, "batch n outputs"], Float[Array, "batch n outputs 4"]]:
        """float32 logits and box codes."""
        x = self.box_head(jax.vmap(self.config.box_head.align.crop)(maps, rois), mode)
        logits, codes = (
            self.per_class[name](x).astype(jnp.float32) for name in ("scores", "boxes")
        )
        return logits, jnp.broadcast_to(codes.reshape(*x.shape[:2], -1, 4), (*logits.shape, 4))

    def segment(
        self,
        maps: Maps,
        rois: Float[Array, "batch n 4"],
        classes: Int[Array, "batch n"],
        mode: Mode,
    ) -> Float[Array, "batch n side side"]:
        """float32 logits. Only each RoI's own class is computed."""
        assert self.mask_head is not None
        x = self.mask_head(jax.vmap(self.mask_head.align.crop)(maps, rois), mode)
        last = self.per_class["masks"]
        own = jnp.minimum(classes, len(last.bias[...]) - 1)
        kernels, biases = last.kernel[...].T[own].astype(x.dtype), last.bias[...][own]
        return (
            jnp.einsum("bnyxc,bnc->bnyx", x, kernels).astype(jnp.float32) + biases[..., None, None]
        )


class Rpn(nnx.Module):
    def __init__(self, config: "MaskRcnnConfig", channels: int) -> None:
        self.tower = Tower(config.rpn, channels, config)
        self.scores = conv(self.tower.outputs, config.anchors.per_cell, 1, normal(1e-5))
        self.boxes = conv(self.tower.outputs, 4 * config.anchors.per_cell, 1, normal(1e-5))

    def __call__(
        self, maps: Maps, mode: Mode
    ) -> tuple[Float[Array, "batch anchors"], Float[Array, "batch anchors 4"]]:
        maps = self.tower(maps, mode)
        return by_anchor(self.scores, maps, 1)[..., 0], by_anchor(self.boxes, maps, 4)


class CropTower(Segment):
    """Crops stay under their images, by which a batch norm forms its groups."""

    def __init__(self, own: TowerConfig, config: "MaskRcnnConfig", channels: int) -> None:
        self.depth, self.activation = own.depth, config.activation
        for number in range(own.depth):
            setattr(self, f"conv{number}", conv(channels, own.width, 3, _HE))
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
    def __init__(self, config: "MaskRcnnConfig", channels: int) -> None:
        own = config.box_head
        super().__init__(own, config, channels)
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
    def __init__(self, own: "MaskHeadConfig", config: "MaskRcnnConfig", channels: int) -> None:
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
        self.kernel = parameter((factor, factor, inputs, outputs), _HE)
        self.bias = parameter((outputs,), Constant(0))

    def __call__(self, x: Float[Array, "batch n side side inputs"]) -> Array:
        factor, _, inputs, _ = self.kernel.shape
        kernel = jnp.moveaxis(self.kernel[...].astype(x.dtype), 2, 0).reshape(inputs, -1)
        y = (x.reshape(-1, inputs) @ kernel).reshape(*x.shape[:4], factor, -1).swapaxes(3, 4)
        side = x.shape[2] * factor
        return y.reshape(*x.shape[:2], side, side, -1) + self.bias[...].astype(x.dtype)
