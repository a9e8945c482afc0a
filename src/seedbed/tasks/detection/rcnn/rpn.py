"""The region proposal network, which is the first stage of Mask R-CNN."""

from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.config import setting
from seedbed.nn import Mode
from seedbed.nn.initializers import normal
from seedbed.tasks.detection.config import PyramidConfig
from seedbed.tasks.detection.layers import Maps, Tower, TowerConfig, by_anchor
from seedbed.tasks.detection.matching import MatchConfig, SampleConfig
from seedbed.tasks.detection.rcnn.proposals import ProposalConfig


class RpnConfig(TowerConfig):
    """The layers, targets, proposals and losses of the region proposal network."""

    depth: int = setting("The number of 3x3 convolutions.", default=1, ge=0, le=64)
    matching: MatchConfig = setting(
        "Matches anchors to objects.", default=MatchConfig(positive=0.7, negative=0.3)
    )
    sample: SampleConfig = setting(
        "Samples the anchors that count in the score loss.", default=SampleConfig()
    )
    proposals: ProposalConfig = setting(
        "Selects the proposals in training.", default=ProposalConfig()
    )
    eval_proposals: ProposalConfig = setting(
        "Selects the proposals in evaluation and prediction.",
        default=ProposalConfig(candidates=1000),
    )
    huber_delta: float = setting(
        "The error at which the box loss becomes linear.", default=1 / 9, gt=0
    )
    score_weight: float = setting(
        "Multiplies the score loss, whose sum is divided by `box_head.sample.count`.",
        default=1.0,
        ge=0,
    )
    box_weight: float = setting("Multiplies each level's box loss.", default=1.0, ge=0)


class Rpn(nnx.Module):
    """Predicts an objectness logit and a box code for every anchor."""

    def __init__(self, rpn: RpnConfig, config: PyramidConfig, channels: int) -> None:
        self.tower = Tower(rpn, channels, config)
        self.scores = rpn.conv(self.tower.outputs, config.anchors.per_cell, 1, normal(1e-5))
        self.boxes = rpn.conv(self.tower.outputs, 4 * config.anchors.per_cell, 1, normal(1e-5))

    def __call__(
        self, maps: Maps, mode: Mode
    ) -> tuple[Float[Array, "batch anchors"], Float[Array, "batch anchors 4"]]:
        maps = self.tower(maps, mode)
        return by_anchor(self.scores, maps, 1)[..., 0], by_anchor(self.boxes, maps, 4)
