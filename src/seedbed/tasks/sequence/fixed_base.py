"""A position encoding that writes each position as digits, so that it has no longest length."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from seedbed.nn import Mode, VarianceScaling, parameter
from seedbed.tasks.sequence.positions import MAX_LENGTH, Encoding, Extent, PositionsConfig
from seedbed.tasks.sequence.positionwise import Positions, Sequences

BASES = (11, 13, 14, 15)
DIGITS = 8

_DROPOUT = 0.01
_INIT = VarianceScaling(scale=1e-8 / 3, fan="none", distribution="uniform")  # Within +-1e-4.


class FixedBase(PositionsConfig):
    """Trax's `fixed-base`: a learned vector for each digit of the position, in four bases.

    Half of the training sequences start at a random position, and one in a hundred gets only the
    mark of its start.
    """

    takes_dropout: ClassVar[bool] = False

    def build(self, width: int, extent: Extent) -> Encoding:
        return _Digits(width, extent.length)

    def check(self, width: int, extent: Extent) -> None:
        if width % DIGITS:
            raise ValueError(
                f"fixed_base positions need a width that is a multiple of {DIGITS}, not {width}."
            )


class _Digits(Encoding):
    def __init__(self, width: int, length: int) -> None:
        self.limit = MAX_LENGTH
        self.max_offset = min(BASES) ** DIGITS - length
        # They are separate tensors, as in Trax, since Adafactor and SM3 scale each on its own.
        for base in BASES:
            for digit in range(DIGITS):
                setattr(self, f"base{base}_digit{digit}", parameter((1, width // DIGITS), _INIT))
        self.start = parameter((1, width), _INIT)

    def __call__(self, positions: Positions, mode: Mode) -> Sequences:
        rows = positions[None]
        if mode.training:
            offsets, is_kept = jax.vmap(self._draw)(mode.keys())
            vectors = self._vectors(rows + offsets[:, None]) * is_kept[:, None, None]
        else:
            vectors = self._vectors(rows)
        return vectors + (rows == 0)[..., None] * self.start[...]

    def _draw(self, key: Array) -> tuple[Array, Array]:
        """Returns one sequence's offset, and whether it keeps its positions."""
        offset_key, moved_key, kept_key = jax.random.split(key, 3)
        offset = jax.random.randint(offset_key, (), 0, self.max_offset)
        is_kept = jax.random.bernoulli(kept_key, 1 - _DROPOUT)
        return offset * jax.random.bernoulli(moved_key), is_kept

    def _vectors(self, positions: Array) -> Array:
        by_base = []
        for base in BASES:
            digits = positions[..., None] // base ** jnp.arange(DIGITS) % base
            learned = [getattr(self, f"base{base}_digit{digit}")[...] for digit in range(DIGITS)]
            by_base.append(digits[..., None].astype(jnp.float32) * jnp.concatenate(learned))
        return jnp.stack(by_base).sum(0).reshape(*positions.shape, -1)
