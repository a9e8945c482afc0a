"""Keeps JAX from starting the GPU compiler of the extra `plan` as if it were a backend."""

import importlib.util
import sys
import types


def hide_compiler_only_plugin() -> None:
    """Makes JAX skip the CUDA 12 plugin if only its compiler is installed.

    JAX loads every plugin that it finds. This one has 450 MB, logs a traceback because it cannot
    run anything, and would take the name of a real CUDA 13 plugin. A CUDA 12 install that can run
    also has the package `jax_cuda12_plugin`, and is left alone.
    """
    if importlib.util.find_spec("jax_cuda12_plugin") is None:
        stand_in = types.ModuleType("jax_plugins.xla_cuda12")
        vars(stand_in)["initialize"] = lambda: None
        sys.modules.setdefault(stand_in.__name__, stand_in)
