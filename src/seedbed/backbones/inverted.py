"""Networks of inverted-bottleneck blocks, built from the tables of `block_tables.py`."""

import abc
from typing import Any, ClassVar, Literal

from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.backbones.base import BackboneConfig, LayerPaths
from seedbed.backbones.block_tables import Plan
from seedbed.backbones.inverted_blocks import Block, DenseUnit, Stem, Style, Unit
from seedbed.backbones.stage import Stage
from seedbed.config import Share, setting
from seedbed.errors import ConfigError
from seedbed.nn import BatchNormConfig, Mode, Padding, VarianceScaling

_LAYERS_IN_TOP = {"none": 0, "conv": 1, "dense": 2, "pooled_conv": 2}
"""The pooling counts as a layer if another one follows it."""


class InvertedConfig(BackboneConfig):
    """The settings that all networks of inverted bottlenecks share."""

    detector_settings: ClassVar[tuple[str, ...]] = ("idle_top",)

    width_scale: float = setting(
        "Multiplies the channels, which are then rounded to multiples of 8.",
        default=1.0,
        gt=0,
        le=16,
    )
    depth_scale: float = setting(
        "Multiplies the number of blocks in each stage, which is then rounded up.",
        default=1.0,
        gt=0,
        le=16,
    )
    stochastic_depth: Share = setting(
        "The probability of skipping a residual block, before `stochastic_depth_ramp` scales it.",
        default=0.0,
    )
    stochastic_depth_ramp: Literal["blocks", "layers", "none"] = setting(
        "With blocks, block i of n, counted from 0, has i / n of that probability. layers is Model "
        "Garden's rule: it counts from 1, includes the stem and the layers around the pooling, and "
        "gives attention blocks the whole probability. With none, every block has it.",
        default="blocks",
    )
    padding: Padding = setting(
        "The padding of convolutions: symmetric (PyTorch) or same (TensorFlow, and timm's tf_ "
        "models). They differ at stride 2.",
        default="symmetric",
    )
    norm: BatchNormConfig = setting(
        "The settings of batch normalisation.", default=BatchNormConfig()
    )
    init: VarianceScaling = setting(
        "The initialiser of the kernels. A depthwise kernel's fan is its window's area.",
        default=VarianceScaling(),
    )
    depthwise_init: VarianceScaling | None = setting(
        "The initialiser of the depthwise kernels, if it is not `init`. Here the fan-out is the "
        "window's area times the channels, which Keras takes as the fan-in.",
        default=None,
    )
    idle_top: bool = setting(
        "Give a detector the network that Model Garden gives it: the wide layers before a "
        "classifier's head keep their weights, but no level passes through them.",
        default=False,
    )

    @abc.abstractmethod
    def plan(self) -> Plan:
        """Returns the network that these settings describe."""

    def build(self, input_channels: int, rngs: nnx.Rngs) -> "InvertedNet":
        return InvertedNet(self, input_channels, self.idle_top)

    def build_for(self, image_shape: tuple[int, ...], rngs: nnx.Rngs) -> "InvertedNet":
        return self.build(self._input_channels(image_shape), rngs)

    def build_for_classifier(self, image_shape: tuple[int, ...], rngs: nnx.Rngs) -> "InvertedNet":
        if self.plan().top == "none":
            return self.build_for(image_shape, rngs)
        return PooledInvertedNet(self, self._input_channels(image_shape))

    def layer_paths(self) -> LayerPaths:
        layers: LayerPaths = [("stem/",)]
        plan = self.plan()
        for index, blocks in enumerate(plan.stages):
            layers += [(f"stage{index}/block{number}/",) for number in range(len(blocks))]
        return layers if plan.top == "none" else [*layers, ("top/",)]

    def conventions(self) -> dict[str, Any]:
        return {"padding": self.padding, "norm.epsilon": self.norm.epsilon}

    def inert_settings(self) -> dict[str, str]:
        return {} if self.stochastic_depth else {"stochastic_depth_ramp": "stochastic_depth is 0"}

    def style(self, plan: Plan) -> Style:
        """Returns what all the layers of the planned network have in common."""
        # Each channel has one input and one output, so all the fans equal the fan-in.
        by_window = self.init if self.init.fan == "none" else self.init.replace(fan="in")
        inits = (self.init, self.depthwise_init or by_window)
        gates = (plan.hard_gates, plan.gate_activation)
        return Style(plan.activation, self.padding, self.norm, *inits, *gates)

    def drop_rates(self, plan: Plan) -> list[float]:
        """Returns the probability of skipping each block of the network, in order."""
        rate = self.stochastic_depth
        blocks = [shape for stage in plan.stages for shape in stage]
        if self.stochastic_depth_ramp == "none":
            return [rate] * len(blocks)
        if self.stochastic_depth_ramp == "blocks":
            return [rate * number / len(blocks) for number in range(len(blocks))]
        layers = 1 + len(blocks) + _LAYERS_IN_TOP[plan.top]
        return [
            rate if shape.row.heads else rate * number / layers
            for number, shape in enumerate(blocks, 2)
        ]

    def _input_channels(self, image_shape: tuple[int, ...]) -> int:
        if len(image_shape) != 3:
            raise ConfigError(
                f"task.backbone: {self.type_name()} is for images, and resnet3d for video."
            )
        return image_shape[-1]


class InvertedNet(nnx.Module):
    """A stem followed by stages of blocks. Each level is the last output that has its stride."""

    def __init__(self, config: InvertedConfig, input_channels: int, idle_top: bool = False) -> None:
        plan = config.plan()
        style = config.style(plan)
        stem_width = plan.stages[0][0].inputs
        self.stem = Stem(style, input_channels, stem_width)
        drop_rates = iter(config.drop_rates(plan))
        for index, shapes in enumerate(plan.stages):
            blocks = [Block(style, shape, next(drop_rates)) for shape in shapes]
            setattr(self, f"stage{index}", Stage(blocks))
        if idle_top and plan.top != "none":
            self.top = _top(plan, style)

        self.channels = {1: stem_width}
        levels = []
        for shapes in plan.stages[:-1] if idle_top and plan.last_stage_is_top else plan.stages:
            levels.append(max(self.channels) + sum(shape.stride == 2 for shape in shapes))
            self.channels[levels[-1]] = shapes[-1].outputs
        self.stage_levels = tuple(levels)

    def __call__(self, images: Array, mode: Mode) -> dict[int, Array]:
        x = self.stem(images, mode)
        features = {1: x}
        for index, level in enumerate(self.stage_levels):
            name = f"stage{index}"
            x = features[level] = getattr(self, name)(x, mode.fork(name))
        return features


class PooledInvertedNet(InvertedNet):
    """A network for a classifier, with one more wide layer before or after the pooling."""

    def __init__(self, config: InvertedConfig, input_channels: int) -> None:
        super().__init__(config, input_channels)
        plan = config.plan()
        self.pooled_channels = plan.top_width
        self.pools_first = plan.top != "conv"
        self.top = _top(plan, config.style(plan))

    def pooled(self, images: Array, mode: Mode) -> Float[Array, "batch channels"]:
        """Returns the features that a classifier's head reads."""
        x = self(images, mode)[max(self.channels)]
        if self.pools_first:
            x = x.mean((1, 2), keepdims=True)
        return self.top(x, mode).mean((1, 2))


def _top(plan: Plan, style: Style) -> DenseUnit | Unit:
    inputs = plan.stages[-1][-1].outputs
    if plan.top == "dense":
        return DenseUnit(inputs, plan.top_width, style.init, plan.activation)
    return style.conv(inputs, plan.top_width, plan.activation)
