"""RetinaNet's model, loss and decoding."""

import functools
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
from seedbed.tasks.detection.layers import Detector, Tower, TowerConfig, by_anchor
from seedbed.tasks.detection.losses import focal, huber, term
from seedbed.tasks.detection.matching import MatchConfig
from seedbed.tasks.detection.task import PyramidDetection

_PRIOR = 0.01
"""Every class's initial probability. It is low, so that the background does not dominate."""


class RetinaNetLoss(Config):
    """A focal loss on the classes and a Huber loss on the boxes."""

    alpha: float = setting("The focal loss's weight on positives.", default=0.25, ge=0, le=1)
    gamma: float = setting("How strongly the focal loss discounts easy anchors.", default=1.5, ge=0)
    huber_delta: float = setting(
        "The error at which the box loss becomes linear.", default=0.1, gt=0
    )
    class_weight: float = setting("Multiplies the focal loss.", default=1.0, ge=0)
    box_weight: float = setting(
        "Multiplies the box loss, which is a mean over a box's four codes.", default=50.0, ge=0
    )


class Outputs(NamedTuple):
    """RetinaNet's class logits and box codes for every anchor."""

    logits: Float[Array, "batch anchors outputs"]
    codes: Float[Array, "batch anchors 4"]


class RetinaNet(Detector):
    """A feature pyramid with a class tower and a box tower."""

    def __init__(self, config: PyramidConfig, head: TowerConfig, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.class_tower = Tower(head, self.width, config)
        self.box_tower = Tower(head, self.width, config)
        self.head_size = config.head_size
        anchors = config.anchors.per_cell
        width = self.box_tower.outputs
        bias = math.log(_PRIOR / (1 - _PRIOR))
        output = functools.partial(
            head.conv, width, window=3, init=normal(1e-5), separable_init=normal(0.03)
        )
        self.per_class = nnx.Dict(scores=output(anchors * self.head_size, bias=bias))
        self.boxes = output(anchors * 4)

    def __call__(self, images: Array, mode: Mode) -> Outputs:
        maps = self.features(images, mode)
        return Outputs(
            by_anchor(self.per_class["scores"], self.class_tower(maps, mode), self.head_size),
            by_anchor(self.boxes, self.box_tower(maps, mode), 4),
        )


class RetinaNetTask(PyramidDetection):
    """Trains RetinaNet, and decodes its outputs into detections."""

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
        config = self.config
        weights = self._loss
        match = jax.vmap(self._matching.targets, (None, 0, 0))
        classes, codes, matches = match(config.all_anchors(), batch["boxes"], batch["classes"])
        is_positive, is_negative = matches.is_positive, matches.is_negative
        is_true = is_positive[..., None] & (classes[..., None] == np.arange(config.head_size))
        by_class = focal(outputs.logits, is_true, weights.alpha, weights.gamma).sum(-1)
        by_box = huber(outputs.codes, codes, weights.huber_delta).mean(-1)
        totals = {
            "class": weights.class_weight * by_class.sum(1, where=is_positive | is_negative),
            "box": weights.box_weight * by_box.sum(1, where=is_positive),
        }
        return {name: term(x, is_positive.sum(1), batch, extra=1) for name, x in totals.items()}

    def candidates(self, outputs: Outputs) -> tuple[Array, Array]:
        config = self.config
        found = boxes.clip(boxes.decode(outputs.codes, config.all_anchors()), config.image.size)
        return found, jax.nn.sigmoid(outputs.logits[..., np.array(config.outputs)])
