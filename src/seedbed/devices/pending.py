"""Results that the devices may still be computing, so that the host can work meanwhile."""

from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

import jax
import numpy as np

Tree = TypeVar("Tree")
Tag = TypeVar("Tag")


class Pending(Generic[Tree]):
    """A tree of arrays that is copied to the host as soon as the devices have computed it."""

    def __init__(self, arrays: Tree) -> None:
        self._arrays = jax.copy_to_host_async(arrays)

    def is_ready(self) -> bool:
        """Returns whether the devices have finished computing the arrays."""
        return all(array.is_ready() for array in jax.tree.leaves(self._arrays))

    def result(self) -> Tree:
        """Waits for the arrays, and returns them as NumPy arrays."""
        return jax.tree.map(np.asarray, self._arrays)


def read_one_behind(launches: Iterable[tuple[Tag, Pending[Tree]]]) -> Iterator[tuple[Tag, Tree]]:
    """Yields the result of each launch, in order, but waits for one only once the next is queued.

    The devices therefore have work while the caller handles a result. Taking an item from
    `launches` must be what launches it.
    """
    waiting: tuple[Tag, Pending[Tree]] | None = None
    for tag, pending in launches:
        if waiting:
            yield waiting[0], waiting[1].result()
        if pending.is_ready():  # A CPU computes during the launch, so nothing could overlap.
            waiting = None
            yield tag, pending.result()
        else:
            waiting = tag, pending
    if waiting:
        yield waiting[0], waiting[1].result()
