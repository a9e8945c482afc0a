"""The results that `inspect_data` returns."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from seedbed.data.findings import Finding
from seedbed.storage import Location


class Spread(NamedTuple):
    """The smallest, median and largest value of a measure, such as the image width."""

    min: int
    median: int
    max: int

    @classmethod
    def of(cls, values: Sequence[float] | np.ndarray) -> Self:
        """Summarises the values, rounded to whole numbers."""
        return cls(*map(round, np.quantile(values, (0, 0.5, 1)).tolist()))


@dataclasses.dataclass(frozen=True)
class SplitReport:
    """The counts and sizes of one split."""

    format: str
    """The source's type in a config."""
    examples: int | None
    """The size of the split, or None for a table that was not read to its end."""
    read: int
    """How many records were decoded, including the unreadable ones."""
    unreadable: int
    classes: dict[str, int]
    """The number of examples, or of objects, in each class."""
    sizes: dict[str, Spread]
    totals: dict[str, int]


@dataclasses.dataclass(frozen=True)
class DataReport:
    """The description of a data set, with everything that was found wrong with it."""

    path: Location
    kind: str
    recipe: str | None
    """The first recipe to try on this kind, or else the config that was given."""
    splits: dict[str, SplitReport]
    findings: list[Finding]
    columns: dict[str, str]
    """The role of each column, if the data is a table."""
    samples: list[dict[str, Any]]
    """A few decoded rows or texts, for data that has no contact sheet."""
    contact_sheet: Location | None

    @property
    def is_partial(self) -> bool:
        """Whether some records were not decoded, because of `max_examples`."""
        return any(split.read != split.examples for split in self.splits.values())

    def to_tree(self) -> dict[str, Any]:
        """Returns the report as the plain data that `--json` prints."""
        splits = {}
        for name, split in self.splits.items():
            sizes = {measure: spread._asdict() for measure, spread in split.sizes.items()}
            splits[name] = vars(split) | {"sizes": sizes}
        return vars(self) | {
            "path": str(self.path),
            "splits": splits,
            "findings": [finding._asdict() for finding in self.findings],
            "contact_sheet": None if self.contact_sheet is None else str(self.contact_sheet),
            "is_partial": self.is_partial,
        }
