"""Small members of the families of published backbones, as overrides of `digits`."""

from support import TINY

from seedbed.backbones.block_tables import Plan, Row, scaled_stages
from seedbed.backbones.inverted import InvertedConfig
from seedbed.backbones.spinenet_mobile import MobileSpineNetConfig, Node


class FewBlocks(InvertedConfig):
    """The blocks of EfficientNet, MobileNet and MobileDet, whose own tables compile slowly."""

    def plan(self):
        table = [
            [Row("fused", 1, 8, 3, 1, 2), Row("tucker", 1, 8, compression=(0.25, 0.75))],
            [Row("inverted", 1, 16, 3, 2, 2, gated=True, activation="swish", start_window=3)],
        ]
        stages = scaled_stages(table, 8, int, [1, 1], lambda inputs, hidden: 4)
        return Plan(stages, "hard_swish", "dense", 32, hard_gates=True)


class FewNodes(MobileSpineNetConfig):
    """A mobile SpineNet whose last block sums a finer map and a coarser one."""

    def nodes(self):
        return {0: Node(1), 1: Node(3, (0,)), 2: Node(2, (0, 1))}

    def output_nodes(self):
        return {2: 2}


_DIGITS = ("digits", *TINY[2:], "optimizer=adam", "schedule.learning_rate=0.003")
# Adam would magnify the rounding in the gradient of a bias that comes before a batch norm.
_WITH_BATCH_NORM = (*_DIGITS, "optimizer.epsilon=1e-3")

TINY_BACKBONES = {
    "ConvNeXt": (
        *_DIGITS,
        "task.backbone={type: convnext, blocks: [1, 1], width: 8, response_norm: true, "
        "layer_scale: 0.5, stochastic_depth: 0.05, init: {scale: 1, fan: in}}",
    ),
    "inverted bottlenecks": (
        *_WITH_BATCH_NORM,
        "task.backbone={type: 'tiny_backbones:FewBlocks', padding: same}",
    ),
    "DINOv2": (
        *_DIGITS,
        "task.backbone={type: vit, width: 16, depth: 1, heads: 2, mlp_width: 16, patch: 4, "
        "registers: 2, layer_scale: 0.5, gated_mlp: true, pooling: token_and_mean}",
    ),
}

_NARROW = "width_scale: 0.1, depth_scale: 0.1, init: {fan: in}"
NARROW_TABLES = {
    family: (
        *_WITH_BATCH_NORM,
        "task.image.size=64",
        f"task.backbone={{type: {family.lower()}, model: {model}, {_NARROW}}}",
    )
    for family, model in (("EfficientNet", "v2_b0"), ("MobileNet", "v3_small"))
}
