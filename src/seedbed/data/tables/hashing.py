"""Hashes that identify a table's rows by their content. Stored runs depend on these rules."""

import numpy as np

from seedbed.data.delimited import column_key
from seedbed.data.digests import mixed
from seedbed.data.tables.schema import Schema
from seedbed.seeding import stable_hash


def row_digests(rows: np.ndarray, schema: Schema) -> np.ndarray:
    """Returns a 64-bit hash of each row's inputs and event time, without its label.

    Each cell is multiplied by a key that follows from its column's name, and the products are
    added, so the order of the columns does not matter.
    """
    total = _weighted_sum(_bits(rows["numbers"]).view("<u4"), schema.number_names)
    total += _weighted_sum(rows["codes"], _code_names(schema))
    if schema.group:  # Otherwise equal rows of two queries would tie those together in a holdout.
        total += mixed(rows["group"][:, 0].astype(np.uint64))
    if schema.time:
        # Rounded to microseconds, since the last bit depends on the unit that the file used.
        total += mixed(_bits(rows["time"][:, 0].round(6)).view("<u8"))
    return mixed(total)


def _code_names(schema: Schema) -> tuple[str, ...]:
    return tuple(
        f"{name} value {place}" if place else name
        for name, slots in schema.code_slots.items()
        for place in range(slots.stop - slots.start)
    )


def _bits(values: np.ndarray) -> np.ndarray:
    """Returns a copy in which -0 is 0, and all missing values have one bit pattern."""
    values = values + 0
    values[np.isnan(values)] = np.inf
    return values


def _weighted_sum(cells: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    keys = [stable_hash("column", column_key(name) or name) % 2**64 | 1 for name in names]
    # Round numbers differ only in their high bits, which would leave most of a key unused.
    folded = cells ^ (cells >> 16)
    return np.einsum("ij,j->i", folded, np.array(keys, np.uint64), dtype=np.uint64)
