"""What an inspection returns."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from seedbed.data.findings import Finding
from seedbed.storage import Location


class Spread(NamedTuple):
    min: int
    median: int
    max: int

    @classmethod
    def of(cls, values: Sequence[float] | np.ndarray) -> Self:
        return cls(*map(round, np.quantile(values, (0, 0.5, 1)).tolist()))


@dataclasses.dataclass(frozen=True)
class SplitReport:
    format: str
    """The source's type in a config."""
    examples: int | None
    """None for a table that was not read to its end."""
    read: int
    unreadable: int
    classes: dict[str, int]
    """Each one's examples, or its objects."""
    sizes: dict[str, Spread]
    totals: dict[str, int]


@dataclasses.dataclass(frozen=True)
class DataReport:
    path: Path
    kind: str
    recipe: str | None
    """The quick recipe that trains on this kind, or else the config that was given."""
    splits: dict[str, SplitReport]
    findings: list[Finding]
    columns: dict[str, str]
    """Of a table, with their roles."""
    samples: list[dict[str, Any]]
    """Of tables and text, which have no contact sheet."""
    contact_sheet: Location | None

    @property
    def is_partial(self) -> bool:
        return any(split.read != split.examples for split in self.splits.values())

    def to_tree(self) -> dict[str, Any]:
        return vars(self) | {
            "path": str(self.path),
            "splits": {
                name: vars(split) | {"sizes": {k: x._asdict() for k, x in split.sizes.items()}}
                for name, split in self.splits.items()
            },
            "findings": [finding._asdict() for finding in self.findings],
            "contact_sheet": self.contact_sheet and str(self.contact_sheet),
            "is_partial": self.is_partial,
        }
