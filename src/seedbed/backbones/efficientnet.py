"""EfficientNet (Tan and Le, 2019), its Lite form, and EfficientNetV2 (Tan and Le, 2021)."""

from typing import Any, Literal

from seedbed.backbones.block_tables import Plan, Row, gate_width_at, round_channels, scaled_stages
from seedbed.backbones.inverted import InvertedConfig
from seedbed.config import setting
from seedbed.nn import Activation

_TOP_WIDTH = 1280

# Each row is a stage: the kind, repeats, outputs, window, stride and expansion of its blocks.
_B0 = (
    Row("separable", 1, 16, 3, 1, 1, gated=True),
    Row("inverted", 2, 24, 3, 2, 6, gated=True),
    Row("inverted", 2, 40, 5, 2, 6, gated=True),
    Row("inverted", 3, 80, 3, 2, 6, gated=True),
    Row("inverted", 3, 112, 5, 1, 6, gated=True),
    Row("inverted", 4, 192, 5, 2, 6, gated=True),
    Row("inverted", 1, 320, 3, 1, 6, gated=True),
)


def _v2(repeats: tuple[int, ...], outputs: tuple[int, ...]) -> tuple[Row, ...]:
    """Returns the stages of a V2 model, which differ only in their lengths and widths."""
    pattern = (
        Row("residual_conv", 0, 0, 3, 1, 1),
        Row("fused", 0, 0, 3, 2, 4),
        Row("fused", 0, 0, 3, 2, 4),
        Row("inverted", 0, 0, 3, 2, 4, gated=True),
        Row("inverted", 0, 0, 3, 1, 6, gated=True),
        Row("inverted", 0, 0, 3, 2, 6, gated=True),
        Row("inverted", 0, 0, 3, 1, 6, gated=True),
    )
    stages = zip(pattern[: len(repeats)], repeats, outputs, strict=True)
    return tuple(row._replace(repeats=count, outputs=width) for row, count, width in stages)


_STEMS_AND_STAGES = {
    "b0": (32, _B0),
    "lite0": (32, tuple(row._replace(gated=False) for row in _B0)),
    "v2_b0": (32, _v2((1, 2, 2, 3, 5, 8), (16, 32, 48, 96, 112, 192))),
    "v2_s": (24, _v2((2, 4, 4, 6, 9, 15), (24, 48, 64, 128, 160, 256))),
    "v2_m": (24, _v2((3, 5, 5, 7, 14, 18, 5), (24, 48, 80, 160, 176, 304, 512))),
    "v2_l": (32, _v2((4, 7, 7, 10, 19, 25, 7), (32, 64, 96, 192, 224, 384, 640))),
    "v2_xl": (32, _v2((4, 8, 8, 16, 24, 32, 8), (32, 64, 96, 192, 256, 512, 640))),
}


class EfficientNetConfig(InvertedConfig):
    """The settings of an EfficientNet. The defaults give EfficientNet-B0."""

    model: Literal["b0", "lite0", "v2_b0", "v2_s", "v2_m", "v2_l", "v2_xl"] = setting(
        "The model that the scales apply to. B3, for example, is b0 with a `width_scale` of 1.2 "
        "and a `depth_scale` of 1.4. lite0 scales neither its stem, its last layer, nor the depth "
        "of its first and last stages.",
        default="b0",
    )
    activation: Activation | None = setting(
        "The activation function. If unset, it is relu6 for lite0, and otherwise swish.",
        default=None,
    )
    se_ratio: float = setting(
        "The ratio of squeeze-excitation's hidden width to its block's inputs; 0 turns it off.",
        default=0.25,
        ge=0,
        le=1,
    )
    se_activation: Activation | None = setting(
        "The activation inside squeeze-excitation, if it is not the network's.", default=None
    )

    def plan(self) -> Plan:
        def widen(channels: int) -> int:
            may_shrink_to = 0 if self.model == "v2_b0" else 0.9
            return round_channels(channels * self.width_scale, may_shrink_to)

        stem, rows = _STEMS_AND_STAGES[self.model]
        table = [[row] for row in rows]
        depth_scales = [self.depth_scale] * len(table)
        if self.model == "lite0":
            depth_scales[0] = depth_scales[-1] = 1
            plan = Plan([], self.activation or "relu6", "conv", _TOP_WIDTH)
        else:
            stem = widen(stem)
            plan = Plan([], self.activation or "swish", "conv", widen(_TOP_WIDTH))
        stages = scaled_stages(table, stem, widen, depth_scales, self._gate_width)
        return plan._replace(stages=stages, gate_activation=self.se_activation)

    def conventions(self) -> dict[str, Any]:
        own = {"activation": self.activation, "se_activation": self.se_activation}
        return super().conventions() | own

    def inert_settings(self) -> dict[str, str]:
        inert = super().inert_settings()
        if self.model == "lite0":
            inert |= dict.fromkeys(("se_ratio", "se_activation"), "lite0 has no squeeze-excitation")
        elif not self.se_ratio:
            inert["se_activation"] = "se_ratio is 0"
        return inert

    def _gate_width(self, inputs: int, hidden: int) -> int:
        return gate_width_at(self.se_ratio, inputs)
