"""Checks the shapes and dtypes in Seedbed's jaxtyping annotations on every call.

jaxtyping's own import hook wraps every function and checks every annotation, which is slow and
repeats mypy's work. This one wraps only the module-level functions and methods that have an array
annotation, and checks only those annotations. Under `jit`, the check runs once, while tracing.
"""

import dataclasses
import functools
import importlib.machinery
import inspect
import sys
import types
import typing

import beartype
import jaxtyping


def install():
    """Adds the checks to the modules of Seedbed that are imported from now on."""
    sys.meta_path.insert(0, _Finder)


def checked(function):
    """Returns a wrapper that checks the function's array annotations, or the function if none."""
    hints = {name: hint for name, hint in function.__annotations__.items() if _has_array(hint)}
    if not hints:
        return function

    @functools.cache
    def build_checker():
        copy = types.FunctionType(
            function.__code__,
            function.__globals__,
            argdefs=function.__defaults__,
            closure=function.__closure__,
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        copy.__annotations__ = {name: _for_any_array_type(hint) for name, hint in hints.items()}
        return jaxtyping.jaxtyped(copy, typechecker=beartype.beartype)

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return build_checker()(*args, **kwargs)

    return wrapper


def _is_array(hint):
    return isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractArray)


def _has_array(hint):
    return _is_array(hint) or any(map(_has_array, typing.get_args(hint)))


def _for_any_array_type(hint):
    """Lets a NumPy array stand in for a JAX array, as it may in any call to JAX."""
    if _is_array(hint):
        return hint.dtype[typing.Any, hint.dim_str]
    if not _has_array(hint):
        return hint
    origin = typing.get_origin(hint)
    if origin is types.UnionType:
        origin = typing.Union
    return origin[tuple(map(_for_any_array_type, typing.get_args(hint)))]


def _check_members(owner, module_name):
    for name, member in list(vars(owner).items()):
        if isinstance(member, type):
            if owner is sys.modules[module_name] and member.__module__ == module_name:
                _check_members(member, module_name)
            continue
        if name == "__init__" and dataclasses.is_dataclass(owner):
            continue  # JAX rebuilds pytrees with placeholders in place of their arrays.
        is_descriptor = isinstance(member, staticmethod | classmethod)
        function = member.__func__ if is_descriptor else member
        if not inspect.isfunction(function) or function.__module__ != module_name:
            continue
        wrapper = checked(function)
        if wrapper is not function:
            setattr(owner, name, type(member)(wrapper) if is_descriptor else wrapper)


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        _check_members(module, module.__name__)


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if not name.startswith("seedbed."):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = _Loader(name, spec.origin)
        return spec
