"""The blocks of each MobileNet."""

from seedbed.backbones.block_tables import Heads, Plan, Row, Table

# A row gives the kind, repeats, outputs, window, stride and expansion of its blocks.
_V1 = [
    [Row("plain_separable", repeats, outputs, 3, stride)]
    for repeats, outputs, stride in (
        (1, 64, 1),
        (2, 128, 2),
        (2, 256, 2),
        (6, 512, 2),
        (2, 1024, 2),
    )
]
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
_V3_SMALL_REDUCED = [
    *_V3_SMALL[:4],
    [Row("inverted", 1, 48, 5, 2, 3, gated=True), Row("inverted", 2, 48, 5, 1, 6, gated=True)],
    [Row("conv", 1, 288, 1)],
]
_V3_EDGETPU = [
    [Row("separable", 1, 16, 0)],
    [Row("fused", 1, 32, 3, 2, 8), Row("fused", 3, 32, 3, 1, 4)],
    [Row("fused", 1, 48, 3, 2, 8), Row("fused", 3, 48, 3, 1, 4)],
    [Row("inverted", 1, 96, 3, 2, 8), Row("inverted", 3, 96, 3, 1, 4)],
    [Row("inverted", 1, 96, 3, 1, 8, shortcut=False), Row("inverted", 3, 96, 3, 1, 4)],
    [Row("inverted", 1, 160, 5, 2, 8), Row("inverted", 3, 160, 5, 1, 4)],
    [Row("inverted", 1, 192, 3, 1, 8)],
]


def _searched(outputs: int, stride: int, *blocks: tuple[int, float]) -> list[Row]:
    """Returns a stage of a multi-hardware model from the window and expansion of each block."""
    rows = [Row("inverted", 1, outputs, window, 1, expansion) for window, expansion in blocks]
    return [rows[0]._replace(stride=stride), *rows[1:]]


_MULTI_MAX = [
    _searched(32, 2, (3, 3)),
    _searched(64, 2, (5, 6), (3, 2), (3, 2)),
    _searched(128, 2, (5, 6), (3, 4), (3, 3), (3, 3), (3, 6), (3, 3)),
    _searched(160, 2, (3, 6), (5, 4), (3, 5), (5, 4)),
    [Row("conv", 1, 960, 1)],
]
_MULTI_AVG = [
    _searched(32, 2, (3, 3), (3, 2)),
    _searched(64, 2, (5, 5), (3, 3), (3, 2), (3, 3)),
    _searched(128, 2, (5, 6), (3, 3), (3, 3), (3, 3)),
    _searched(160, 1, (3, 6), (3, 4)),
    _searched(192, 2, (3, 6), (5, 4), (5, 4), (5, 4)),
    [Row("conv", 1, 960, 1)],
]
_MULTI_MAX_SEG = [
    *_MULTI_MAX[:3],
    _searched(160, 2, (3, 6)) + _searched(96, 1, (5, 2), (3, 4), (5, 320 / 96)),
    [Row("conv", 1, 448, 1)],
]
_MULTI_AVG_SEG = [
    *_MULTI_AVG[:4],
    _searched(192, 2, (3, 6)) + _searched(96, 1, (5, 2), (5, 4), (5, 4)),
    [Row("conv", 1, 448, 1)],
]


def _minimal(table: Table) -> Table:
    """Returns a V3 table without squeeze-excitation or 5x5 kernels."""
    return [[row._replace(gated=False, window=min(row.window, 3)) for row in x] for x in table]


def _universal(
    outputs: int, *runs: tuple[int, int, int, int] | Heads, stride: int = 2
) -> list[Row]:
    """Returns a V4 stage.

    Each run gives its repeats, the windows of its first and middle depthwise convolutions (0 for
    none), and its expansion. `Heads` stand for one attention block.
    """
    rows = []
    for run in runs:
        if isinstance(run, Heads):
            rows.append(Row("attention", 1, outputs, heads=run))
        else:
            repeats, start, middle, expansion = run
            rows.append(Row("inverted", repeats, outputs, middle, 1, expansion, start_window=start))
    return [rows[0]._replace(stride=stride), *rows[1:]]


def _hybrid(table: Table) -> Table:
    """Returns a V4 table in which the universal blocks and the attention have a layer scale."""
    scaled = ("inverted", "attention")
    return [[row._replace(layer_scale=row.kind in scaled) for row in rows] for rows in table]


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
_V4_MEDIUM_SEG = [
    *_V4_MEDIUM[:2],
    _universal(160, (1, 3, 5, 6), (2, 3, 3, 4), (1, 3, 5, 4), (1, 3, 3, 4), (2, 3, 0, 4)),
    _universal(256, (1, 5, 5, 6)) + _universal(
        128, (1, 5, 5, 4), (2, 3, 5, 4), (1, 3, 0, 4), (1, 3, 5, 2), (1, 5, 5, 4), (1, 5, 0, 2),
        stride=1,
    ),
    [Row("conv", 1, 448, 1)],
]
_V4_HYBRID_MEDIUM = _hybrid([
    *_V4_MEDIUM[:2],
    _universal(
        160, (1, 3, 5, 6), (1, 0, 0, 2), (1, 3, 3, 4), (1, 3, 5, 4),
        *(Heads(4, 64, 2), (1, 3, 3, 4), Heads(4, 64, 2), (1, 3, 0, 4)) * 2,
    ),
    _universal(
        256, (1, 5, 5, 6), (1, 5, 5, 4), (2, 3, 5, 4), (1, 0, 0, 2), (1, 3, 5, 2), (1, 0, 0, 2),
        (1, 0, 0, 4), Heads(4, 64), (1, 3, 0, 4), Heads(4, 64), (1, 5, 5, 4),
        *(Heads(4, 64), (1, 5, 0, 4)) * 2,
    ),
    [Row("conv", 1, 960, 1)],
])
_V4_HYBRID_LARGE = _hybrid([
    *_V4_LARGE[:2],
    _universal(
        192, (1, 3, 5, 4), (3, 3, 3, 4), (1, 3, 5, 4), (2, 5, 3, 4),
        *(Heads(8, 48, 2), (1, 5, 3, 4)) * 3, Heads(8, 48, 2), (1, 3, 0, 4),
    ),
    _universal(
        512, (4, 5, 5, 4), (1, 5, 0, 4), (1, 5, 3, 4), (2, 5, 0, 4), (1, 5, 3, 4), (1, 5, 5, 4),
        *(Heads(8, 64), (1, 5, 0, 4)) * 4,
    ),
    [Row("conv", 1, 960, 1)],
])
# fmt: on

_V3 = Plan([], "hard_swish", "dense", 1280, hard_gates=True, last_stage_is_top=True)
_V3_MINIMAL = _V3._replace(activation="relu", hard_gates=False)
_V4 = Plan([], "relu", "pooled_conv", 1280, last_stage_is_top=True)

MODELS: dict[str, tuple[int, Table, Plan]] = {
    "v1": (32, _V1, Plan([], "relu6", "none", 0)),
    "v2": (32, _V2, Plan([], "relu6", "conv", 1280)),
    "v3_small": (16, _V3_SMALL, _V3._replace(top_width=1024)),
    "v3_large": (16, _V3_LARGE, _V3),
    "v3_small_minimal": (16, _minimal(_V3_SMALL), _V3_MINIMAL._replace(top_width=1024)),
    "v3_large_minimal": (16, _minimal(_V3_LARGE), _V3_MINIMAL),
    "v3_small_reduced": (16, _V3_SMALL_REDUCED, _V3._replace(top_width=1024)),
    "v3_edgetpu": (32, _V3_EDGETPU, Plan([], "relu", "conv", 1280)),
    "multi_max": (32, _MULTI_MAX, _V4),
    "multi_avg": (32, _MULTI_AVG, _V4),
    "multi_max_seg": (32, _MULTI_MAX_SEG, _V4),
    "multi_avg_seg": (32, _MULTI_AVG_SEG, _V4),
    "v4_small": (32, _V4_SMALL, _V4),
    "v4_medium": (32, _V4_MEDIUM, _V4),
    "v4_large": (24, _V4_LARGE, _V4),
    "v4_medium_seg": (32, _V4_MEDIUM_SEG, Plan([], "relu6", "pooled_conv", 1280)),
    "v4_hybrid_medium": (32, _V4_HYBRID_MEDIUM, _V4),
    "v4_hybrid_large": (24, _V4_HYBRID_LARGE, _V4._replace(activation="exact_gelu")),
}
"""Each model's stem width, its table, and the rest of its plan."""
