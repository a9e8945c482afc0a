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
from seedbed.devices.program import Program
from seedbed.errors import RunError
from seedbed.inference.network import batch_shapes
from seedbed.nn.ops.platform import target_is_attached, target_platform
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
_WITHOUT_A_GPU: Any = {
    # Nothing can be timed, and Triton's matmuls need that to find their tiles.
    "xla_gpu_enable_triton_gemm": False,
    # The compiler alone lacks the kernels that call cuSOLVER and the like.
    "xla_gpu_mock_custom_calls": True,
}


class StepTooLargeError(RunError):
    """The compiler has refused a step for its memory, as that of TPUs does."""


class TracedStep:
    """The function that takes a dispatch's steps, traced from shapes for the target platform."""

    def __init__(self, train_step: TrainStep) -> None:
        self._train_step = train_step
        layout = train_step.layout
        self.capacity = train_step.config.steps_per_dispatch
        rows = layout.padded(train_step.config.batch_size)
        self.batch_shapes = batch_shapes(train_step.task, rows, layout.rows)
        state = train_step.state_shapes
        jitted = jax.jit(
            self._steps,
            in_shardings=(shardings_of(state), layout.rows, *[layout.replicated] * 3),
            out_shardings=(shardings_of(state), layout.replicated),
            donate_argnums=0,
        )
        batches = (self.batch_shapes,) * self.capacity
        inputs = _stacked([StepInputs(0, 0)], self.capacity)
        self.traced = jitted.trace(state, batches, np.zeros(2, np.uint32), inputs, np.int32(0))

    def _steps(
        self,
        state: TrainState,
        batches: Sequence[Batch],
        key: Array,
        inputs: StepInputs,
        count: Array,
    ) -> tuple[TrainState, StepMetrics]:
        precise = self._train_step.config.numerics.with_precision(self._train_step.step)
        step = jax.jit(self._train_step.network.with_kernels(precise))  # So that it is traced once.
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


class CompiledStep:
    """The compiled train step. It is built from shapes, so its cost is known before any weights.

    Pass `will_run=False` to compile faster when only `flops`, `memory` and `program` are needed.
    """

    def __init__(self, train_step: TrainStep, will_run: bool = True) -> None:
        self._train_step = train_step
        self._layout = train_step.layout
        step = TracedStep(train_step)
        self.capacity, self.batch_shapes = step.capacity, step.batch_shapes
        self.flops = in_products(step.traced.jaxpr.jaxpr)
        """The FLOPs of one step, summed over all devices."""
        try:
            self._compiled = step.traced.lower().compile(_compiler_options(train_step, will_run))
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise StepTooLargeError(
                "A step needs more memory than a device has. Train with --fit, which keeps the "
                f"batch and the schedule. The compiler says: {str(error).splitlines()[0]}"
            ) from error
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
        filled = (*placed, *[placed[-1]] * (self.capacity - count))
        columns = _stacked(inputs, self.capacity)
        state, stacked = self._compiled(state, filled, key, columns, np.int32(count))
        return state, Pending(stacked)

    def memory(self) -> dict[str, int]:
        """Returns the bytes needed on each device, by purpose, as the compiler reports them."""
        state = self._train_step.state_shapes
        return {
            "weights": _bytes_per_device((state.params, state.buffers)),
            "optimizer": _bytes_per_device((state.optimizer, state.ema, state.table_statistics)),
            # The next dispatch's batches are placed while this one runs.
            "batch": _bytes_per_device(self.batch_shapes) * self.capacity * 2,
            "scratch": getattr(self._compiled.memory_analysis(), "temp_size_in_bytes", 0),
        }

    def program(self) -> Program:
        """Returns the collectives and the loops of the compiled code."""
        return Program(self._compiled.as_text() or "")

    def _typed(self, batch: Batch) -> Batch:
        return {name: np.asarray(batch[name], x.dtype) for name, x in self.batch_shapes.items()}


def typed_inputs(inputs: StepInputs) -> StepInputs:
    """Returns one step's inputs in the types that the compiled step has for them."""
    return jax.tree.map(lambda dtype, x: np.array(x, dtype), _INPUT_TYPES, inputs)


def unstacked(stacked: StepMetrics, count: int) -> list[StepMetrics]:
    """Returns the metrics of each of the first `count` steps of a dispatch."""
    return [jax.tree.map(operator.itemgetter(step), stacked) for step in range(count)]


def _compiler_options(train_step: TrainStep, will_run: bool) -> dict[str, Any]:
    platform = target_platform()
    options = train_step.config.numerics.compiler_options(platform)
    if platform == "cpu":
        remat = train_step.config.remat and train_step.blueprint.has_segments
        options |= _WIDE_VECTORS | (_KEEP_REMAT_BARRIERS if remat else _ONE_AT_A_TIME)
        if not will_run:
            options |= _UNOPTIMISED_CODE
    elif not target_is_attached():
        options |= _WITHOUT_A_GPU | _UNOPTIMISED_CODE
    return options


def _stacked(inputs: Sequence[StepInputs], capacity: int) -> StepInputs:
    """Stacks the steps' inputs into arrays, repeating the last to fill `capacity`."""
    filled = (*inputs, *[inputs[-1]] * (capacity - len(inputs)))
    return jax.tree.map(lambda dtype, *column: np.array(column, dtype), _INPUT_TYPES, *filled)


def _bytes_per_device(shapes: Any) -> int:
    leaves = jax.tree.leaves(shapes)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)
