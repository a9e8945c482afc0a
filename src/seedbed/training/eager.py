"""The train step as plain Python, for `--eager` and for JAX's own debugging options."""

import contextlib
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from seedbed.checkpoints.state import TrainState, shardings_of
from seedbed.data import Batch
from seedbed.devices.hosts import Hosts
from seedbed.devices.mesh import Layout, MeshConfig
from seedbed.devices.pending import Pending
from seedbed.errors import InputError
from seedbed.nn.ops.platform import portable
from seedbed.training.dispatch import typed_inputs
from seedbed.training.step import StepInputs, StepMetrics, TrainStep


def layout_for_training(mesh: MeshConfig, hosts: Hosts) -> Layout:
    """Returns the layout of all devices, or of one without `jit`, which is what splits the work."""
    if not jax.config.values["jax_disable_jit"]:
        return Layout(mesh, hosts)
    if hosts.count > 1:
        raise InputError(
            "Without jit, training uses one device. Start one process, or leave out --eager and "
            "JAX_DISABLE_JIT."
        )
    return Layout(mesh, limit=1)


def is_debugging() -> bool:
    """Returns whether JAX is set to run Python code that a step compiled ahead would skip."""
    options = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs")
    return any(jax.config.values[option] for option in options)


class EagerStep:
    """Stands in for a `CompiledStep`, and traces nothing before it runs.

    Under `jax_debug_nans` the step is compiled as usual. JAX runs it again without `jit` once it
    sees a NaN, so its state is not donated.
    """

    capacity = 1
    flops = None

    def __init__(self, train_step: TrainStep) -> None:
        self._layout = train_step.layout
        self._config = train_step.config
        shardings = (shardings_of(train_step.state_shapes), self._layout.replicated)
        self._step = self._config.numerics.jit(train_step.step, out_shardings=shardings)

    def place(self, batch: Batch) -> Batch:
        """Copies this host's rows of a batch to the devices."""
        return jax.device_put(self._layout.place_batch(batch, self._config.batch_size))

    def launch(
        self,
        state: TrainState,
        placed: Sequence[Batch],
        key: np.ndarray,
        inputs: Sequence[StepInputs],
    ) -> tuple[TrainState, Pending[StepMetrics]]:
        """Takes one step. Its metrics come stacked, as a `CompiledStep`'s do."""
        # Some tuned operations are long loops, which are slow without jit.
        with portable() if jax.config.values["jax_disable_jit"] else contextlib.nullcontext():
            state, metrics = self._step(state, placed[0], key, typed_inputs(inputs[0]))
        return state, Pending(jax.tree.map(lambda x: jnp.asarray(x)[None], metrics))
