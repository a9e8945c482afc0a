"""Tells which layer and which line of source code each operation of a traced step came from."""

import contextlib
import functools
import inspect
import linecache
import os
import sysconfig
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import flax
import jax
import optax
from flax import nnx
from jax.extend.core import JaxprEqn

from seedbed.nn import Blueprint
from seedbed.nn.ops.platform import portable
from seedbed.nn.residual import unrolling

_LAYER_PREFIX = "layer:"
_SEEDBED = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = tuple(os.path.dirname(x.__file__ or "") + os.sep for x in (jax, flax, optax))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


class Line(NamedTuple):
    """One line of source code."""

    file: str
    number: int
    function: str
    code: str

    def __str__(self) -> str:
        return f"{self.file}:{self.number}, in {self.function}"


class Site(NamedTuple):
    """Where an operation came from."""

    layer: str | None
    """The path of the innermost layer that was running, as in the checkpoints."""
    user_line: Line | None
    """The innermost line that is neither Seedbed's nor a numerical library's."""
    seedbed_line: Line | None
    """The innermost line of Seedbed, if it ran inside `user_line` or there is no such line."""


class Scope(NamedTuple):
    """What the operations of a nested jaxpr take from the one that calls them."""

    layer: str | None = None
    library_call: JaxprEqn | None = None
    """The call of a library's jitted function that they are in, if any.

    JAX reuses such a function's trace, and with it the lines of whatever called it first.
    """

    def inside(self, equation: JaxprEqn) -> "Scope":
        """Returns the scope of the jaxprs that an operation in this scope calls."""
        call = self.library_call
        if call is None and equation.primitive.name == "jit":
            definition = equation.params["jaxpr"].debug_info.func_src_info or ""
            if any(library in definition for library in _LIBRARIES):
                call = equation
        return Scope(self._layer_of(equation), call)

    def site_of(self, equation: JaxprEqn) -> Site:
        """Returns an operation's site. In the backward pass, that is its forward operation's."""
        seedbed_line = None
        layer = self._layer_of(equation)
        traceback: Any = (self.library_call or equation).source_info.traceback
        for frame in traceback.frames if traceback else ():
            file = frame.file_name
            if file == __file__ and frame.function_name == trace_with_layers.__name__:
                break  # The frames from here on are those that asked for the diagnosis.
            if file == __file__ or _is_plumbing(file):
                continue
            code = linecache.getline(file, frame.line_num).strip()
            line = Line(file, frame.line_num, frame.function_name, code)
            if not file.startswith(_SEEDBED):
                return Site(layer, line, seedbed_line)
            seedbed_line = seedbed_line or line
        return Site(layer, None, seedbed_line)

    def _layer_of(self, equation: JaxprEqn) -> str | None:
        for entry in reversed(equation.source_info.name_stack.stack):
            if entry.name.startswith(_LAYER_PREFIX):
                return entry.name.removeprefix(_LAYER_PREFIX)
        return self.layer


def trace_with_layers(blueprint: Blueprint, function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns the jaxpr of `function` and its outputs' shapes, in a form that a `Scope` reads.

    Operations take their reference forms, which are fewer and easier to recognise.
    """
    with _naming_layers(blueprint), unrolling(), portable():
        return jax.make_jaxpr(function, return_shape=True)(*arguments)


def _is_plumbing(file: str) -> bool:
    is_installed = "site-packages" in file or "dist-packages" in file
    is_standard = file.startswith(_STANDARD_LIBRARY) and not is_installed
    # Type checkers wrap the functions that they check, in generated code of their own.
    is_a_wrapper = file.startswith("<@") or f"{os.sep}jaxtyping{os.sep}" in file
    return is_standard or is_a_wrapper or file.startswith(_LIBRARIES)


class _Paths:
    """Knows the path of each layer of a model, and of copies that share a variable with one."""

    def __init__(self) -> None:
        # Each part is kept with its path, since an id is unique only while its object lives.
        self._known: dict[int, tuple[tuple[Any, ...], Any]] = {}

    def add(self, module: nnx.Module, prefix: tuple[Any, ...] = ()) -> None:
        for path, part in nnx.iter_graph(module):
            if isinstance(part, nnx.Module | nnx.Variable):
                self._known.setdefault(id(part), ((*prefix, *path), part))

    def of(self, layer: nnx.Module) -> str:
        """Returns the layer's path, which is empty for the whole model and for an unknown layer."""
        if id(layer) not in self._known:
            for inner, part in nnx.iter_graph(layer):
                if isinstance(part, nnx.Variable) and id(part) in self._known:
                    self.add(layer, self._known[id(part)][0][: -len(inner)])
                    break
        path, _ = self._known.get(id(layer), ((), None))
        return "/".join(map(str, path))


@contextlib.contextmanager
def _naming_layers(blueprint: Blueprint) -> Iterator[None]:
    """Runs each public method of the blueprint's layers in a name scope with the layer's path."""
    paths = _Paths()
    patched: set[type] = set()
    assemble = blueprint.assemble

    def in_scope(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def scoped(layer: nnx.Module, *arguments: Any, **keywords: Any) -> Any:
            path = paths.of(layer)
            with jax.named_scope(_LAYER_PREFIX + path) if path else contextlib.nullcontext():
                return method(layer, *arguments, **keywords)

        return scoped

    def assemble_and_name(*arguments: Any) -> nnx.Module:
        model = assemble(*arguments)
        paths.add(model)
        for _, layer in nnx.iter_modules(model):
            for owner in set(type(layer).__mro__) - set(nnx.Module.__mro__) - patched:
                patched.add(owner)
                for name, method in _public_methods(owner):
                    stack.enter_context(mock.patch.object(owner, name, in_scope(method)))
        return model

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(blueprint, "assemble", assemble_and_name))
        yield


def _public_methods(owner: type) -> list[tuple[str, Callable[..., Any]]]:
    return [
        (name, member)
        for name, member in vars(owner).items()
        if inspect.isfunction(member) and (name == "__call__" or not name.startswith("_"))
    ]
