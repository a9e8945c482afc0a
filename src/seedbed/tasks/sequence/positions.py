"""Position encodings: axial, learned and sinusoidal."""

import abc
import dataclasses
import math
from collections.abc import Mapping
from typing import ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from flax import nnx

from seedbed.config import Choice, setting
from seedbed.nn import Mode, VarianceScaling, parameter
from seedbed.nn.initializers import Initializer
from seedbed.tasks.sequence.positionwise import Positions, Sequences

MAX_LENGTH = 2**24


class Extent(NamedTuple):
    """The length and layout of the sequences that a model is built for."""

    length: int
    grid: tuple[int, ...]
    """The sizes of axes that cover the length, such as rows, columns and channels."""
    start_token: int = 0
    """The token that the model reads before the first one of a sequence or a document."""

    @classmethod
    def flat(cls, length: int) -> "Extent":
        """Returns the extent of a sequence with no layout of its own, on a nearly square grid."""
        side = math.isqrt(length)
        return cls(length, (side, math.ceil(length / side)))


class Encoding(nnx.Module):
    """The base class of position encoding layers."""

    limit: int
    """The number of positions that it can encode."""

    @abc.abstractmethod
    def __call__(self, positions: Positions, mode: Mode) -> Sequences:
        """Returns a vector for each position. The batch axis may have size 1."""


class PositionsConfig(Choice):
    """The base class of position encoding configs. A subclass defines `build`."""

    types: ClassVar[Mapping[str, str]] = {
        "alibi": "seedbed.tasks.sequence.relative:Alibi",
        "axial": "seedbed.tasks.sequence.positions:Axial",
        "fixed_base": "seedbed.tasks.sequence.fixed_base:FixedBase",
        "learned": "seedbed.tasks.sequence.positions:Learned",
        "rotary": "seedbed.tasks.sequence.relative:Rotary",
        "sinusoidal": "seedbed.tasks.sequence.positions:Sinusoidal",
    }

    takes_dropout: ClassVar[bool] = True
    """Whether a Reformer's dropout applies to the encoding."""

    @abc.abstractmethod
    def build(self, width: int, extent: Extent) -> Encoding:
        """Returns an encoding with vectors of this width."""

    def check(self, width: int, extent: Extent) -> None:
        """Raises ValueError if the settings do not suit this width and extent."""
        return


class Axial(PositionsConfig):
    """Learns a small table for each axis of a grid, and concatenates a position's vectors."""

    shape: tuple[pydantic.PositiveInt, ...] | None = setting(
        "The shape of the grid. If unset, it is an image's rows, columns and channels, or else a "
        "square.",
        default=None,
        min_length=1,
        max_length=8,
    )
    widths: tuple[pydantic.PositiveInt, ...] | None = setting(
        "The width of each axis's vectors, which must add up to the embedding's width. If unset, "
        "they are equal.",
        default=None,
    )

    def build(self, width: int, extent: Extent) -> Encoding:
        shape = self.shape or extent.grid
        equal = [len(part) for part in np.array_split(range(width), len(shape))]
        return _AxialTables(shape, self.widths or tuple(equal))

    def check(self, width: int, extent: Extent) -> None:
        shape = self.shape or extent.grid
        if not extent.length <= math.prod(shape) <= 2 * MAX_LENGTH:
            raise ValueError(
                f"the axial shape {list(shape)} holds {math.prod(shape):,} positions, and a "
                f"sequence has {extent.length:,}. Change model.positions.shape, or set it to null."
            )
        if self.widths and (len(self.widths), sum(self.widths)) != (len(shape), width):
            raise ValueError(
                f"the axial widths {list(self.widths)} must be {len(shape)} numbers that add up "
                f"to {width}. Change model.positions.widths, or set it to null."
            )
        if width < len(shape):
            raise ValueError(f"{len(shape)} axes need a width of {len(shape)} or more.")


class Learned(PositionsConfig):
    """Learns a table with a row per position. Except in a `decoder`, it starts as sinusoids."""

    length: int | None = setting(
        "The number of rows in the table. If unset, it is the sequence length.",
        default=None,
        gt=0,
        le=MAX_LENGTH,
    )

    def build(self, width: int, extent: Extent, init: Initializer | None = None) -> Encoding:
        return _Table(self.length or extent.length, width, init or _SinusoidInit())

    def check(self, width: int, extent: Extent) -> None:
        if (self.length or extent.length) < extent.length:
            raise ValueError(
                f"the table of positions has {self.length:,} rows, and a sequence has "
                f"{extent.length:,}. Raise model.positions.length, or set it to null."
            )


class Sinusoidal(PositionsConfig):
    """Uses fixed sines and cosines, which also extend beyond the training length."""

    takes_dropout: ClassVar[bool] = False

    layout: Literal["interleaved", "halves"] = setting(
        "The order of the features. `halves` puts all the sines first, as Trax does.",
        default="interleaved",
    )
    max_offset: int = setting(
        "Half of the training sequences start at a random position below this.",
        default=0,
        ge=0,
        le=MAX_LENGTH,
    )

    def build(self, width: int, extent: Extent) -> Encoding:
        return _Sinusoids(self, width)


class _AxialTables(Encoding):
    def __init__(self, shape: tuple[int, ...], widths: tuple[int, ...]) -> None:
        self.grid = shape
        self.limit = math.prod(shape)
        for axis, width in enumerate(widths):
            along = [size if n == axis else 1 for n, size in enumerate(shape)]
            table = parameter((*along, width), VarianceScaling(scale=1, fan="none"))
            setattr(self, f"axis{axis}", table)

    def __call__(self, positions: Positions, mode: Mode) -> Sequences:
        tables = [getattr(self, f"axis{axis}")[...] for axis in range(len(self.grid))]
        indices = jnp.unravel_index(positions, self.grid)
        rows = [x.reshape(-1, x.shape[-1])[i] for x, i in zip(tables, indices, strict=True)]
        return jnp.concatenate(rows, -1)[None]


class _Table(Encoding):
    def __init__(self, length: int, width: int, init: Initializer) -> None:
        self.table = parameter((length, width), init)
        self.limit = length

    def __call__(self, positions: Positions, mode: Mode) -> Sequences:
        return self.table[...][positions][None]


class _Sinusoids(Encoding):
    def __init__(self, config: Sinusoidal, width: int) -> None:
        self.config = config
        self.width = width
        self.limit = MAX_LENGTH

    def __call__(self, positions: Positions, mode: Mode) -> Sequences:
        shifted = positions[None]
        limit = self.config.max_offset
        if mode.training and limit:
            drawn = jax.vmap(lambda key: jax.random.randint(key, (1,), -limit, limit))(mode.keys())
            shifted = shifted + jnp.maximum(drawn, 0)
        angles = shifted[..., None] * _frequencies(self.width)
        axis = -1 if self.config.layout == "interleaved" else -2
        waves = jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis)
        return waves.reshape(*shifted.shape, -1)[..., : self.width]


@dataclasses.dataclass(frozen=True)
class _SinusoidInit:
    """Initialises a table with interleaved sines and cosines."""

    def __call__(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        length, width = shape
        angles = np.arange(length)[:, None] * _frequencies(width)
        waves = np.stack([np.sin(angles), np.cos(angles)], -1).reshape(length, -1)
        return waves[:, :width].astype(np.float32)


def _frequencies(width: int) -> np.ndarray:
    return 10_000.0 ** (-np.arange(0, width, 2) / width)
