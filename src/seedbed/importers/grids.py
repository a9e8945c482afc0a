"""The sweep that a foreign config defines, as grids that `seedbed sweep` can run."""

import itertools
import json
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

Grid = dict[str, list[Any]]
"""The values of each of the file's keys. Its points are all their combinations."""


def points_of(grids: Iterable[Grid]) -> list[dict[str, Any]]:
    """Returns every point of the grids, with the last key changing fastest."""
    return [
        dict(zip(grid, values, strict=True))
        for grid in grids
        for values in itertools.product(*grid.values())
    ]


def command_for(grid: Grid, arguments: Sequence[str]) -> str:
    """Returns the shell command that trains a grid. `arguments` are the file and its flags.

    An override among them holds for every point, so the grid's own values for that key are dropped.
    """
    given = {each.partition("=")[0].removeprefix("config.") for each in arguments[1:]}
    grid = {key: values for key, values in grid.items() if key not in given}
    is_one_point = all(len(values) == 1 for values in grid.values())
    overrides = [f"{key}={','.join(map(_written, values))}" for key, values in grid.items()]
    return shlex.join(["seedbed", "train" if is_one_point else "sweep", *arguments, *overrides])


def _written(value: Any) -> str:
    is_a_word = isinstance(value, str) and re.fullmatch(r"[a-z/][\w/.]*", value)
    if is_a_word and value not in ("true", "false", "null"):
        return str(value)
    return json.dumps(value, separators=(",", ":"))
