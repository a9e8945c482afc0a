"""The settings of video classification."""

from typing import ClassVar, Self

import pydantic

from seedbed.backbones import BackboneConfig
from seedbed.backbones.resnet3d import ResNet3dConfig
from seedbed.config import setting
from seedbed.data.formats import Formats
from seedbed.data.transforms import Flip, ImageTransform, RandomResizedCrop
from seedbed.data.video.discovery import VIDEOS
from seedbed.tasks.classification.config import ClassificationConfig
from seedbed.tasks.classification.video.sampling import Clip, Views
from seedbed.tasks.classification.video.task import MultiLabelVideo, VideoClassification


class VideoConfig(ClassificationConfig):
    """Classifies video clips. The `image` setting describes one frame."""

    formats: ClassVar[Formats] = VIDEOS
    max_report_examples: ClassVar[int] = 200
    training_only: ClassVar[tuple[str, ...]] = (
        *ClassificationConfig.training_only,
        "clip.max_stride",
    )
    evaluation_only: ClassVar[tuple[str, ...]] = (*ClassificationConfig.evaluation_only, "views")

    backbone: BackboneConfig = setting(
        "The feature extractor. Its highest level is pooled.", default=ResNet3dConfig(depth=18)
    )
    augment: tuple[ImageTransform, ...] = setting(
        "The transforms applied in order to training frames. All frames of a clip get the same "
        "random draws.",
        default=(RandomResizedCrop(area=(0.49, 1.0)), Flip()),
    )
    eval_transforms: tuple[ImageTransform, ...] = setting(
        "The transforms applied to frames for evaluation and prediction, before `views` crops "
        "them.",
        default=(),
    )
    clip: Clip = setting("The frames that training takes from a video.", default=Clip())
    views: Views = setting(
        "The clips and crops that evaluation and prediction take from a video.", default=Views()
    )

    def build(self) -> VideoClassification:
        task_class = MultiLabelVideo if self.multi_label else VideoClassification
        return task_class(self, self.clip, self.views)

    def inert_settings(self) -> dict[str, str]:
        return super().inert_settings() | {"round_pixels": "clips are always bytes"}

    @pydantic.model_validator(mode="after")
    def _backbone_spans_time(self) -> Self:
        if (name := self.backbone.type_name()) in BackboneConfig.types and name != "resnet3d":
            raise ValueError(f"the backbone {name} is for images. Set backbone.type to resnet3d.")
        return self
