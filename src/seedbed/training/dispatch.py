"""The train step, compiled for its devices to take one or several steps per call."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seedbed.checkpoints.state import TrainState, shardings_of
from seedbed.data import Batch
from seedbed.devices import runtime
from seedbed.devices.pending import Pending
from seedbed.inference.network import batch_shapes
from seedbed.nn.ops.platform import target_platform
from seedbed.optim.optimizers import Warmup
from seedbed.training.flops import in_products
from seedbed.training.step import StepInputs, StepMetrics, TrainStep

_INPUT_TYPES = StepInputs(
    np.uint32, np.float32, np.float32, Warmup(np.float32, np.float32), np.float32
)
# XLA's CPU compiler drops these barriers and then recomputes early, which saves no memory.
_KEEP_REMAT_BARRIERS: Any = {"xla_disable_hlo_passes": "cse_barrier_expander"}
# Each operation uses all cores already, so running several at once only takes more memory.
# It is not used with remat, because in this order recomputing saves almost no memory.
_ONE_AT_A_TIME: Any = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
_WIDE_VECTORS: Any = {"xla_cpu_prefer_vector_width": 512}
# Unoptimised code compiles in half the time, and needs the same memory.
_UNOPTIMISED_CODE: Any = {"xla_backend_optimization_level": 0}


class CompiledStep:
    """The compiled train step. It is built from shapes, so its cost is known before any weights.

    Pass `will_run=False` to compile faster when only `flops` and `memory` are needed.
    """

    def __init__(self, train_step: TrainStep, will_run: bool = True) -> None:
        self._train_step = train_step
        self._layout = train_step.layout
        self.capacity = train_step.config.steps_per_dispatch
        rows = self._layout.padded(train_step.config.batch_size)
        self.batch_shapes = batch_shapes(train_step.task, rows, self._layout.rows)
        state = train_step.state_shapes
        replicated = self._layout.replicated
        jitted = jax.jit(
            self._steps,
            in_shardings=(shardings_of(state), self._layout.rows, *[replicated] * 3),
            out_shardings=(shardings_of(state), replicated),
            donate_argnums=0,
        )
        batches = (self.batch_shapes,) * self.capacity
        inputs = self._stacked([StepInputs(0, 0)])
        traced = jitted.trace(state, batches, np.zeros(2, np.uint32), inputs, np.int32(0))
        self.flops = in_products(traced.jaxpr.jaxpr)
        """The FLOPs of one step, summed over all devices."""
        options = _WIDE_VECTORS if will_run else _WIDE_VECTORS | _UNOPTIMISED_CODE
        remat = train_step.config.remat and train_step.blueprint.has_segments
        options = options | (_KEEP_REMAT_BARRIERS if remat else _ONE_AT_A_TIME)
        self._compiled = traced.lower().compile(options if target_platform() == "cpu" else None)
        runtime.release_freed_memory()

    def __call__(
        self,
        state: TrainState,
        batches: Sequence[Batch],
        key: np.ndarray,
        inputs: Sequence[StepInputs],
    ) -> tuple[TrainState, list[StepMetrics]]:
        """Takes up to `capacity` steps, and waits for their metrics."""
        state, pending = self.launch(state, [self.place(batch) for batch in batches], key, inputs)
        return state, unstacked(pending.result(), len(batches))

    def place(self, batch: Batch) -> Batch:
        """Starts to copy this host's rows of a batch to the devices."""
        return self._layout.place_batch(self._typed(batch), self._train_step.config.batch_size)

    def launch(
        self,
        state: TrainState,
        placed: Sequence[Batch],
        key: np.ndarray,
        inputs: Sequence[StepInputs],
    ) -> tuple[TrainState, Pending[StepMetrics]]:
        """Queues up to `capacity` steps on the devices. Their metrics come stacked."""
        count = len(placed)
        filled = (*placed, *placed[-1:] * (self.capacity - count))
        state, stacked = self._compiled(state, filled, key, self._stacked(inputs), np.int32(count))
        return state, Pending(stacked)

    def memory(self) -> dict[str, int]:
        """Returns the bytes needed on each device, by purpose, as the compiler reports them."""
        state = self._train_step.state_shapes
        return {
            "weights": _bytes_per_device((state.params, state.buffers)),
            "optimizer": _bytes_per_device((state.optimizer, state.ema, state.table_sums)),
            # The next dispatch's batches are placed while this one runs.
            "batch": _bytes_per_device(self.batch_shapes) * self.capacity * 2,
            "scratch": getattr(self._compiled.memory_analysis(), "temp_size_in_bytes", 0),
        }

    def _steps(
        self,
        state: TrainState,
        batches: Sequence[Batch],
        key: Array,
        inputs: StepInputs,
        count: Array,
    ) -> tuple[TrainState, StepMetrics]:
        step = jax.jit(self._train_step.step)  # So that it is traced once.
        first = jax.tree.map(lambda x: x[0], inputs)
        if self.capacity == 1:
            state, metrics = step(state, batches[0], key, first)
            return state, jax.tree.map(lambda x: x[None], metrics)
        stacked_batches = jax.tree.map(lambda *rows: jnp.stack(rows), *batches)

        def advance(index: Array, carry: Any) -> tuple[TrainState, StepMetrics]:
            state, log = carry
            batch, step_inputs = jax.tree.map(lambda x: x[index], (stacked_batches, inputs))
            state, metrics = step(state, batch, key, step_inputs)
            return state, jax.tree.map(lambda rows, x: rows.at[index].set(x), log, metrics)

        _, metric_shapes = jax.eval_shape(step, state, batches[0], key, first)
        log = jax.tree.map(lambda x: jnp.zeros((self.capacity, *x.shape), x.dtype), metric_shapes)
        # The count is an argument, so that every step runs the same code wherever a dispatch ends.
        return lax.fori_loop(0, count, advance, (state, log))

    def _stacked(self, inputs: Sequence[StepInputs]) -> StepInputs:
        """Stacks the steps' inputs into arrays, repeating the last to fill `capacity`."""
        filled = (*inputs, *[inputs[-1]] * (self.capacity - len(inputs)))
        return jax.tree.map(lambda dtype, *column: np.array(column, dtype), _INPUT_TYPES, *filled)

    def _typed(self, batch: Batch) -> Batch:
        return {name: np.asarray(batch[name], x.dtype) for name, x in self.batch_shapes.items()}


def unstacked(stacked: StepMetrics, count: int) -> list[StepMetrics]:
    """Returns the metrics of each of the first `count` steps of a dispatch."""
    return [jax.tree.map(operator.itemgetter(step), stacked) for step in range(count)]


def _bytes_per_device(shapes: Any) -> int:
    leaves = jax.tree.leaves(shapes)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)
