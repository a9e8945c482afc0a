"""A stage of a convolutional network."""

from collections.abc import Sequence

from flax import nnx
from jax import Array

from seedbed.nn import Mode


class Stage(nnx.Module):
    """Applies blocks in sequence. They are named `block0`, `block1` and so on."""

    def __init__(self, blocks: Sequence[nnx.Module]) -> None:
        self.names = tuple(f"block{number}" for number in range(len(blocks)))
        for name, block in zip(self.names, blocks, strict=True):
            setattr(self, name, block)

    def __call__(self, x: Array, mode: Mode) -> Array:
        for name in self.names:
            x = getattr(self, name)(x, mode.fork(name))
        return x
