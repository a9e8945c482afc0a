"""DeepLabV3's ResNet (Chen et al., 2017), whose late stages dilate in place of striding."""

from typing import Annotated, Any, Literal, Self

import pydantic

from seedbed.backbones.resnet import Layer, ResNetConfig
from seedbed.config import setting


class DilatedResNetConfig(ResNetConfig):
    """The settings of a dilated ResNet. Its weights have the names and shapes of a ResNet's."""

    output_stride: Literal[4, 8, 16, 32] = setting(
        "The stride of the highest level. Each later stage doubles the dilation instead.",
        default=16,
    )
    multigrid: tuple[Annotated[int, pydantic.Field(gt=0, le=16)], ...] | None = setting(
        "A further factor on the dilation for each block of the last stage and of its copies, "
        "such as [1, 2, 4].",
        default=None,
    )
    last_stage_repeats: int = setting(
        "How many times the last stage occurs. Its copies keep its width.", default=1, ge=1, le=4
    )

    @property
    def stage_sizes(self) -> tuple[int, ...]:
        sizes = super().stage_sizes
        return sizes + sizes[-1:] * (self.last_stage_repeats - 1)

    def layers_at(self, stage: int, number: int) -> list[Layer]:
        halves = number == 0 and 0 < stage <= min(self._last_strided_stage, self._last_stage)
        width = self.width * 2 ** min(stage, self._last_stage)
        return self.block_layers(width, 2 if halves else 1)

    def dilation_at(self, stage: int, number: int) -> int:
        doublings = stage - self._last_strided_stage
        if doublings <= 0:
            return 1
        if self.multigrid and stage >= self._last_stage:
            return self.multigrid[number] << doublings
        return 1 << doublings

    def conventions(self) -> dict[str, Any]:
        return super().conventions() | {"output_stride": self.output_stride}

    def inert_settings(self) -> dict[str, str]:
        is_dilated = len(self.stage_sizes) > self._last_strided_stage + 1
        return {} if is_dilated else {"multigrid": "no stage is dilated at this output_stride"}

    @property
    def _last_stage(self) -> int:
        """The index of the last stage that is not a copy."""
        return len(self.stage_sizes) - self.last_stage_repeats

    @property
    def _last_strided_stage(self) -> int:
        stem_level = (self.stem != "small") + (self.pool != "none")
        return self.output_stride.bit_length() - 1 - stem_level

    @pydantic.model_validator(mode="after")
    def _one_factor_per_block(self) -> Self:
        blocks = self.stage_sizes[-1:]
        if self.multigrid and (len(self.multigrid),) != blocks:
            raise ValueError("give multigrid one factor for each block of the last stage.")
        return self
