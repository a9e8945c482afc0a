"""The exchange of embedding rows between devices, in rounds of a fixed size.

Everything here runs on one device, inside `jax.shard_map`. A row is named by its position in the
sharded array, so the device that owns it is the position divided by the length of a shard.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

NO_ROW = 2**31 - 1
"""An id that reads as zeros, and to which nothing is added."""

AXES = ("data", "model")
"""The mesh axes over which the rows of a table are split."""

_SPARE_DEVIATIONS = 6

Carry = TypeVar("Carry")


def capacity(ids: int, devices: int) -> int:
    """Returns how many rows one device can send to another in a round, given its number of ids.

    Even if all ids are distinct, evenly spread ones nearly always fit in a single round.
    """
    mean = ids / devices
    return min(math.ceil(mean + _SPARE_DEVIATIONS * math.sqrt(mean)) + 2, ids)


def all_to_all(x: Array) -> Array:
    """Sends `x[n]` to device `n`, and returns what each device has sent to this one."""
    return lax.all_to_all(x, AXES, 0, 0)


class Round(NamedTuple):
    """The rows that one round exchanges. An unused slot holds `NO_ROW`."""

    sent: Int[Array, "devices capacity"]
    """For each owner, this device's rows, as indices into `Route.rows`."""
    received: Int[Array, "devices capacity"]
    """For each sender, the positions of the rows that this device owns."""


class Progress(NamedTuple):
    """How far an exchange has come."""

    unsent: Int[Array, " devices"]
    """For each owner, the index in `Route.rows` of the first row that is still to be sent."""
    has_more: Array
    """Whether any device has rows left. It is the same on all of them."""


class Route:
    """One device's distinct rows, and the rounds that bring them to their owners.

    All devices send a given row in the same round, so that its owner can sum it there and then.
    Rounds follow each other until no row is left, so none is ever dropped. With `at_once`, a round
    has room for all rows, and so needs no loop.
    """

    def __init__(self, positions: Int[Array, " n"], shard_rows: int, at_once: bool = False) -> None:
        devices = lax.axis_size(AXES)
        self.rows, self.firsts, self.inverse = distinct(positions)
        self._capacity = len(positions) if at_once else capacity(len(positions), devices)
        borders = jnp.arange(devices + 1) * shard_rows
        bounds = jnp.searchsorted(self.rows, borders, method="scan_unrolled")
        self._ends = bounds[1:]
        self.start = Progress(bounds[:-1], jnp.array(True))

    def next_round(self, progress: Progress) -> tuple[Round, Progress]:
        """Agrees on the rows of a round with all other devices, and tells their owners."""
        indices = progress.unsent[:, None] + jnp.arange(self._capacity + 1)
        rows = jnp.where(indices < self._ends[:, None], self.rows[indices], NO_ROW)
        # For each owner, the round stops short of the lowest row that some sender cannot fit.
        limits = lax.pmin(rows[:, -1], AXES)
        fits = rows[:, :-1] < limits[:, None]
        sent = jnp.where(fits, indices[:, :-1], NO_ROW)
        received = all_to_all(jnp.where(fits, rows[:, :-1], NO_ROW))
        progress = Progress(progress.unsent + fits.sum(1), (limits != NO_ROW).any())
        return Round(sent, received), progress

    def finish(
        self, progress: Progress, exchange: Callable[[Carry, Round], Carry], carry: Carry
    ) -> Carry:
        """Calls `exchange` for each of the remaining rounds, and returns its last result."""

        def advance(state: tuple[Progress, Carry]) -> tuple[Progress, Carry]:
            this_round, progress = self.next_round(state[0])
            return progress, exchange(state[1], this_round)

        return lax.while_loop(lambda state: state[0].has_more, advance, (progress, carry))[1]


def distinct(ids: Int[Array, " n"]) -> tuple[Array, Array, Array]:
    """Returns the distinct ids in order, where each first occurs, and each id's index among them.

    The distinct ids are padded with `NO_ROW`.
    """
    return jnp.unique(ids, return_index=True, return_inverse=True, size=len(ids), fill_value=NO_ROW)
