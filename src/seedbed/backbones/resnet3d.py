"""ResNet for video: each block's first convolution also spans time."""

from typing import Annotated, Any, ClassVar, Self

import pydantic

from seedbed.backbones.resnet import Layer, ResNetConfig
from seedbed.config import setting
from seedbed.nn.ops.windows import Sizes

_Frames = Annotated[int, pydantic.Field(gt=0, le=64)]
_Kernels = Annotated[tuple[_Frames, ...], pydantic.Field(min_length=1)]


class ResNet3dConfig(ResNetConfig):
    """The settings of a ResNet for video, which add to those of `resnet`.

    The defaults give SlowOnly (Feichtenhofer et al., 2019).
    """

    dimensions: ClassVar[int] = 3

    stem_temporal_kernel: _Frames = setting(
        "The number of frames that the stem's kernel spans.", default=1
    )
    stem_temporal_stride: _Frames = setting("The stem's stride in time.", default=1)
    pool_temporal_stride: _Frames = setting(
        "The stride in time of `stem_pool`. Above 1, the pooling spans three frames.", default=1
    )
    temporal_kernels: tuple[_Kernels, ...] | None = setting(
        "For each stage, the frames that its blocks span, repeated as needed. If unset, it is 1 in "
        "the first half of the stages, and 3 in the rest.",
        default=None,
    )
    temporal_strides: tuple[_Frames, ...] | None = setting(
        "For each stage, its first block's stride in time. If unset, it is 1.", default=None
    )
    self_gating: tuple[bool, ...] | None = setting(
        "For each stage, whether its last block gates its channels by their means.", default=None
    )

    def layers_at(self, stage: int, number: int) -> list[Layer]:
        default = (1 if stage < len(self.stage_sizes) // 2 else 3,)
        kernels = self.temporal_kernels[stage] if self.temporal_kernels else default
        stride = self.temporal_strides[stage] if self.temporal_strides and number == 0 else 1
        return _in_time(super().layers_at(stage, number), kernels[number % len(kernels)], stride)

    def gates_itself(self, stage: int, number: int) -> bool:
        is_last = number == self.stage_sizes[stage] - 1
        return is_last and bool(self.self_gating and self.self_gating[stage])

    def stem_layers(self) -> list[Layer]:
        return _in_time(super().stem_layers(), self.stem_temporal_kernel, self.stem_temporal_stride)

    def pool_shape(self) -> tuple[Sizes, Sizes]:
        stride = self.pool_temporal_stride
        return (3 if stride > 1 else 1, 3, 3), (stride, 2, 2)

    def inert_settings(self) -> dict[str, str]:
        return {"pool_temporal_stride": "stem_pool is none"} if self.pool == "none" else {}

    @pydantic.model_validator(mode="after")
    def _one_entry_per_stage(self) -> Self:
        sizes = self.stage_sizes
        for name in ("temporal_kernels", "temporal_strides", "self_gating"):
            stated = getattr(self, name)
            if stated is not None and len(stated) != len(sizes):
                raise ValueError(
                    f"{name} has {len(stated)} entries for {len(sizes)} stages. Give one per stage."
                )
        for stage, kernels in enumerate(self.temporal_kernels or ()):
            if len(kernels) > sizes[stage]:
                raise ValueError(
                    f"temporal_kernels.{stage} has {len(kernels)} entries for {sizes[stage]} "
                    "blocks. Remove some."
                )
        return self


def _in_time(layers: list[Any], frames: int, temporal_stride: int) -> list[Layer]:
    """Extends the first of `layers` over time."""
    (outputs, window, stride), *rest = layers
    return [(outputs, (frames, window, window), (temporal_stride, stride, stride)), *rest]
