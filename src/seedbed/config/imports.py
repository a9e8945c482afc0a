"""Finds the object that a `module:name` string names."""

import functools
import importlib
import re

_REFERENCE = re.compile(r"[^\W\d]\w*(\.\w+)*:[^\W\d]\w*(\.\w+)*")


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def import_object(reference: str) -> object:
    """Imports the module, which runs its code. Raises ValueError with the cause and the cure."""
    module_name, _, name = reference.partition(":")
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
