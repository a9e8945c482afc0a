"""The metric protocol, and the weighted mean that most metrics and all loss terms are."""

from typing import Any, NamedTuple, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

T = TypeVar("T")


class Metric(Protocol):
    """A pytree of arrays, made from one batch on the device and merged on the host in 64 bits."""

    def merge(self, other: Self) -> Self: ...

    def compute(self) -> Any: ...


def add_states(first: T, second: T) -> T:
    """The merge of any metric that holds only sums and counts."""
    return jax.tree.map(lambda a, b: a + b, first, second)


class Mean(NamedTuple):
    total: Any
    weight: Any

    @classmethod
    def of(cls, values: Array, weights: Array) -> "Mean":
        """A value of weight 0 is left out, even if it is not finite."""
        weights = weights.astype(jnp.float32)
        return cls(jnp.where(weights > 0, values * weights, 0).sum(), weights.sum())

    def merge(self, other: "Mean") -> "Mean":
        return add_states(self, other)

    def compute(self) -> Any:
        """0 when nothing was counted."""
        return self.total / (self.weight + (self.weight == 0))
