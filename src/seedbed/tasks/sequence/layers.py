"""The choices among dense layers and norms that a whole language model shares."""

from typing import Literal, NamedTuple

from seedbed.nn import Dense, LayerNorm, RmsNorm, VarianceScaling
from seedbed.nn.initializers import GLOROT

Biased = Literal["qkv", "out", "mlp"]
"""The projections into attention, the one out of it, and the feed-forward layers."""

NormKind = Literal["rms", "layer"]


class Layers(NamedTuple):
    """Builds a model's dense layers and norms. The defaults are those of Trax's models."""

    norm_kind: NormKind = "layer"
    norm_epsilon: float = 1e-6
    biases: tuple[Biased, ...] = ("qkv", "out", "mlp")
    init: VarianceScaling = GLOROT
    residual_init: VarianceScaling = GLOROT
    """The initialiser of the layers whose output is added to a residual stream."""

    def norm(self, width: int) -> LayerNorm | RmsNorm:
        """Returns a norm over `width` features."""
        if self.norm_kind == "rms":
            return RmsNorm(width, self.norm_epsilon)
        return LayerNorm(width, self.norm_epsilon)

    def mlp(self, inputs: int, outputs: int, is_output: bool = False) -> Dense:
        """Returns one of the feed-forward layers."""
        init = self.residual_init if is_output else self.init
        return Dense(inputs, outputs, init, has_bias="mlp" in self.biases)
