"""Sparse updates of embedding tables, whose cost follows the batch size and not the table's."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from seedbed.config import Config, Share, setting
from seedbed.devices.tables import RowGradient, RowShards, take_rows
from seedbed.optim.schedules import Schedule


class TableState(NamedTuple):
    """A table, with those statistics of its gradients that its optimizer keeps."""

    table: Array
    sums: Array | None = None
    """Adagrad's sums of squares, or Adam's moving average of them."""
    means: Array | None = None
    """Adam's moving average."""


class EmbeddingsConfig(Config):
    """The optimizer that updates only those rows of the embedding tables that a batch reads.

    Of the settings in `optimizer`, only `frozen` and clipping apply to the tables. They have no
    moving average.
    """

    optimizer: Literal["sgd", "adagrad", "adam"] = setting(
        "The tables' optimizer. Each leaves a row unchanged while no batch reads it, so adam is "
        "the lazy Adam of TPU embeddings and of PyTorch's SparseAdam.",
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
        "A constant added to the square root of Adagrad's or Adam's squares.", default=1e-7, gt=0
    )
    beta1: Share = setting("The decay of Adam's average of the gradients.", default=0.9)
    beta2: Share = setting("The decay of Adam's average of their squares.", default=0.999)

    def initial_sums(self, tables: dict[str, Array]) -> dict[str, Array]:
        """Returns the initial `TableState.sums` of each table, or nothing for SGD."""
        if self.optimizer == "adagrad":
            return {path: jnp.full_like(x, self.initial_accumulator) for path, x in tables.items()}
        return self.initial_means(tables)

    def initial_means(self, tables: dict[str, Array]) -> dict[str, Array]:
        """Returns the initial `TableState.means` of each table, which only Adam has."""
        if self.optimizer != "adam":
            return {}
        return {path: jnp.zeros_like(x) for path, x in tables.items()}

    def update(
        self,
        state: TableState,
        rows: RowGradient,
        rate: Array,
        count: Array | None,
        shards: RowShards,
    ) -> TableState:
        """Returns the state after one update. `rows` comes from `shards.summed`.

        `count` is the number of updates with this one, for Adam's bias correction.
        """
        if count is not None:
            first, second = (-jnp.expm1(count * jnp.log(x)) for x in (self.beta1, self.beta2))
            rate *= jnp.sqrt(second) / first

        def update_shard(state: TableState, rows: RowGradient) -> TableState:
            (table, sums, means), (ids, steps) = state, rows
            squares = jnp.square(steps)
            # Writing a statistic before reading it leaves the compiler no reason to copy it.
            if means is not None and sums is not None:
                means = _added(_scaled(means, ids, self.beta1), ids, (1 - self.beta1) * steps)
                steps = take_rows(means, ids)
                sums, squares = _scaled(sums, ids, self.beta2), (1 - self.beta2) * squares
            if sums is not None:
                sums = _added(sums, ids, squares)
                steps /= jnp.sqrt(take_rows(sums, ids)) + self.epsilon
            return TableState(_added(table, ids, -rate * steps), sums, means)

        return shards.updated(update_shard, state, rows)

    def rate_factor(self, batch_ratio: float) -> float:
        """Returns the factor that `--rescale` applies to the rate, for this ratio of batches."""
        return batch_ratio if self.optimizer == "sgd" else batch_ratio**0.5

    def inert_settings(self) -> dict[str, str]:
        unread = {
            "sgd": ("initial_accumulator", "epsilon", "beta1", "beta2"),
            "adagrad": ("beta1", "beta2"),
            "adam": ("initial_accumulator",),
        }
        return dict.fromkeys(unread[self.optimizer], f"the optimizer is {self.optimizer}")


def _scaled(table: Array, ids: Array, factor: float) -> Array:
    return table.at[ids].multiply(factor, mode="drop", unique_indices=True)


def _added(table: Array, ids: Array, values: Array) -> Array:
    # Knowing that no id repeats, a deterministic GPU step need not sort them first.
    return table.at[ids].add(values, mode="drop", unique_indices=True)
