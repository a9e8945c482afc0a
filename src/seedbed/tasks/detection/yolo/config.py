"""Fits YOLO's settings to the data, and builds its task."""

from typing import ClassVar, Self

from seedbed.data import Source
from seedbed.task import WarmStart
from seedbed.tasks.detection.warm_start import YoloWarmStart
from seedbed.tasks.detection.yolo.clustering import fitted_anchors
from seedbed.tasks.detection.yolo.settings import YoloSettings
from seedbed.tasks.detection.yolo.task import YoloTask


class YoloConfig(YoloSettings):
    """Detects objects with YOLOv4 or one of its scaled variants."""

    warm_start: ClassVar[WarmStart] = YoloWarmStart()

    def build(self) -> YoloTask:
        return YoloTask(self)

    def for_data(self, train: Source) -> Self:
        filled = super().for_data(train)
        if self.anchors:
            return filled
        count = self.anchors_per_level * len(self.level_range)
        return filled.replace(anchors=fitted_anchors(train, count, self.image.size, self.letterbox))

    def without_data(self, replacement: Source) -> Self:
        fitting = self._without_limits_below(replacement)
        return fitting.replace(classes=None, category_ids=None, num_classes=None)

    def for_fake_data(self) -> Self:
        return super().for_fake_data().replace(anchors=self.anchors or self._placeholder_anchors())
