"""The settings of YOLO, and the checks that they agree with each other."""

from typing import Annotated, ClassVar, Self

import pydantic

from seedbed.backbones import BackboneConfig
from seedbed.backbones.base import NORM_IN_TRAINING
from seedbed.backbones.darknet import DarknetConfig
from seedbed.config import Share, setting
from seedbed.data.transforms import ImageFormat
from seedbed.tasks.detection.config import DetectionConfig, Levels
from seedbed.tasks.detection.nms import SelectionConfig
from seedbed.tasks.detection.yolo.augment import AugmentConfig
from seedbed.tasks.detection.yolo.grid import AssignmentConfig, Grid, Sizing
from seedbed.tasks.detection.yolo.loss import YoloLoss
from seedbed.tasks.detection.yolo.neck import NeckConfig

_Side = Annotated[float, pydantic.Field(ge=0.1, le=2**16)]
_ScaleXy = Annotated[float, pydantic.Field(ge=1, le=4)]


class YoloSettings(DetectionConfig):
    """The fields of `YoloConfig`, which are all that the task reads."""

    background_outputs: ClassVar[int] = 0
    training_only: ClassVar[tuple[str, ...]] = (
        *DetectionConfig.training_only,
        "prior_bias",
        "neck.init",
        "loss.max_delta",
        *(f"neck.norm.{name}" for name in NORM_IN_TRAINING),
    )

    backbone: BackboneConfig = setting(
        "The feature extractor, which returns a feature map per level.",
        default=DarknetConfig(csp=True),
    )
    num_classes: int | None = setting(
        "The number of classes that the head has room for. If unset, it comes from the data.",
        default=None,
        ge=1,
        le=2**16,
    )
    image: ImageFormat = setting(
        "The model's input. Its sides must be multiples of the highest level's stride.",
        default=ImageFormat(size=(416, 416), interpolation="area", mean=(0, 0, 0), std=(1, 1, 1)),
    )
    letterbox: bool = setting(
        "Whether an image keeps its aspect ratio, between grey bars. Otherwise it is stretched.",
        default=True,
    )
    augment: AugmentConfig = setting(
        "The augmentation of training images.", default=AugmentConfig()
    )
    detections: SelectionConfig = setting(
        "Selects the boxes that are reported. A score is the objectness times the class's "
        "probability.",
        default=SelectionConfig(min_score=0.001, iou=0.6),
    )
    ap_min_score: Share | None = setting(
        "AP counts the detections above this score, even if `detections.min_score` is higher. "
        "With null, it counts only those that are reported.",
        default=0.001,
    )
    levels: Levels = setting(
        "The lowest and the highest pyramid level. Level L has a stride of 2^L.", default=(3, 5)
    )
    neck: NeckConfig = setting(
        "The layers between the backbone and the head.", default=NeckConfig()
    )
    anchors: tuple[tuple[_Side, _Side], ...] | None = setting(
        "The width and height of each anchor in pixels, lowest level first. If unset, they are "
        "fitted to the training split.",
        default=None,
    )
    anchors_per_level: int = setting("The number of anchors in each cell.", default=3, ge=1, le=16)
    scale_xy: tuple[_ScaleXy, ...] | _ScaleXy = setting(
        "The range of a box's centre around its own cell, in cells. Give one number, or one per "
        "level.",
        default=1.0,
    )
    sizing: Sizing = setting(
        "Whether a box's side is its anchor's side times exp(code), or times (2 sigmoid(code))^2.",
        default="exponential",
    )
    prior_bias: bool = setting(
        "Whether to initialise the head's biases so that it expects few objects.", default=True
    )
    assignment: AssignmentConfig = setting(
        "Assigns objects to anchors.", default=AssignmentConfig()
    )
    loss: YoloLoss = setting("The loss.", default=YoloLoss())

    @property
    def level_range(self) -> range:
        """The pyramid levels, from the lowest to the highest."""
        return range(self.levels[0], self.levels[1] + 1)

    @property
    def outputs(self) -> tuple[int, ...]:
        count = len(self.classes) if self.classes else self.head_size
        return tuple(range(1, count + 1))

    @property
    def images_per_example(self) -> int:
        joined = 4 if self.augment.mosaic else 1
        return 2 * joined if self.augment.mixup else joined

    def grid(self) -> Grid:
        """Returns the anchors of all cells."""
        levels = self.level_range
        scale_xy = self.scale_xy
        by_level = scale_xy if isinstance(scale_xy, tuple) else [scale_xy] * len(levels)
        anchors = self.anchors or self._placeholder_anchors()
        return Grid.of(anchors, self.image.size, levels, by_level, self.sizing)

    def _placeholder_anchors(self) -> list[tuple[float, float]]:
        """Returns anchors for `check` and `--fake-data`, which have no boxes to fit them to."""
        factors = range(2, 2 + self.anchors_per_level)
        return [(n * 2.0**level, n * 2.0**level) for level in self.level_range for n in factors]

    @pydantic.model_validator(mode="after")
    def _fit_together(self) -> Self:
        levels = len(self.level_range)
        stride = 2 ** self.levels[1]
        if any(side % stride for side in self.image.size):
            raise ValueError(f"image.size must be a multiple of {stride}, the top level's stride.")
        if self.anchors is not None and len(self.anchors) != levels * self.anchors_per_level:
            raise ValueError(
                f"anchors has {len(self.anchors)}, but {levels} levels with anchors_per_level="
                f"{self.anchors_per_level} need {levels * self.anchors_per_level}. "
                "Set it to null to fit them to the data."
            )
        by_level = {"scale_xy": self.scale_xy, "loss.object_weight": self.loss.object_weight}
        for key, values in by_level.items():
            if isinstance(values, tuple) and len(values) != levels:
                raise ValueError(f"{key} needs one number, or one for each of the {levels} levels.")
        if self.loss.kind == "scaled":
            return self
        if self.sizing == "squared" and self.loss.darknet_gradient:
            raise ValueError("sizing=squared needs loss.darknet_gradient=false.")
        if self.assignment.neighbours:
            raise ValueError("assignment.neighbours needs loss.kind=scaled.")
        return self
