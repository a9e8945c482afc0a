"""A `data` x `model` device mesh, and how each array is sharded on it. Models never see it."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from seedbed.config import Config, setting
from seedbed.config.pattern import PathRule, first_match
from seedbed.devices.hosts import ALONE, Hosts
from seedbed.errors import ConfigError


class ShardingRule(PathRule):
    """A rule that shards the parameters whose paths match over the model axis."""

    dimension: int | None = setting(
        "The dimension to split over the model axis; -1 is the last, and null splits none.",
        default=-1,
    )


class MeshConfig(Config):
    """The shape of the device mesh, and the rules that shard parameters on it."""

    model: int = setting(
        "The number of devices that split each tensor. The rest form the data axis, which splits "
        "the batch.",
        default=1,
        gt=0,
    )
    fully_sharded: bool = setting(
        "Also split parameters, optimizer state and averages over the data axis.", default=False
    )
    rules: tuple[ShardingRule, ...] = setting(
        "The first rule that matches a parameter splits it; with none, it is replicated.",
        default=(ShardingRule(pattern=".*kernel"),),
    )

    def inert_settings(self) -> dict[str, str]:
        return {"rules": "model is 1"} if self.model == 1 else {}


@dataclasses.dataclass(frozen=True)
class WeightGather:
    """Gathers a fully sharded weight over the data axis. Its gradient is a reduce-scatter."""

    stored: NamedSharding
    used: NamedSharding

    def __call__(self, weight: jax.Array) -> jax.Array:
        shards = jax.lax.with_sharding_constraint(weight, self.stored)
        return jax.lax.with_sharding_constraint(shards, self.used)


class Layout:
    """Places parameters and batches on a mesh of all devices, or of the first `limit`.

    A run computes the same thing on every layout, up to rounding.
    """

    def __init__(
        self,
        config: MeshConfig,
        hosts: Hosts = ALONE,
        limit: int | None = None,
        devices: Sequence[Any] = (),
    ) -> None:
        """`devices` replaces this run's own, to compile for a machine that is not here."""
        self.config = config
        self.hosts = hosts
        devices = (devices or (jax.devices() if hosts.count > 1 else jax.local_devices()))[:limit]
        # The model axis communicates most, and in this order it crosses the fewest hosts.
        self.devices = sorted(devices, key=lambda device: (device.process_index, device.id))
        self.model = math.gcd(config.model, len(devices))
        self.data = len(devices) // self.model
        grid = np.array(self.devices).reshape(self.data, self.model)
        self.mesh = Mesh(grid, ("data", "model"), axis_types=(AxisType.Auto,) * 2)
        self.replicated = self.sharding()
        self.rows = self.sharding("data")
        self.exchanges_in_loops = hosts.count == 1 or self.devices[0].platform != "cpu"
        """Whether a loop may hold exchanges between devices.

        On CPUs, later exchanges can overtake a running loop. Processes pair their exchanges by
        order, so they would then wait for each other forever.
        """

    def __str__(self) -> str:
        kind = self.devices[0].device_kind
        if len(self.devices) == 1:
            return f"Device: {kind}"
        processes = f" in {self.hosts.count} processes" if self.hosts.count > 1 else ""
        sharded = ", fully sharded" if self.config.fully_sharded else ""
        mesh = f"data {self.data} x model {self.model}{sharded}"
        return f"Devices: {len(self.devices)} {kind}{processes}, as {mesh}"

    def sharding(self, *axes: Any) -> NamedSharding:
        """Returns the sharding that splits each leading dimension over the given mesh axes."""
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    def compute_sharding(self, path: str, shape: Sequence[int]) -> NamedSharding:
        """Returns a parameter's sharding while the model computes with it."""
        return self.sharding(*self._model_axes(path, shape))

    def storage_sharding(self, path: str, shape: Sequence[int]) -> NamedSharding:
        """Returns a parameter's sharding between steps.

        Its gradient, its moving average and its optimizer state have the same sharding.
        """
        axes = self._model_axes(path, shape)
        parts = [
            size // (self.model if axis else 1) for size, axis in zip(shape, axes, strict=True)
        ]
        divisible = [dimension for dimension, size in enumerate(parts) if size % self.data == 0]
        if self.config.fully_sharded and self.data > 1 and divisible:
            longest = max(divisible, key=parts.__getitem__)
            axes[longest] = ("model", "data") if axes[longest] else "data"
        return self.sharding(*axes)

    def gathers(self, params: Mapping[str, Any]) -> dict[str, WeightGather]:
        """Returns how to gather each of the parameters that are split further between steps.

        Layers may run in a loop, so this is empty unless `exchanges_in_loops`.
        """
        if not self.exchanges_in_loops:
            return {}
        gathers = {}
        for path, x in params.items():
            stored, used = (
                self.storage_sharding(path, x.shape),
                self.compute_sharding(path, x.shape),
            )
            if stored != used:
                gathers[path] = WeightGather(stored, used)
        return gathers

    def constrain(self, tree: Any, shardings: Any) -> Any:
        """Constrains the sharding of traced arrays. It does nothing on a single device."""
        if len(self.devices) == 1:
            return tree
        return jax.lax.with_sharding_constraint(tree, shardings)

    def padded(self, batch_size: int) -> int:
        """Rounds a batch size up to a multiple of the size of the data axis."""
        return -(-batch_size // self.data) * self.data

    def own_rows(self, batch_size: int) -> range:
        """Returns the rows of a batch that this host must read."""
        own = self._own_padded_rows(batch_size)
        return range(min(own.start, batch_size), min(own.stop, batch_size))

    def place_batch(self, rows: dict[str, Any], batch_size: int) -> dict[str, Any]:
        """Puts a batch onto the devices, given this host's `own_rows` of it.

        Rows of zeros fill it up to `padded(batch_size)`, and the step cuts them off.
        """
        if len(self.devices) == 1:
            if self.devices[0].platform != "cpu":
                return rows
            # Without the wait, a step may start on the copying thread, which cannot keep its
            # scratch memory.
            return jax.block_until_ready(jax.device_put(rows))
        own = self._own_padded_rows(batch_size)
        size = self.padded(batch_size)

        def place(column: np.ndarray) -> jax.Array:
            if missing := len(own) - len(column):
                column = np.pad(column, [(0, missing), *[(0, 0)] * (column.ndim - 1)])

            def part(index: Any) -> np.ndarray:
                start, stop, _ = index[0].indices(size)
                return column[start - own.start : stop - own.start]

            return jax.make_array_from_callback((size, *column.shape[1:]), self.rows, part)

        return {name: place(column) for name, column in rows.items()}

    def _own_padded_rows(self, batch_size: int) -> range:
        rows_per_shard = self.padded(batch_size) // self.data
        shards = [
            index // self.model
            for index, device in enumerate(self.devices)
            if device.process_index == jax.process_index()
        ]
        return range(shards[0] * rows_per_shard, (shards[-1] + 1) * rows_per_shard)

    def _model_axes(self, path: str, shape: Sequence[int]) -> list[Any]:
        axes: list[Any] = [None] * len(shape)
        rule = first_match(self.config.rules, path) if self.config.model > 1 else None
        if rule is None or rule.dimension is None:
            return axes
        if not -len(shape) <= rule.dimension < len(shape):
            raise ConfigError(
                f"mesh.rules: {rule.pattern} matches {path}, whose shape {tuple(shape)} has no "
                f"dimension {rule.dimension}. Narrow the pattern, or change the dimension."
            )
        if self.model > 1 and shape[rule.dimension] % self.model == 0:
            axes[rule.dimension] = "model"
        return axes
