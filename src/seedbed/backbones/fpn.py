"""The feature pyramid network (Lin et al., 2017), with a batch norm on each output."""

from collections.abc import Mapping

from jax import Array

from seedbed.config import Config, setting
from seedbed.errors import ConfigError
from seedbed.nn import Activation, BatchNorm, BatchNormConfig, Conv, Mode, Segment, activate
from seedbed.nn.initializers import LECUN
from seedbed.nn.pool import upsample


class FpnConfig(Config):
    """The settings of a feature pyramid network."""

    width: int = setting("The channels of every level.", default=256, ge=1, le=8192)


class Fpn(Segment):
    """Merges a backbone's feature maps from the top down, into maps of equal width.

    `inputs` gives the backbone's channels by level. Levels above the backbone's highest come from
    strided convolutions.
    """

    def __init__(
        self,
        config: FpnConfig,
        inputs: Mapping[int, int],
        levels: range,
        norm: BatchNormConfig,
        activation: Activation,
    ) -> None:
        if levels[0] not in inputs:
            raise ConfigError(
                f"task.levels starts at {levels[0]}, but the backbone has the levels "
                f"{min(inputs)} to {max(inputs)}. Start at one of those."
            )
        self.levels = levels
        self.top = min(max(inputs), levels[-1])
        self.activation = activation
        width = config.width
        self.channels = dict.fromkeys(levels, width)
        for level in levels:
            if level <= self.top:
                setattr(self, f"lateral{level}", _conv(inputs[level], width, 1, 1))
            setattr(self, f"conv{level}", _conv(width, width, 3, 1 if level <= self.top else 2))
            setattr(self, f"norm{level}", BatchNorm(width, norm))

    def forward(self, x: Mapping[int, Array], mode: Mode) -> dict[int, Array]:
        maps = {}
        above = None
        for level in range(self.top, self.levels[0] - 1, -1):
            merged = getattr(self, f"lateral{level}")(x[level])
            above = merged if above is None else merged + upsample(above, 2, merged.shape[1:3])
            maps[level] = getattr(self, f"conv{level}")(above)
        for level in range(self.top + 1, self.levels.stop):
            below = maps[level - 1]
            if level > self.top + 1:
                below = activate(self.activation, below)
            maps[level] = getattr(self, f"conv{level}")(below)
        return {level: getattr(self, f"norm{level}")(maps[level], mode) for level in self.levels}


def _conv(inputs: int, outputs: int, window: int, stride: int) -> Conv:
    shape = (window, window)
    return Conv(inputs, outputs, shape, init=LECUN, stride=stride, padding="same", bias=True)
