"""The metric protocol, and the weighted mean that most metrics and all loss terms are."""

from typing import Any, NamedTuple, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

T = TypeVar("T")


class Metric(Protocol):
    """A pytree of arrays, made from one batch on the device and merged on the host in 64 bits."""

    def merge(self, other: Self) -> Self:
        """Returns the state that covers the examples of both."""

    def compute(self) -> Any:
        """Returns the score of all the examples merged so far."""


def add_states(first: T, second: T) -> T:
    """Adds two pytrees, which merges any metric that holds only sums and counts."""
    return jax.tree.map(lambda a, b: a + b, first, second)


class Mean(NamedTuple):
    """A weighted mean, held as its weighted sum and its total weight."""

    total: Any
    weight: Any

    @classmethod
    def of(cls, values: Array, weights: Array) -> "Mean":
        """Returns the weighted mean of `values`. One of weight 0 is left out, even if it is NaN."""
        weights = weights.astype(jnp.float32)
        return cls(jnp.where(weights > 0, values * weights, 0).sum(), weights.sum())

    def merge(self, other: "Mean") -> "Mean":
        """Returns the mean over the values of both."""
        return add_states(self, other)

    def compute(self) -> Any:
        """Returns the mean. If the weight is 0 it returns the total, which `of` makes 0 too."""
        return self.total / (self.weight + (self.weight == 0))
