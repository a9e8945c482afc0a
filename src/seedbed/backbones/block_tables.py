"""The tables that describe networks of inverted bottlenecks, such as MobileNets and EfficientNets.

A family lists its stages as `Row`s, and `scaled_stages` turns them into one `BlockShape` for each
block. `inverted.py` builds any such `Plan`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from seedbed.nn import Activation

Kind = Literal[
    "inverted", "separable", "fused", "conv", "residual_conv", "plain_separable", "tucker",
    "attention",
]  # fmt: skip
"""The kinds of block.

- `inverted` widens with a 1x1 convolution, filters each channel, and projects with a 1x1 one.
  MobileNetV4 may also filter first (`start_window`), or leave out the middle (`window` 0).
- `separable` is the same without the widening.
- `fused` widens with a full convolution, in place of the first two layers.
- `conv` is one convolution, and `residual_conv` adds its input to it.
- `plain_separable` is MobileNetV1's `separable`, which ends in the activation and has no shortcut.
- `tucker` narrows with a 1x1 convolution, applies a full one, and projects with a 1x1 one.
- `attention` is multi-query attention between all positions.
"""


class Heads(NamedTuple):
    """The heads of an attention block, which all share one key and one value."""

    number: int
    depth: int
    key_stride: int = 1
    """The stride of the depthwise convolutions that shrink the maps of the keys and values."""


class Row(NamedTuple):
    """A run of equal blocks in a family's table. Only the first of them has the stride."""

    kind: Kind
    repeats: int
    outputs: int
    window: int = 3
    stride: int = 1
    expansion: float = 1
    gated: bool = False
    """Whether the blocks have squeeze-excitation."""
    activation: Activation | None = None
    """The activation function, if it is not the network's."""
    start_window: int = 0
    shortcut: bool = True
    """Whether a block that keeps its input's shape adds that input to its output."""
    layer_scale: bool = False
    compression: tuple[float, float] = (1, 1)
    """The widths inside a `tucker` block, as shares of its inputs and of its outputs."""
    heads: Heads | None = None


Table = Sequence[Sequence[Row]]
"""The rows of each stage."""


class BlockShape(NamedTuple):
    """One block, with all its channels worked out."""

    row: Row
    inputs: int
    hidden: int
    outputs: int
    stride: int
    gate_width: int
    """The hidden width of its squeeze-excitation, or 0 if it has none."""


class Plan(NamedTuple):
    """A whole network. The stem is a 3x3 convolution that gives the first block its inputs."""

    stages: list[list[BlockShape]]
    activation: Activation
    top: Literal["conv", "dense", "pooled_conv", "none"]
    """A classifier's last layer: a convolution before the pooling (MobileNetV2, EfficientNet), or
    after it a dense layer (MobileNetV3) or a convolution with a norm (MobileNetV4). MobileNetV1
    has none."""
    top_width: int
    hard_gates: bool = False
    """Whether squeeze-excitation has a ReLU and a hard sigmoid, as in MobileNetV3."""
    gate_activation: Activation | None = None
    """The activation inside squeeze-excitation that is not hard, if it is not the block's."""
    last_stage_is_top: bool = False
    """Whether the last stage is the wide 1x1 convolution that only a classifier needs."""


def round_channels(channels: float, may_shrink_to: float = 0.9) -> int:
    """Rounds to a multiple of 8, but upwards if less than a share of the channels would remain."""
    rounded = max(8, int(channels + 4) // 8 * 8)
    return rounded + 8 if rounded < may_shrink_to * channels else rounded


def gate_width_at(ratio: float, channels: int) -> int:
    """Returns squeeze-excitation's hidden width as a share of the channels, or 0 if it is off."""
    return max(1, int(channels * ratio)) if ratio else 0


def scaled_stages(
    table: Table,
    stem: int,
    widen: Callable[[int], int],
    depth_scales: Sequence[float],
    gate_width: Callable[[int, int], int],
) -> list[list[BlockShape]]:
    """Returns the blocks of each stage, after a stem with `stem` channels.

    `widen` scales a row's outputs, and `depth_scales` each stage's number of blocks. `gate_width`
    takes a block's input and hidden channels.
    """
    stages = []
    inputs = stem
    for rows, depth_scale in zip(table, depth_scales, strict=True):
        blocks = []
        for row, repeats in zip(rows, _scaled_repeats(rows, depth_scale), strict=True):
            for number in range(repeats):
                widens = row.kind in ("inverted", "fused")
                hidden = round_channels(inputs * row.expansion) if widens else inputs
                gate = gate_width(inputs, hidden) if row.gated else 0
                stride = 1 if number else row.stride
                blocks.append(BlockShape(row, inputs, hidden, widen(row.outputs), stride, gate))
                inputs = blocks[-1].outputs
        stages.append(blocks)
    return stages


def _scaled_repeats(rows: Sequence[Row], scale: float) -> list[int]:
    """Shares a stage's scaled length among its rows, from the last, with at least one for each."""
    listed = sum(row.repeats for row in rows)
    left = math.ceil(listed * scale)
    repeats = []
    for row in reversed(rows):
        repeats.append(max(1, round(row.repeats / listed * left)))
        listed -= row.repeats
        left -= repeats[-1]
    return repeats[::-1]
