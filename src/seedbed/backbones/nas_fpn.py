"""NAS-FPN (Ghiasi et al., 2019), a feature pyramid whose wiring was found by search."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
from flax import nnx
from jax import Array

from seedbed.backbones.fpn import FpnConfig, require_lowest_level
from seedbed.nn import Activation, BatchNorm, BatchNormConfig, Mode, Segment, activate
from seedbed.nn.initializers import VarianceScaling
from seedbed.nn.pool import max_pool, upsample
from seedbed.nn.separable import biased_conv

LEVELS = range(3, 8)
_INIT = VarianceScaling(scale=2, fan="out")


class Cell(NamedTuple):
    """Merges two earlier maps into a new one. Maps 0 to 4 are the inputs, at levels 3 to 7."""

    level: int
    inputs: tuple[int, ...]
    """The two maps that are merged, and then any that no other cell reads, which are added."""
    attention: bool = False
    """Whether the second input's global maximum gates the first, before they are added."""


CELLS = (
    Cell(4, (1, 3), attention=True),
    Cell(4, (1, 5)),
    Cell(3, (0, 6)),
    Cell(4, (6, 7)),
    Cell(5, (7, 8, 2), attention=True),
    Cell(7, (6, 9, 4), attention=True),
    Cell(6, (9, 10), attention=True),
)
"""The last five cells give the outputs."""


class NasFpn(nnx.Module):
    """Brings a backbone's maps to one width, and passes them through `repeats` pyramids."""

    def __init__(
        self,
        config: FpnConfig,
        inputs: Mapping[int, int],
        norm: BatchNormConfig,
        activation: Activation,
    ) -> None:
        require_lowest_level(inputs, LEVELS[0])
        self.channels = dict.fromkeys(LEVELS, config.width)
        self.repeats = config.repeats
        for level in LEVELS:
            if inputs.get(level, config.width) != config.width:
                lateral = ConvNorm(config, inputs[level], config.width, 1, norm)
                setattr(self, f"lateral{level}", lateral)
        for number in range(config.repeats):
            setattr(self, f"pyramid{number}", Pyramid(config, norm, activation))

    def __call__(self, x: Mapping[int, Array], mode: Mode) -> dict[int, Array]:
        maps: dict[int, Array] = {}
        for level in LEVELS:
            if level not in x:
                maps[level] = _resampled(maps[level - 1], level - 1, level)
            elif hasattr(self, f"lateral{level}"):
                maps[level] = getattr(self, f"lateral{level}")(x[level], mode)
            else:
                maps[level] = x[level]
        for number in range(self.repeats):
            maps = getattr(self, f"pyramid{number}")(maps, mode)
        return maps


class Pyramid(Segment):
    """One pass through `CELLS`."""

    def __init__(self, config: FpnConfig, norm: BatchNormConfig, activation: Activation) -> None:
        self.activation = activation
        merged = config.merge_width or config.width
        self.has_projections = merged != config.width
        for number, cell in enumerate(CELLS):
            setattr(self, f"cell{number}", ConvNorm(config, merged, config.width, 3, norm))
            if self.has_projections:
                for position in range(len(cell.inputs)):
                    projection = ConvNorm(config, config.width, merged, 1, norm)
                    setattr(self, f"input{number}_{position}", projection)

    def forward(self, x: Mapping[int, Array], mode: Mode) -> dict[int, Array]:
        maps = [(level, x[level]) for level in LEVELS]
        for number, cell in enumerate(CELLS):
            inputs = []
            for position, index in enumerate(cell.inputs):
                level, each = maps[index]
                if self.has_projections:
                    each = getattr(self, f"input{number}_{position}")(each, mode)
                inputs.append(_resampled(each, level, cell.level))
            if cell.attention:
                inputs[0] *= jax.nn.sigmoid(inputs[1].max((1, 2), keepdims=True))
            merged = activate(self.activation, sum(inputs[1:], inputs[0]))
            maps.append((cell.level, getattr(self, f"cell{number}")(merged, mode)))
        return dict(maps[-len(LEVELS) :])


class ConvNorm(nnx.Module):
    """A convolution and a batch norm."""

    def __init__(
        self, config: FpnConfig, inputs: int, outputs: int, window: int, norm: BatchNormConfig
    ) -> None:
        self.conv = biased_conv(inputs, outputs, window, _INIT, separable=config.separable)
        self.norm = BatchNorm(outputs, norm)

    def __call__(self, x: Array, mode: Mode) -> Array:
        return self.norm(self.conv(x), mode)


def _resampled(x: Array, level: int, target: int) -> Array:
    """Moves a map to the `target` level, by max pooling or by repeating its pixels."""
    factor = 2 ** abs(target - level)
    if target > level:
        return max_pool(x, (factor, factor), (factor, factor), "same")
    return upsample(x, factor, (factor * x.shape[1], factor * x.shape[2]))
