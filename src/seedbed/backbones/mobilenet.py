"""MobileNetV2 (Sandler et al., 2018), V3 (Howard et al., 2019) and V4 (Qin et al., 2024)."""

from typing import Literal

from seedbed.backbones.inverted import (
    InvertedConfig,
    Plan,
    Row,
    Table,
    round_channels,
    scaled_stages,
)
from seedbed.config import setting

# A row gives the kind, repeats, outputs, window, stride and expansion of its blocks.
_V2 = [
    [Row("separable", 1, 16, 3, 1)],
    [Row("inverted", 2, 24, 3, 2, 6)],
    [Row("inverted", 3, 32, 3, 2, 6)],
    [Row("inverted", 4, 64, 3, 2, 6)],
    [Row("inverted", 3, 96, 3, 1, 6)],
    [Row("inverted", 3, 160, 3, 2, 6)],
    [Row("inverted", 1, 320, 3, 1, 6)],
]
_V3_SMALL = [
    [Row("separable", 1, 16, 3, 2, gated=True, activation="relu")],
    [
        Row("inverted", 1, 24, 3, 2, 4.5, activation="relu"),
        Row("inverted", 1, 24, 3, 1, 3.67, activation="relu"),
    ],
    [Row("inverted", 1, 40, 5, 2, 4, gated=True), Row("inverted", 2, 40, 5, 1, 6, gated=True)],
    [Row("inverted", 2, 48, 5, 1, 3, gated=True)],
    [Row("inverted", 3, 96, 5, 2, 6, gated=True)],
    [Row("conv", 1, 576, 1)],
]
_V3_LARGE = [
    [Row("separable", 1, 16, 3, 1, activation="relu")],
    [
        Row("inverted", 1, 24, 3, 2, 4, activation="relu"),
        Row("inverted", 1, 24, 3, 1, 3, activation="relu"),
    ],
    [Row("inverted", 3, 40, 5, 2, 3, gated=True, activation="relu")],
    [
        Row("inverted", 1, 80, 3, 2, 6),
        Row("inverted", 1, 80, 3, 1, 2.5),
        Row("inverted", 2, 80, 3, 1, 2.3),
    ],
    [Row("inverted", 2, 112, 3, 1, 6, gated=True)],
    [Row("inverted", 3, 160, 5, 2, 6, gated=True)],
    [Row("conv", 1, 960, 1)],
]


def _minimal(table: Table) -> Table:
    """Returns a V3 table without squeeze-excitation or 5x5 kernels."""
    return [[row._replace(gated=False, window=min(row.window, 3)) for row in x] for x in table]


def _universal(outputs: int, *runs: tuple[int, int, int, int]) -> list[Row]:
    """Returns a V4 stage that halves the image.

    Each run gives its repeats, the windows of its first and middle depthwise convolutions (0 for
    none), and its expansion.
    """
    rows = [
        Row("inverted", repeats, outputs, middle, 1, expansion, start_window=start)
        for repeats, start, middle, expansion in runs
    ]
    return [rows[0]._replace(stride=2), *rows[1:]]


# fmt: off
_V4_SMALL = [
    [Row("conv", 1, 32, 3, 2), Row("conv", 1, 32, 1)],
    [Row("conv", 1, 96, 3, 2), Row("conv", 1, 64, 1)],
    _universal(96, (1, 5, 5, 3), (4, 0, 3, 2), (1, 3, 0, 4)),
    _universal(128, (1, 3, 3, 6), (1, 5, 5, 4), (1, 0, 5, 4), (1, 0, 5, 3), (2, 0, 3, 4)),
    [Row("conv", 1, 960, 1)],
]
_V4_MEDIUM = [
    [Row("fused", 1, 48, 3, 2, 4)],
    _universal(80, (1, 3, 5, 4), (1, 3, 3, 2)),
    _universal(
        160, (1, 3, 5, 6), (2, 3, 3, 4), (1, 3, 5, 4), (1, 3, 3, 4), (1, 3, 0, 4), (1, 0, 0, 2),
        (1, 3, 0, 4),
    ),
    _universal(
        256, (1, 5, 5, 6), (1, 5, 5, 4), (2, 3, 5, 4), (1, 0, 0, 4), (1, 3, 0, 4), (1, 3, 5, 2),
        (1, 5, 5, 4), (2, 0, 0, 4), (1, 5, 0, 2),
    ),
    [Row("conv", 1, 960, 1)],
]
_V4_LARGE = [
    [Row("fused", 1, 48, 3, 2, 4)],
    _universal(96, (1, 3, 5, 4), (1, 3, 3, 4)),
    _universal(192, (1, 3, 5, 4), (3, 3, 3, 4), (1, 3, 5, 4), (5, 5, 3, 4), (1, 3, 0, 4)),
    _universal(
        512, (4, 5, 5, 4), (1, 5, 0, 4), (1, 5, 3, 4), (2, 5, 0, 4), (1, 5, 3, 4), (1, 5, 5, 4),
        (3, 5, 0, 4),
    ),
    [Row("conv", 1, 960, 1)],
]
# fmt: on

_MODELS: dict[str, tuple[int, Table, Plan]] = {
    "v2": (32, _V2, Plan([], "relu6", "conv", 1280)),
    "v3_small": (16, _V3_SMALL, Plan([], "hard_swish", "dense", 1024, hard_gates=True)),
    "v3_large": (16, _V3_LARGE, Plan([], "hard_swish", "dense", 1280, hard_gates=True)),
    "v3_small_minimal": (16, _minimal(_V3_SMALL), Plan([], "relu", "dense", 1024)),
    "v3_large_minimal": (16, _minimal(_V3_LARGE), Plan([], "relu", "dense", 1280)),
    "v4_small": (32, _V4_SMALL, Plan([], "relu", "pooled_conv", 1280)),
    "v4_medium": (32, _V4_MEDIUM, Plan([], "relu", "pooled_conv", 1280)),
    "v4_large": (24, _V4_LARGE, Plan([], "relu", "pooled_conv", 1280)),
}
"""Each model's stem width, its table, and the rest of its plan."""


class MobileNetConfig(InvertedConfig):
    """The settings of a MobileNet. The defaults give MobileNetV3-Large."""

    model: Literal[
        "v2",
        "v3_small",
        "v3_large",
        "v3_small_minimal",
        "v3_large_minimal",
        "v4_small",
        "v4_medium",
        "v4_large",
    ] = setting(
        "The model that the scales apply to. The minimal ones have no squeeze-excitation, hard "
        "swish or 5x5 kernels. The V4 models are the convolutional ones.",
        default="v3_large",
    )
    scale_ends: bool = setting(
        "Also scale the stem's width, the depth of the first and last stages, and the width of "
        "V2's last layer, which only grows.",
        default=True,
    )

    def plan(self) -> Plan:
        def widen(channels: int) -> int:
            return round_channels(channels * self.width_scale)

        stem, table, plan = _MODELS[self.model]
        depth_scales = [self.depth_scale] * len(table)
        if self.scale_ends:
            stem = widen(stem)
            if self.model == "v2":
                plan = plan._replace(top_width=max(plan.top_width, widen(plan.top_width)))
        else:
            depth_scales[0] = depth_scales[-1] = 1
        return plan._replace(stages=scaled_stages(table, stem, widen, depth_scales, _gate_width))

    def inert_settings(self) -> dict[str, str]:
        is_scaled = (self.width_scale, self.depth_scale) != (1, 1)
        return {} if is_scaled else {"scale_ends": "width_scale and depth_scale are 1"}


def _gate_width(inputs: int, hidden: int) -> int:
    return round_channels(hidden / 4)
