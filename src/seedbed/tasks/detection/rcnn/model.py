"""The Mask R-CNN model. The steps between its stages are in `task.py`."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float, Int

from seedbed.nn import Dense, Mode
from seedbed.nn.initializers import normal
from seedbed.tasks.detection.config import PyramidConfig
from seedbed.tasks.detection.layers import Detector, Maps
from seedbed.tasks.detection.rcnn.heads import (
    HE_INIT,
    BoxHead,
    BoxHeadConfig,
    MaskHead,
    MaskHeadConfig,
    stage_name,
)
from seedbed.tasks.detection.rcnn.rpn import Rpn, RpnConfig


class MaskRcnn(Detector):
    """A feature pyramid with a region proposal network, box heads and an optional mask head."""

    def __init__(
        self,
        config: PyramidConfig,
        rpn: RpnConfig,
        head: BoxHeadConfig,
        masks: MaskHeadConfig | None,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(config, rngs)
        classes = config.head_size
        self.rpn = Rpn(rpn, config, self.width)
        self.mask_head = MaskHead(masks, config, self.width) if masks else None
        codes = 4 * (1 if head.class_agnostic else classes)
        last: dict[str, Dense] = {}
        for stage in head.stages:
            box_head = BoxHead(head, config, self.width)
            setattr(self, stage_name("box_head", stage), box_head)
            last[stage_name("scores", stage)] = Dense(box_head.outputs, classes, normal(0.01))
            last[stage_name("boxes", stage)] = Dense(box_head.outputs, codes, normal(0.001))
        if masks:
            last["masks"] = Dense(masks.width, 1 if masks.class_agnostic else classes, HE_INIT)
        self.per_class = nnx.Dict(last)

    def classify(
        self, maps: Maps, rois: Float[Array, "batch n 4"], mode: Mode, stage: int = 0
    ) -> tuple[Float[Array, "batch n outputs"], Float[Array, "batch n outputs 4"]]:
        """Returns float32 class logits and box codes for each RoI, from one stage's head."""
        head = getattr(self, stage_name("box_head", stage))
        x = head(jax.vmap(head.align.crop)(maps, rois), mode)
        logits = self.per_class[stage_name("scores", stage)](x).astype(jnp.float32)
        codes = self.per_class[stage_name("boxes", stage)](x).astype(jnp.float32)
        return logits, jnp.broadcast_to(codes.reshape(*x.shape[:2], -1, 4), (*logits.shape, 4))

    def segment(
        self,
        maps: Maps,
        rois: Float[Array, "batch n 4"],
        classes: Int[Array, "batch n"],
        mode: Mode,
    ) -> Float[Array, "batch n side side"]:
        """Returns float32 mask logits for each RoI. Only the RoI's own class is computed."""
        assert self.mask_head is not None
        x = self.mask_head(jax.vmap(self.mask_head.align.crop)(maps, rois), mode)
        last = self.per_class["masks"]
        assert last.bias is not None
        rows = jnp.minimum(classes, len(last.bias[...]) - 1)  # A class-agnostic head has one.
        kernels = last.kernel[...].T[rows].astype(x.dtype)
        biases = last.bias[...][rows]
        logits = jnp.einsum("bnyxc,bnc->bnyx", x, kernels).astype(jnp.float32)
        return logits + biases[..., None, None]
