"""The YOLO model."""

import dataclasses
import math

import jax
import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.backbones import Backbone
from seedbed.errors import ConfigError
from seedbed.nn import Mode, parameter
from seedbed.nn.separable import biased_conv
from seedbed.tasks.detection.layers import in_anchor_order
from seedbed.tasks.detection.yolo.neck import NeckConfig

Outputs = Float[Array, "batch anchors values"]
"""Each anchor has four box codes, an objectness logit, and a logit per class."""


def class_scores(outputs: Outputs) -> Float[Array, "batch anchors classes"]:
    """Returns each anchor's score for each class: its objectness times the class's probability."""
    return jax.nn.sigmoid(outputs[..., 4:5]) * jax.nn.sigmoid(outputs[..., 5:])


@dataclasses.dataclass(frozen=True)
class Priors:
    """Initialises a head's biases to expect equally likely classes, and few objects.

    It assumes 8 objects per level in an image of 640 x 640 pixels.
    """

    stride: int
    classes: int

    def __call__(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        objectness = 8 / (640 / self.stride) ** 2
        by_class = 0.6 / (self.classes - 0.99)
        one_anchor = [0, 0, 0, 0, math.log(objectness), *[math.log(by_class)] * self.classes]
        return np.resize(np.array(one_anchor, np.float32), shape)


class Yolo(nnx.Module):
    """A backbone, a neck, and one output convolution per level."""

    def __init__(
        self,
        backbone: Backbone,
        neck: NeckConfig,
        *,
        levels: range,
        anchors_per_level: int,
        classes: int,
        prior_bias: bool,
    ) -> None:
        self.backbone = backbone
        self.levels = levels
        if not backbone.channels.keys() >= set(levels):
            raise ConfigError(
                f"task.levels is {[levels[0], levels[-1]]}, but the backbone has only the levels "
                f"{sorted(backbone.channels)}. Choose among those."
            )
        self.neck = neck.build({level: backbone.channels[level] for level in levels})
        self.values = 5 + classes
        outputs = anchors_per_level * self.values
        heads = {}
        for level in levels:
            head = biased_conv(self.neck.channels[level], outputs, 1, neck.init)
            if prior_bias:
                head.bias = parameter((outputs,), Priors(2**level, classes))
            heads[f"scores{level}"] = head
        self.per_class = nnx.Dict(heads)

    def __call__(self, images: Array, mode: Mode) -> Outputs:
        maps = self.neck(self.backbone(images, mode.fork("backbone")), mode)
        outputs = [self.per_class[f"scores{level}"](maps[level]) for level in self.levels]
        return in_anchor_order(outputs, self.values)
