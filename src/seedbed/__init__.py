"""Seedbed: one trainer, on JAX, for recipes from many stacks."""

import importlib
from typing import TYPE_CHECKING, Any

from seedbed.devices import plugin as _plugin
from seedbed.errors import SeedbedError
from seedbed.recipes import list_recipes

if TYPE_CHECKING:
    from seedbed.api import (
        check,
        convert,
        debug,
        evaluate,
        export,
        import_config,
        load,
        predict,
        sample,
        show,
        train,
        watch,
    )
    from seedbed.experiment.config import Experiment
    from seedbed.inspection import inspect_data
    from seedbed.reports import report
    from seedbed.runs import Run
    from seedbed.sweeps import sweep

__version__ = "0.3.0"
__all__ = [
    "Experiment",
    "Run",
    "SeedbedError",
    "check",
    "convert",
    "debug",
    "evaluate",
    "export",
    "import_config",
    "inspect_data",
    "list_recipes",
    "load",
    "predict",
    "report",
    "sample",
    "show",
    "sweep",
    "train",
    "watch",
]
_APART_FROM_API = {
    "Experiment": "seedbed.experiment.config",
    "Run": "seedbed.runs",
    "inspect_data": "seedbed.inspection",
    "report": "seedbed.reports",
    "sweep": "seedbed.sweeps",
}

_plugin.hide_compiler_only_plugin()  # A program may start JAX before it calls Seedbed.


def __getattr__(name: str) -> Any:
    """Imports a public name on first use, since importing JAX takes seconds."""
    if name in __all__:
        return getattr(importlib.import_module(_APART_FROM_API.get(name, "seedbed.api")), name)
    raise AttributeError(f"module 'seedbed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
