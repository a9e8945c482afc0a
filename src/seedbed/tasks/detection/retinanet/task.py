"""RetinaNet's model, loss and decoding."""

import math
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.config import Config, setting
from seedbed.data import Batch
from seedbed.metrics import Mean
from seedbed.nn import Mode
from seedbed.nn.initializers import normal
from seedbed.tasks.detection import boxes
from seedbed.tasks.detection.config import PyramidConfig
from seedbed.tasks.detection.layers import Detector, Tower, TowerConfig, by_anchor, conv
from seedbed.tasks.detection.losses import focal, huber, term
from seedbed.tasks.detection.matching import MatchConfig
from seedbed.tasks.detection.nms import NmsResult
from seedbed.tasks.detection.task import PyramidDetection

_PRIOR = 0.01  # What every class starts at, so that the background does not swamp the first steps.


class RetinaNetLoss(Config):
    alpha: float = setting("The focal loss's weight on positives.", default=0.25, ge=0, le=1)
    gamma: float = setting("How strongly it discounts easy anchors.", default=1.5, ge=0)
    huber_delta: float = setting("Where the box loss turns linear.", default=0.1, gt=0)
    class_weight: float = setting("Multiplies the focal loss.", default=1.0, ge=0)
    box_weight: float = setting("Multiplies the mean over a box's four codes.", default=50.0, ge=0)


class Outputs(NamedTuple):
    logits: Float[Array, "batch anchors outputs"]
    codes: Float[Array, "batch anchors 4"]


class RetinaNet(Detector):
    def __init__(self, config: PyramidConfig, head: TowerConfig, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.class_tower = Tower(head, self.width, config)
        self.box_tower = Tower(head, self.width, config)
        self.head_size, anchors = config.head_size, config.anchors.per_cell
        width, bias = self.box_tower.outputs, math.log(_PRIOR / (1 - _PRIOR))
        self.per_class = nnx.Dict(
            scores=conv(width, anchors * self.head_size, 3, normal(1e-5), bias)
        )
        self.boxes = conv(width, anchors * 4, 3, normal(1e-5))

    def __call__(self, images: Array, mode: Mode) -> Outputs:
        maps = self.features(images, mode)
        return Outputs(
            by_anchor(self.per_class["scores"], self.class_tower(maps, mode), self.head_size),
            by_anchor(self.boxes, self.box_tower(maps, mode), 4),
        )


class RetinaNetTask(PyramidDetection):
    def __init__(
        self, config: PyramidConfig, head: TowerConfig, matching: MatchConfig, loss: RetinaNetLoss
    ) -> None:
        super().__init__(config)
        self.config = config
        self._head = head
        self._matching = matching
        self._loss = loss

    def build_model(self, rngs: nnx.Rngs) -> RetinaNet:
        return RetinaNet(self.config, self._head, rngs)

    def forward(self, model: RetinaNet, batch: Batch, mode: Mode) -> Outputs:
        return model(self.images(batch, mode), mode)

    def loss(self, outputs: Outputs, batch: Batch) -> dict[str, Mean]:
        config, weights = self.config, self._loss
        classes, codes, (_, is_positive, is_negative) = jax.vmap(
            self._matching.targets, (None, 0, 0)
        )(config.all_anchors(), batch["boxes"], batch["classes"])
        is_true = is_positive[..., None] & (classes[..., None] == np.arange(config.head_size))
        by_class = focal(outputs.logits, is_true, weights.alpha, weights.gamma).sum(-1)
        by_box = huber(outputs.codes, codes, weights.huber_delta).mean(-1)
        totals = {
            "class": weights.class_weight * by_class.sum(1, where=is_positive | is_negative),
            "box": weights.box_weight * by_box.sum(1, where=is_positive),
        }
        return {name: term(x, is_positive.sum(1), batch, extra=1) for name, x in totals.items()}

    def detections(self, outputs: Outputs) -> tuple[NmsResult, None]:
        config = self.config
        found = boxes.clip(boxes.decode(outputs.codes, config.all_anchors()), config.image.size)
        scores = jax.nn.sigmoid(outputs.logits[..., np.array(config.outputs)])
        return jax.vmap(config.detections.select)(found[:, :, None], scores), None
