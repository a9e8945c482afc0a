"""MobileDets (Xiong et al., 2021): detection backbones, each searched for one kind of chip."""

from typing import Literal

from seedbed.backbones.block_tables import Plan, Row, Table, round_channels, scaled_stages
from seedbed.backbones.inverted import InvertedConfig
from seedbed.config import setting


def _inverted(window: int, expansion: int, repeats: int = 1) -> Row:
    return Row("inverted", repeats, 0, window, 1, expansion)


def _fused(window: int, expansion: int, repeats: int = 1) -> Row:
    return Row("fused", repeats, 0, window, 1, expansion)


def _tucker(narrow: float, core: float, repeats: int = 1) -> Row:
    return Row("tucker", repeats, 0, compression=(narrow, core))


def _stage(outputs: int, stride: int, first: Row, *others: Row) -> list[Row]:
    """Returns a stage of one width, whose first block has the stride and no shortcut."""
    rows = (first._replace(stride=stride, shortcut=False), *others)
    return [row._replace(outputs=outputs) for row in rows]


_SEPARABLE = Row("separable", 1, 0)
_CPU = [
    _stage(8, 1, _SEPARABLE),
    _stage(16, 2, _inverted(3, 4)),
    _stage(32, 2, _inverted(3, 8), _inverted(3, 4, 3)),
    _stage(72, 2, _inverted(5, 8), _inverted(3, 8), _inverted(5, 4), _inverted(3, 4)),
    _stage(72, 1, _inverted(3, 8), _inverted(3, 8, 3)),
    _stage(104, 2, _inverted(5, 8), _inverted(5, 4, 2), _inverted(3, 4)),
    _stage(144, 1, _inverted(3, 8)),
]
_DSP = [
    _stage(24, 1, _SEPARABLE),
    _stage(32, 2, _fused(3, 4), _fused(3, 4), _inverted(3, 4), _tucker(0.25, 0.75)),
    _stage(64, 2, _fused(3, 8), _inverted(3, 4), _fused(3, 4, 2)),
    _stage(120, 2, _fused(3, 8), _inverted(3, 4), _inverted(3, 8, 2)),
    _stage(144, 1, _fused(3, 8), _inverted(3, 8, 3)),
    _stage(160, 2, _inverted(3, 4), _inverted(3, 4)),
    _stage(160, 1, _fused(3, 4), _tucker(0.75, 0.75)),
    _stage(240, 1, _inverted(3, 8)),
]
_EDGETPU = [
    _stage(16, 1, _tucker(0.25, 0.75)),
    _stage(16, 2, _fused(3, 8), _fused(3, 4), _fused(3, 8), _fused(3, 4)),
    _stage(40, 2, _fused(5, 8), _fused(3, 4, 3)),
    _stage(72, 2, _inverted(3, 8), _inverted(3, 8), _fused(3, 4, 2)),
    _stage(96, 1, _inverted(5, 8), _inverted(5, 8), _inverted(3, 8, 2)),
    _stage(120, 2, _inverted(5, 8), _inverted(3, 8), _inverted(5, 4), _inverted(3, 8)),
    _stage(384, 1, _inverted(5, 8)),
]
_GPU = [
    _stage(16, 1, _tucker(0.25, 0.25)),
    _stage(32, 2, _fused(3, 8), _tucker(0.25, 0.25, 3)),
    _stage(64, 2, _fused(3, 8), _fused(3, 8, 2), _fused(3, 4)),
    _stage(128, 2, _fused(3, 8), _fused(3, 4, 3)),
    _stage(128, 1, _fused(3, 8), _fused(3, 8, 3)),
    _stage(128, 2, _fused(3, 4), _fused(3, 4, 3)),
    _stage(384, 1, _inverted(3, 8)),
]

_PLAIN = Plan([], "relu6", "none", 0)
_MODELS: dict[str, tuple[int, Table, Plan]] = {
    "cpu": (
        16,
        [[row._replace(gated=True) for row in rows] for rows in _CPU],
        _PLAIN._replace(activation="hard_swish"),
    ),
    "dsp": (32, _DSP, _PLAIN),
    "edgetpu": (32, _EDGETPU, _PLAIN),
    "gpu": (32, _GPU, _PLAIN),
}
"""Each model's stem width, its table, and the rest of its plan."""


class MobileDetConfig(InvertedConfig):
    """The settings of a MobileDet."""

    model: Literal["cpu", "dsp", "edgetpu", "gpu"] = setting(
        "The chip that the model was searched for.", default="cpu"
    )

    def plan(self) -> Plan:
        def widen(channels: int) -> int:
            return round_channels(channels * self.width_scale, may_shrink_to=0)

        stem, table, plan = _MODELS[self.model]
        depth_scales = [self.depth_scale] * len(table)
        stages = scaled_stages(table, widen(stem), widen, depth_scales, _gate_width)
        return plan._replace(stages=stages)

    def inert_settings(self) -> dict[str, str]:
        return super().inert_settings() | {"idle_top": "a MobileDet has no layers after its blocks"}


def _gate_width(inputs: int, hidden: int) -> int:
    return round_channels(hidden / 4, may_shrink_to=0)
