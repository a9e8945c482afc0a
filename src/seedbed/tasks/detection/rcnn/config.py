"""The settings of Mask R-CNN."""

from typing import ClassVar

from seedbed.config import setting
from seedbed.task import WarmStart
from seedbed.tasks.detection.anchors import AnchorConfig
from seedbed.tasks.detection.config import Levels, PyramidConfig
from seedbed.tasks.detection.layers import TowerConfig
from seedbed.tasks.detection.matching import MatchConfig, SampleConfig
from seedbed.tasks.detection.rcnn.proposals import ProposalConfig
from seedbed.tasks.detection.rcnn.task import MaskRcnnTask
from seedbed.tasks.detection.roi_align import AlignConfig
from seedbed.tasks.detection.warm_start import MaskRcnnWarmStart


class RpnConfig(TowerConfig):
    depth: int = setting("The number of 3x3 convolutions.", default=1, ge=0, le=64)
    matching: MatchConfig = setting(
        "Of anchors to objects.", default=MatchConfig(positive=0.7, negative=0.3)
    )
    sample: SampleConfig = setting("The anchors in the score loss.", default=SampleConfig())
    proposals: ProposalConfig = setting("In training.", default=ProposalConfig())
    eval_proposals: ProposalConfig = setting(
        "In evaluation and prediction.", default=ProposalConfig(candidates=1000)
    )
    huber_delta: float = setting("Where the box loss turns linear.", default=1 / 9, gt=0)
    score_weight: float = setting(
        "Multiplies the score loss, whose sum is divided by `box_head.sample.count`.",
        default=1.0,
        ge=0,
    )
    box_weight: float = setting("Multiplies each level's box loss.", default=1.0, ge=0)


class BoxHeadConfig(TowerConfig):
    dense_depth: int = setting("The dense layers after them.", default=1, ge=0, le=64)
    dense_width: int = setting("Their width.", default=1024, ge=1, le=65536)
    class_agnostic: bool = setting("Predict one box for all classes.", default=False)
    align: AlignConfig = setting("The crops that it sees.", default=AlignConfig())
    matching: MatchConfig = setting("Of proposals to objects.", default=MatchConfig())
    least_background_iou: float = setting(
        "A proposal that overlaps no object by this much is not sampled.", default=0.0, ge=0, lt=1
    )
    propose_objects: bool = setting("In training, the true boxes are proposals too.", default=True)
    sample: SampleConfig = setting(
        "The proposals in its losses.", default=SampleConfig(count=512, positive_share=0.25)
    )
    huber_delta: float = setting("Where the box loss turns linear.", default=1.0, gt=0)
    class_weight: float = setting("Multiplies the class loss.", default=1.0, ge=0)
    box_weight: float = setting("Multiplies the box loss.", default=1.0, ge=0)


class MaskHeadConfig(TowerConfig):
    upsampling: int = setting("A mask's side over its crop's.", default=2, ge=1, le=16)
    class_agnostic: bool = setting("Predict one mask for all classes.", default=False)
    align: AlignConfig = setting("The crops that it sees.", default=AlignConfig(size=14))
    count: int = setting(
        "The sampled proposals that it trains on, positives first.", default=128, ge=1
    )
    stored_size: int = setting("The side of a true mask in a batch.", default=112, ge=2, le=1024)
    weight: float = setting("Multiplies its loss.", default=1.0, ge=0)


class MaskRcnnConfig(PyramidConfig):
    warm_start: ClassVar[WarmStart] = MaskRcnnWarmStart()
    training_only: ClassVar[tuple[str, ...]] = (*PyramidConfig.training_only, "rpn.proposals")
    evaluation_only: ClassVar[tuple[str, ...]] = (
        *PyramidConfig.evaluation_only,
        "rpn.eval_proposals",
    )

    levels: Levels = setting("The lowest and highest. Level L has a stride of 2^L.", default=(2, 6))
    anchors: AnchorConfig = setting("Those of each cell.", default=AnchorConfig(size=8, scales=1))
    rpn: RpnConfig = setting("The region proposal network.", default=RpnConfig())
    box_head: BoxHeadConfig = setting("Classifies and refines proposals.", default=BoxHeadConfig())
    masks: MaskHeadConfig | None = setting(
        "The mask head. null makes it a Faster R-CNN.", default=MaskHeadConfig()
    )

    @property
    def stored_mask_size(self) -> int | None:
        return self.masks.stored_size if self.masks else None

    def detection_limits(self) -> dict[str, int]:
        proposals = self.rpn.eval_proposals.for_objects(self.object_limit)
        return super().detection_limits() | {"rpn.eval_proposals.count": proposals.limit}

    def build(self) -> MaskRcnnTask:
        return MaskRcnnTask(self)
