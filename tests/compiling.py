"""Compiles for GPUs that are not here, and reads the result."""

import importlib.metadata
import os

import jax
import numpy as np
import pytest

from seedbed.devices import runtime
from seedbed.devices.chips import Machine
from seedbed.devices.gpu_compiler import planned_devices
from seedbed.devices.numerics import Numerics
from seedbed.devices.program import Program

BATCH = 8 * 37
"""No layer's size is a multiple of it, so a dimension that is one spans the whole batch."""

_has_compiler = any(importlib.metadata.distributions(name="jax-cuda12-pjrt"))
needs_gpu_compiler = pytest.mark.skipif(
    not _has_compiler and not os.environ.get("CI"), reason="needs the extra plan"
)


def compiled_for_gpus(function, *shapes, **options):
    """The deterministic program of a function whose arguments are split by row over 8 H100s."""
    mesh = jax.sharding.Mesh(np.array(planned_devices(Machine.parse("h100:8"))), ("data",))
    jitted = jax.jit(function, in_shardings=jax.NamedSharding(mesh, jax.P("data")))
    with runtime.without_caching():
        compiled = jitted.lower(*shapes).compile(Numerics().compiler_options("gpu") | options)
    return Program(compiled.as_text())


def spread_activations(program):
    """The collectives that leave each device with more than four floats of every example.

    The partitioner can also gather by adding up arrays that are zero in the others' rows.
    """
    return [
        each
        for each in program.collectives
        if each.kind in ("all-gather", "all-reduce")
        and any(x.is_float and x.size % BATCH == 0 and x.size > 4 * BATCH for x in each.results)
    ]
