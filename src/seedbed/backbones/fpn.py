"""The feature pyramid network (Lin et al., 2017), with a batch norm on each output."""

from collections.abc import Mapping
from typing import Literal

from jax import Array

from seedbed.config import Config, setting
from seedbed.errors import ConfigError
from seedbed.nn import Activation, BatchNorm, BatchNormConfig, Conv, Mode, Segment, activate
from seedbed.nn.initializers import GLOROT, LECUN
from seedbed.nn.pool import upsample
from seedbed.nn.separable import biased_conv


class FpnConfig(Config):
    """The settings of a feature pyramid network."""

    kind: Literal["fpn", "nas"] = setting(
        "`fpn` merges the levels from the top down. `nas` is NAS-FPN, which needs levels 3 to 7.",
        default="fpn",
    )
    width: int = setting("The channels of every level.", default=256, ge=1, le=8192)
    separable: bool = setting("Whether the convolutions are depthwise separable.", default=False)
    repeats: int = setting("The number of NAS-FPN's pyramids.", default=5, ge=1, le=32)
    merge_width: int | None = setting(
        "NAS-FPN projects maps to this many channels to merge them. If unset, it is `width`, which "
        "needs no projection. In Model Garden it is always 256.",
        default=None,
        ge=1,
        le=8192,
    )

    def inert_settings(self) -> dict[str, str]:
        if self.kind == "nas":
            return {}
        return dict.fromkeys(("repeats", "merge_width"), "only NAS-FPN reads it")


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
        require_lowest_level(inputs, levels[0])
        self.levels = levels
        self.top = min(max(inputs), levels[-1])
        self.activation = activation
        width = config.width
        self.channels = dict.fromkeys(levels, width)
        for level in levels:
            if level <= self.top:
                setattr(self, f"lateral{level}", _conv(config, inputs[level], 1, 1))
            setattr(self, f"conv{level}", _conv(config, width, 3, 1 if level <= self.top else 2))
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


def require_lowest_level(inputs: Mapping[int, int], lowest: int) -> None:
    """Refuses a backbone that lacks the pyramid's lowest level."""
    if lowest not in inputs:
        raise ConfigError(
            f"task.levels starts at {lowest}, but the backbone has the levels "
            f"{min(inputs)} to {max(inputs)}. Start at one of those."
        )


def _conv(config: FpnConfig, inputs: int, window: int, stride: int) -> Conv:
    init = GLOROT if config.separable else LECUN
    return biased_conv(
        inputs, config.width, window, init, separable=config.separable, stride=stride
    )
