"""Finds the object that a `module:name` string names."""

import functools
import importlib
import inspect
import os
import re
import sys

from seedbed.config.modules import is_seedbed

_REFERENCE = re.compile(r"[^\W\d]\w*(\.\w+)*:[^\W\d]\w*(\.\w+)*")

fallback_folders: list[str] = []
"""These are searched for the user's modules after `sys.path`. The CLI adds the working directory.

They join `sys.path` only when such a module is imported. Libraries probe for optional packages,
and would otherwise run a `tensorflow.py` that came with a received run.
"""


def is_reference(text: str) -> bool:
    """Returns whether the text has the form `module:name`."""
    return _REFERENCE.fullmatch(text) is not None


def search_working_directory() -> None:
    """Allows the user's modules to be imported from the working directory, as a last resort."""
    fallback_folders[:] = [os.getcwd()]


def import_object(reference: str, use_fallback: bool = True) -> object:
    """Returns the object that `module:name` names. Importing the module runs its code.

    Raises ValueError with the cause and the fix.
    """
    module_name, _, name = reference.partition(":")
    if use_fallback and not is_seedbed(module_name):
        sys.path.extend(folder for folder in fallback_folders if folder not in sys.path)
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ValueError(
            f"cannot import {module_name}: {error}. Install it, or add its folder to PYTHONPATH."
        ) from error
    except Exception as error:
        raise ValueError(
            f"importing {module_name} raised {type(error).__name__}: {error}"
        ) from error
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise ValueError(f"the module {module_name} has no {name}.") from None


def imported_object(reference: str) -> object:
    """Returns an object from a module that is already imported, or raises ValueError.

    This runs no code, not even the `__getattr__` with which a package imports its parts lazily.
    """
    module_name, _, name = reference.partition(":")
    try:
        return functools.reduce(inspect.getattr_static, name.split("."), sys.modules[module_name])
    except (KeyError, AttributeError):
        raise ValueError(f"the module {module_name} has no {name}.") from None
