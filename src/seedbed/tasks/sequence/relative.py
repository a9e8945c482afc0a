"""Position encodings that act inside attention, and add nothing to the embeddings."""

import math
from typing import Literal, Self

import jax.numpy as jnp
import numpy as np
import pydantic
from jax import Array
from jaxtyping import Float, Int

from seedbed.config import Config, setting
from seedbed.nn import Mode
from seedbed.tasks.sequence.positions import MAX_LENGTH, Encoding, Extent, PositionsConfig
from seedbed.tasks.sequence.positionwise import Positions, Sequences


class _Relative(PositionsConfig):
    context: int | None = setting(
        "The most tokens that `sample` lets the model see at once, if that is more than the "
        "sequence length.",
        default=None,
        gt=0,
        le=MAX_LENGTH,
    )

    def build(self, width: int, extent: Extent) -> Encoding:
        return _Zeros(width, max(self.context or 0, extent.length))


class RotaryScaling(Config):
    """Slows the rotations down, for a model whose context was extended after pretraining."""

    rule: Literal["linear", "llama3"] = setting(
        "`linear` slows all pairs of features, and `llama3` only those that turn slowly.",
        default="linear",
    )
    factor: float = setting("The number that divides the frequencies.", gt=0)
    original_length: int = setting("The context before it was extended.", default=8192, gt=0)
    low_turns: float = setting(
        "A pair that turns fewer times within `original_length` is slowed in full.",
        default=1.0,
        gt=0,
    )
    high_turns: float = setting(
        "A pair that turns more often is left alone. Those in between are interpolated.",
        default=4.0,
        gt=0,
    )

    def scaled(self, frequencies: np.ndarray) -> np.ndarray:
        """Returns the slowed frequencies."""
        slowed = frequencies / self.factor
        if self.rule == "linear":
            return slowed
        turns = self.original_length * frequencies / (2 * math.pi)
        kept = np.interp(turns, (self.low_turns, self.high_turns), (0, 1))
        return kept * frequencies + (1 - kept) * slowed

    def inert_settings(self) -> dict[str, str]:
        if self.rule == "llama3":
            return {}
        return dict.fromkeys(("original_length", "low_turns", "high_turns"), "rule is linear")

    @pydantic.model_validator(mode="after")
    def _turns_are_in_order(self) -> Self:
        if self.low_turns >= self.high_turns:
            raise ValueError(f"low_turns is {self.low_turns:g}, and must be below high_turns.")
        return self


class Rotary(_Relative):
    """Rotates pairs of features of the queries and keys by their position (Su et al., 2021)."""

    base: float = setting(
        "The base of the frequencies, often called theta.", default=10_000.0, gt=1
    )
    pairing: Literal["halves", "interleaved"] = setting(
        "`halves` pairs the two halves of a head's features, as Transformers does. `interleaved` "
        "pairs neighbours, as the paper and AXLearn do.",
        default="halves",
    )
    scaling: RotaryScaling | None = setting("How the rotations are slowed.", default=None)

    def rotated(
        self, x: Float[Array, "heads batch length depth"], positions: Int[Array, "#batch length"]
    ) -> Float[Array, "heads batch length depth"]:
        """Rotates queries or keys, in float32 at every precision."""
        depth = x.shape[-1]
        frequencies = self.base ** (-np.arange(0, depth, 2) / depth)
        if self.scaling:
            frequencies = self.scaling.scaled(frequencies)
        angles = positions[..., None] * frequencies.astype(np.float32)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        if self.pairing == "halves":
            axis, pairs = -2, x.reshape(*x.shape[:-1], 2, -1)
        else:
            axis, pairs = -1, x.reshape(*x.shape[:-1], -1, 2)
        first, second = jnp.unstack(pairs.astype(jnp.float32), axis=axis)
        turned = jnp.stack([first * cos - second * sin, second * cos + first * sin], axis)
        return turned.reshape(x.shape).astype(x.dtype)


class Alibi(_Relative):
    """Lowers each attention score in proportion to the key's distance (Press et al., 2022)."""

    def slopes(self, heads: int) -> np.ndarray:
        """Returns each head's penalty per position.

        They form a geometric series if the heads are a power of two. Further heads take the values
        in between.
        """
        series = 2 ** int(math.log2(heads))
        steps = np.concatenate([np.arange(series) + 1, np.arange(heads - series) + 0.5])
        return np.exp2(-8 * steps / series).astype(np.float32)


class _Zeros(Encoding):
    def __init__(self, width: int, limit: int) -> None:
        self.width = width
        self.limit = limit

    def __call__(self, positions: Positions, mode: Mode) -> Sequences:
        return jnp.zeros((1, len(positions), self.width))
