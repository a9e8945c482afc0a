"""Sparse updates of embedding tables, whose cost follows the batch size and not the table's."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from seedbed.config import Config, setting
from seedbed.devices.tables import NO_ROW, RowShards
from seedbed.optim.schedules import Schedule


class RowGradient(NamedTuple):
    """A table's gradient, given for some rows and zero in all others."""

    ids: Int[Array, " n"]
    values: Float[Array, "n width"]

    def summed(self) -> "RowGradient":
        """Sums the values of repeated ids, and fills the freed slots with `NO_ROW`.

        Gradient norms and Adagrad need each id to appear once.
        """
        ordered = lax.sort(self.ids, is_stable=False)  # Far faster on a CPU than an argsort.
        slots = jnp.searchsorted(ordered, self.ids)
        is_first = jnp.diff(ordered, prepend=-1) != 0
        totals = jnp.zeros_like(self.values).at[slots].add(self.values)
        return RowGradient(jnp.where(is_first, ordered, NO_ROW), totals)


class EmbeddingsConfig(Config):
    """The optimizer that updates only those rows of the embedding tables that a batch reads.

    Of the settings in `optimizer`, only `frozen` and clipping apply to the tables. They have no
    moving average.
    """

    optimizer: Literal["sgd", "adagrad"] = setting(
        "The tables' optimizer. Both choices leave a row unchanged while no batch reads it.",
        default="sgd",
    )
    schedule: Schedule | None = setting(
        "The tables' learning-rate schedule. If unset, they follow the run's `schedule`.",
        default=None,
    )
    initial_accumulator: float = setting(
        "The initial value of Adagrad's sums of squares.", default=0.1, ge=0
    )
    epsilon: float = setting(
        "A constant added to the square root of Adagrad's sum.", default=1e-7, gt=0
    )

    def initial_sums(self, tables: dict[str, Array]) -> dict[str, Array]:
        """Returns Adagrad's initial sums of squares for each table, or nothing for SGD."""
        if self.optimizer == "sgd":
            return {}
        return {path: jnp.full_like(x, self.initial_accumulator) for path, x in tables.items()}

    def update(
        self, table: Array, sums: Array | None, rows: RowGradient, rate: Array, shards: RowShards
    ) -> tuple[Array, Array | None]:
        """Returns the updated table and sums of squares. No id in `rows` may repeat."""
        ids, steps = rows
        if sums is not None:
            # Writing the sums before reading them leaves the compiler no reason to copy them.
            sums = shards.add(sums, ids, jnp.square(steps))
            steps /= jnp.sqrt(shards.take(sums, ids)) + self.epsilon
        return shards.add(table, ids, -rate * steps), sums

    def rate_factor(self, batch_ratio: float) -> float:
        """Returns the factor that `--rescale` applies to the rate, for this ratio of batches."""
        return batch_ratio if self.optimizer == "sgd" else batch_ratio**0.5

    def inert_settings(self) -> dict[str, str]:
        keys = ("initial_accumulator", "epsilon") if self.optimizer == "sgd" else ()
        return dict.fromkeys(keys, "the optimizer is sgd")
