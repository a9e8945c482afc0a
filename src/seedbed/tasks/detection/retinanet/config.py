"""The settings of RetinaNet."""

from typing import ClassVar

from seedbed.config import Config, setting
from seedbed.task import WarmStart
from seedbed.tasks.detection.config import PyramidConfig
from seedbed.tasks.detection.layers import TowerConfig
from seedbed.tasks.detection.matching import MatchConfig
from seedbed.tasks.detection.retinanet.task import RetinaNetTask
from seedbed.tasks.detection.warm_start import RetinaNetWarmStart


class RetinaNetLoss(Config):
    alpha: float = setting("The focal loss's weight on positives.", default=0.25, ge=0, le=1)
    gamma: float = setting("How strongly it discounts easy anchors.", default=1.5, ge=0)
    huber_delta: float = setting("Where the box loss turns linear.", default=0.1, gt=0)
    class_weight: float = setting("Multiplies the focal loss.", default=1.0, ge=0)
    box_weight: float = setting("Multiplies the mean over a box's four codes.", default=50.0, ge=0)


class RetinaNetConfig(PyramidConfig):
    warm_start: ClassVar[WarmStart] = RetinaNetWarmStart()

    head: TowerConfig = setting("Each of the class and box towers.", default=TowerConfig())
    matching: MatchConfig = setting("Of anchors to objects.", default=MatchConfig())
    loss: RetinaNetLoss = setting(
        "Both terms are divided by the batch's positive anchors, plus 1.", default=RetinaNetLoss()
    )

    def build(self) -> RetinaNetTask:
        return RetinaNetTask(self)
