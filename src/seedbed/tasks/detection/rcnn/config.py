"""The settings of Mask R-CNN."""

from typing import ClassVar

from seedbed.config import setting
from seedbed.task import WarmStart
from seedbed.tasks.detection.anchors import AnchorConfig
from seedbed.tasks.detection.config import Levels, PyramidConfig
from seedbed.tasks.detection.rcnn.heads import BoxHeadConfig, MaskHeadConfig
from seedbed.tasks.detection.rcnn.rpn import RpnConfig
from seedbed.tasks.detection.rcnn.task import MaskRcnnTask
from seedbed.tasks.detection.warm_start import MaskRcnnWarmStart


class MaskRcnnConfig(PyramidConfig):
    """Detects objects in two stages, with Mask R-CNN, Faster R-CNN or Cascade R-CNN."""

    warm_start: ClassVar[WarmStart] = MaskRcnnWarmStart()
    training_only: ClassVar[tuple[str, ...]] = (*PyramidConfig.training_only, "rpn.proposals")
    evaluation_only: ClassVar[tuple[str, ...]] = (
        *PyramidConfig.evaluation_only,
        "rpn.eval_proposals",
        "box_head.ensemble",
    )

    levels: Levels = setting(
        "The lowest and the highest pyramid level. Level L has a stride of 2^L.", default=(2, 6)
    )
    anchors: AnchorConfig = setting(
        "The anchors of each cell.", default=AnchorConfig(size=8, scales=1)
    )
    rpn: RpnConfig = setting("The region proposal network.", default=RpnConfig())
    box_head: BoxHeadConfig = setting(
        "The head that classifies and refines the proposals.", default=BoxHeadConfig()
    )
    masks: MaskHeadConfig | None = setting(
        "The mask head. With null, the model is a Faster R-CNN.", default=MaskHeadConfig()
    )

    @property
    def stored_mask_size(self) -> int | None:
        return self.masks.stored_size if self.masks else None

    def detection_limits(self) -> dict[str, int]:
        proposals = self.rpn.eval_proposals.for_objects(self.object_limit)
        return super().detection_limits() | {"rpn.eval_proposals.count": proposals.limit}

    def build(self) -> MaskRcnnTask:
        return MaskRcnnTask(self, self.rpn, self.box_head, self.masks)
