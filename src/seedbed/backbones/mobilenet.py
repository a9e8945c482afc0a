"""MobileNets: V1 (Howard et al., 2017), V2 (Sandler et al., 2018), V3 (Howard et al., 2019), the
multi-hardware models (Chu et al., 2020) and V4 (Qin et al., 2024)."""

from typing import Literal

from seedbed.backbones.block_tables import Plan, round_channels, scaled_stages
from seedbed.backbones.inverted import InvertedConfig
from seedbed.backbones.mobilenet_tables import MODELS
from seedbed.config import setting

Model = Literal[
    "v1", "v2", "v3_small", "v3_large", "v3_small_minimal", "v3_large_minimal", "v3_small_reduced",
    "v3_edgetpu", "multi_max", "multi_avg", "multi_max_seg", "multi_avg_seg", "v4_small",
    "v4_medium", "v4_large", "v4_medium_seg", "v4_hybrid_medium", "v4_hybrid_large",
]  # fmt: skip


class MobileNetConfig(InvertedConfig):
    """The settings of a MobileNet. The defaults give MobileNetV3-Large."""

    model: Model = setting(
        "The model that the scales apply to. The minimal ones have no squeeze-excitation, hard "
        "swish or 5x5 kernels. The reduced and seg ones have a narrower last stage. The hybrid "
        "ones have attention. v1 rounds its channels to whole numbers, not to multiples of 8.",
        default="v3_large",
    )
    scale_ends: bool = setting(
        "Also scale the stem's width, the depth of the first and last stages, and the width of "
        "V2's last layer, which only grows.",
        default=True,
    )
    scale_top: bool = setting(
        "Let the last layer grow with `width_scale` in every model, as Model Garden does.",
        default=False,
    )

    def plan(self) -> Plan:
        stem, table, plan = MODELS[self.model]
        depth_scales = [self.depth_scale] * len(table)
        if self.scale_ends:
            stem = self._widen(stem)
        else:
            depth_scales[0] = depth_scales[-1] = 1
        if self.scale_top or (self.scale_ends and self.model == "v2"):
            plan = plan._replace(top_width=max(plan.top_width, self._widen(plan.top_width)))
        stages = scaled_stages(table, stem, self._widen, depth_scales, _gate_width)
        return plan._replace(stages=stages)

    def inert_settings(self) -> dict[str, str]:
        inert = super().inert_settings()
        if (self.width_scale, self.depth_scale) == (1, 1):
            inert["scale_ends"] = "width_scale and depth_scale are 1"
        if self.width_scale <= 1:
            inert["scale_top"] = "width_scale is at most 1"
        if self.model == "v1":
            inert |= dict.fromkeys(("scale_top", "idle_top"), "v1 has no layers after its blocks")
            inert["stochastic_depth"] = "v1 has no residual blocks"
        return inert

    def _widen(self, channels: int) -> int:
        if self.model == "v1":
            return max(8, int(channels * self.width_scale + 0.5))
        return round_channels(channels * self.width_scale)


def _gate_width(inputs: int, hidden: int) -> int:
    return round_channels(hidden / 4)
