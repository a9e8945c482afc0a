"""The settings of RetinaNet."""

from typing import ClassVar

from seedbed.config import setting
from seedbed.task import WarmStart
from seedbed.tasks.detection.config import PyramidConfig
from seedbed.tasks.detection.layers import TowerConfig
from seedbed.tasks.detection.matching import MatchConfig
from seedbed.tasks.detection.retinanet.task import RetinaNetLoss, RetinaNetTask
from seedbed.tasks.detection.warm_start import RetinaNetWarmStart


class RetinaNetConfig(PyramidConfig):
    """Detects objects in one stage, with RetinaNet."""

    warm_start: ClassVar[WarmStart] = RetinaNetWarmStart()

    head: TowerConfig = setting(
        "The shape of both the class tower and the box tower.", default=TowerConfig()
    )
    matching: MatchConfig = setting("Matches anchors to objects.", default=MatchConfig())
    loss: RetinaNetLoss = setting(
        "The loss. Both of its terms are divided by the batch's number of positive anchors plus 1.",
        default=RetinaNetLoss(),
    )

    def build(self) -> RetinaNetTask:
        return RetinaNetTask(self, self.head, self.matching, self.loss)
