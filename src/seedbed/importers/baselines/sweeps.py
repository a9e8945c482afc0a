"""Stands for the `hyper` module that a config's `get_sweep` is given."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

from seedbed.importers.baselines.python.values import (
    Budget,
    Builtin,
    Module,
    OverLimitError,
    StandIn,
)
from seedbed.importers.grids import Grid, points_of

MAX_POINTS = 10_000


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep(StandIn):
    """The points of several grids, one after another."""

    grids: list[Grid] = dataclasses.field(repr=False)

    @property
    def size(self) -> int:
        """The number of points."""
        return sum(math.prod(map(len, grid.values())) for grid in self.grids)


class Hyper:
    """The functions that build a sweep."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    def as_module(self) -> Module:
        """Returns the functions in the form that a config can call."""
        functions = (self.sweep, self.fixed, self.product, self.chainit, self.zipit)
        return Module("hyper", {each.__name__: Builtin(each) for each in functions})

    def sweep(self, name: str, values: Sequence[Any]) -> Sweep:
        """Gives one key each of the values."""
        return self._of([{name.removeprefix("config."): list(values)}])

    def fixed(self, name: str, value: Any, length: int = 1) -> Sweep:
        """Gives one key the same value in `length` points."""
        self._budget.spend(length)
        return self.sweep(name, [value] * length)

    def product(self, sweeps: Sequence[Any]) -> Sweep:
        """Combines every point of each sweep with every point of the others."""
        grids: list[Grid] = [{}]
        for sweep in _checked(sweeps):
            self._budget.spend(len(grids) * len(sweep.grids))
            grids = [self._merged(pair) for pair in itertools.product(grids, sweep.grids)]
        return self._of(grids)

    def chainit(self, sweeps: Sequence[Any]) -> Sweep:
        """Lists the points of each sweep in turn."""
        self._budget.spend(sum(len(sweep.grids) for sweep in _checked(sweeps)))
        return self._of([grid for sweep in sweeps for grid in sweep.grids])

    def zipit(self, sweeps: Sequence[Any]) -> Sweep:
        """Combines the first points of the sweeps, then their second points, and so on."""
        for sweep in _checked(sweeps):
            self._budget.spend(sweep.size * max(map(len, sweep.grids), default=0) + sweep.size)
        rows = zip(*(points_of(sweep.grids) for sweep in sweeps), strict=False)
        return self._of([{key: [x] for key, x in self._merged(row).items()} for row in rows])

    def _merged(self, parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
        self._budget.spend(sum(map(len, parts)) // 16)  # Keys are copied much faster than a step.
        return {key: value for part in parts for key, value in part.items()}

    def _of(self, grids: list[Grid]) -> Sweep:
        self._budget.spend(sum(map(len, grids)) // 16)
        sweep = Sweep([grid for grid in grids if all(grid.values())])
        if sweep.size > MAX_POINTS:
            raise OverLimitError(f"makes a sweep of more than {MAX_POINTS:,} points")
        return sweep


def _checked(sweeps: Sequence[Any]) -> Sequence[Sweep]:
    if not all(isinstance(each, Sweep) for each in sweeps):
        raise TypeError("expected a list of sweeps")
    return sweeps
