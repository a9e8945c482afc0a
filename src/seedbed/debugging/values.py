"""Summarises an array by its range and by how much of it is not finite."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np


class ValueRange(NamedTuple):
    """What an array holds. The minimum and maximum are those of its finite values."""

    dtype: str
    shape: tuple[int, ...]
    minimum: float | None
    maximum: float | None
    nans: int
    infinities: int

    @classmethod
    def of(cls, array: Any) -> "ValueRange":
        """Summarises an array of numbers."""
        values = np.asarray(array)
        numbers = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
        finite = numbers[np.isfinite(numbers)]
        nans = int(np.isnan(numbers).sum())
        return cls(
            dtype=values.dtype.name,
            shape=values.shape,
            minimum=float(finite.min()) if finite.size else None,
            maximum=float(finite.max()) if finite.size else None,
            nans=nans,
            infinities=values.size - finite.size - nans,
        )

    def __str__(self) -> str:
        parts = []
        if self.minimum is not None and self.minimum == self.maximum:
            parts.append(f"{self.minimum:.4g}")
        elif self.minimum is not None:
            parts.append(f"from {self.minimum:.4g} to {self.maximum:.4g}")
        if self.nans:
            parts.append(f"{self.nans:,} NaN")
        if self.infinities:
            parts.append(f"{self.infinities:,} infinite")
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]: {', '.join(parts) or 'empty'}"


def is_floating(array: Any) -> bool:
    """Returns whether an array's type can hold a NaN."""
    return jnp.issubdtype(getattr(array, "dtype", type(array)), jnp.floating)


def is_finite(array: Any) -> bool:
    """Returns whether an array holds no NaN and no infinity."""
    return not is_floating(array) or bool(np.isfinite(np.asarray(array)).all())


def has_nan(array: Any) -> bool:
    """Returns whether an array holds a NaN."""
    return is_floating(array) and bool(np.isnan(np.asarray(array)).any())
