"""Updates of embedding tables that cost the batch, and not the table."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from seedbed.config import Config, setting
from seedbed.devices.tables import NO_ROW, RowShards
from seedbed.optim.schedules import Schedule


class RowGradient(NamedTuple):
    """A table's gradient, which is zero in all other rows."""

    ids: Int[Array, " n"]
    values: Float[Array, "n width"]

    def summed(self) -> "RowGradient":
        """Each id once, and `NO_ROW` in the places left over. Norms and Adagrad need that."""
        ordered = lax.sort(self.ids, is_stable=False)  # Far faster on a CPU than an argsort.
        places = jnp.searchsorted(ordered, self.ids)
        is_first = jnp.diff(ordered, prepend=-1) != 0
        totals = jnp.zeros_like(self.values).at[places].add(self.values)
        return RowGradient(jnp.where(is_first, ordered, NO_ROW), totals)


class EmbeddingsConfig(Config):
    """Of `optimizer`, only `frozen` and clipping reach the tables; they have no average."""

    optimizer: Literal["sgd", "adagrad"] = setting(
        "Those that leave a row alone while no batch reads it.", default="sgd"
    )
    schedule: Schedule | None = setting("Unset: the run's `schedule`.", default=None)
    initial_accumulator: float = setting("Where Adagrad's sums start.", default=0.1, ge=0)
    epsilon: float = setting("Added to the root of Adagrad's sum.", default=1e-7, gt=0)

    def initial_sums(self, tables: dict[str, Array]) -> dict[str, Array]:
        if self.optimizer == "sgd":
            return {}
        return {path: jnp.full_like(x, self.initial_accumulator) for path, x in tables.items()}

    def update(
        self, table: Array, sums: Array | None, rows: RowGradient, rate: Array, shards: RowShards
    ) -> tuple[Array, Array | None]:
        """The table and its sums of squares. No id may repeat."""
        ids, steps = rows
        if sums is not None:
            # Written before it is read, which leaves the compiler no reason to copy it.
            sums = shards.add(sums, ids, jnp.square(steps))
            steps /= jnp.sqrt(shards.take(sums, ids)) + self.epsilon
        return shards.add(table, ids, -rate * steps), sums

    def rate_factor(self, batch_ratio: float) -> float:
        return batch_ratio if self.optimizer == "sgd" else batch_ratio**0.5

    def inert_settings(self) -> dict[str, str]:
        keys = ("initial_accumulator", "epsilon") if self.optimizer == "sgd" else ()
        return dict.fromkeys(keys, "the optimizer is sgd")
