"""Sparse updates of embedding tables, whose cost follows the batch size and not the table's."""

from typing import Any, Literal

import jax.numpy as jnp
from jax import Array

from seedbed.config import Config, setting
from seedbed.devices.tables import RowGradient, RowShards, take_rows
from seedbed.optim.schedules import Schedule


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
        """Returns the updated table and sums of squares. `rows` comes from `shards.summed`."""

        def update_shard(arrays: Any, rows: RowGradient) -> tuple[Array, Array | None]:
            (table, sums), (ids, steps) = arrays, rows
            if sums is not None:
                # Writing the sums before reading them leaves the compiler no reason to copy them.
                sums = _added(sums, ids, jnp.square(steps))
                steps /= jnp.sqrt(take_rows(sums, ids)) + self.epsilon
            return _added(table, ids, -rate * steps), sums

        return shards.updated(update_shard, (table, sums), rows)

    def rate_factor(self, batch_ratio: float) -> float:
        """Returns the factor that `--rescale` applies to the rate, for this ratio of batches."""
        return batch_ratio if self.optimizer == "sgd" else batch_ratio**0.5

    def inert_settings(self) -> dict[str, str]:
        keys = ("initial_accumulator", "epsilon") if self.optimizer == "sgd" else ()
        return dict.fromkeys(keys, "the optimizer is sgd")


def _added(table: Array, ids: Array, values: Array) -> Array:
    # Knowing that no id repeats, a deterministic GPU step need not sort them first.
    return table.at[ids].add(values, mode="drop", unique_indices=True)
