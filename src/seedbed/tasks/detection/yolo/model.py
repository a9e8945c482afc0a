"""A backbone, the neck, and one convolution for each level."""

import dataclasses
import math
from typing import TYPE_CHECKING

import jax
import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.errors import ConfigError
from seedbed.nn import Mode, parameter
from seedbed.tasks.detection.layers import conv, in_anchor_order

if TYPE_CHECKING:
    from seedbed.tasks.detection.yolo.config import YoloConfig

Outputs = Float[Array, "batch anchors 5+classes"]
"""Four box codes, then the logits of the objectness and of each class."""


def class_scores(outputs: Outputs) -> Float[Array, "batch anchors classes"]:
    return jax.nn.sigmoid(outputs[..., 4:5]) * jax.nn.sigmoid(outputs[..., 5:])


@dataclasses.dataclass(frozen=True)
class Priors:
    """Biases for 8 objects a level in 640 x 640 pixels, and for equally likely classes."""

    stride: int
    classes: int

    def __call__(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        objectness, by_class = 8 / (640 / self.stride) ** 2, 0.6 / (self.classes - 0.99)
        one_anchor = [0, 0, 0, 0, math.log(objectness), *[math.log(by_class)] * self.classes]
        return np.resize(np.array(one_anchor, np.float32), shape)


class Yolo(nnx.Module):
    def __init__(self, config: "YoloConfig", rngs: nnx.Rngs) -> None:
        self.backbone = config.backbone.build_for((*config.image.size, 3), rngs)
        self.levels, channels = config.level_range, self.backbone.channels
        if not channels.keys() >= set(self.levels):
            raise ConfigError(
                f"task.levels is {list(config.levels)}, but the backbone has only the levels "
                f"{sorted(channels)}. Choose among those."
            )
        self.neck = config.neck.build({level: channels[level] for level in self.levels})
        self.values = 5 + config.head_size
        outputs, heads = config.anchors_per_level * self.values, {}
        for level in self.levels:
            head = conv(self.neck.channels[level], outputs, 1, config.neck.init)
            if config.prior_bias:
                head.bias = parameter((outputs,), Priors(2**level, config.head_size))
            heads[f"scores{level}"] = head
        self.per_class = nnx.Dict(heads)

    def __call__(self, images: Array, mode: Mode) -> Outputs:
        maps = self.neck(self.backbone(images, mode.fork("backbone")), mode)
        outputs = [self.per_class[f"scores{level}"](maps[level]) for level in self.levels]
        return in_anchor_order(outputs, self.values)
