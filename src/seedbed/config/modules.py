"""Finds and reads Python modules without running them."""

import ast
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple


class ModuleSource(NamedTuple):
    """A module's file and its syntax tree."""

    name: str
    file: Path
    tree: ast.Module

    @property
    def is_package(self) -> bool:
        """Whether the file is a package's `__init__.py`."""
        return self.file.name == "__init__.py"

    @property
    def root(self) -> Path:
        """The folder in which Python finds the module's top-level package."""
        depth = self.name.count(".")
        return self.file.parents[depth + 1 if self.is_package else depth]

    def imported_from(self, statement: ast.ImportFrom) -> str:
        """Returns the absolute name of the module that a `from ... import` statement names."""
        if not statement.level:
            return statement.module or ""
        parts = self.name.split(".")
        levels_up = statement.level - 1 if self.is_package else statement.level
        parts = parts[: max(len(parts) - levels_up, 0)]
        if statement.module:
            parts.append(statement.module)
        return ".".join(parts)

    def imports(self) -> Iterator[str]:
        """Yields every name that the module imports and that may itself be a module."""
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parent = self.imported_from(node)
                yield parent
                yield from (f"{parent}.{alias.name}" for alias in node.names)


def find_module(name: str, fallback: Sequence[str] = ()) -> ModuleSpec | None:
    """Locates a module as `import` would, but without importing its parent packages.

    The folders of `fallback` are searched after `sys.path`.
    """
    if spec := getattr(sys.modules.get(name), "__spec__", None):
        return spec
    parent, _, last = name.rpartition(".")
    if not last or name in sys.modules:
        return None
    if not parent:
        return importlib.util.find_spec(name) or PathFinder.find_spec(name, list(fallback))
    package = find_module(parent, fallback)
    if package is None or package.submodule_search_locations is None:
        return None
    # Search by the last part alone: a nested namespace package would look for an imported parent.
    folders = list(package.submodule_search_locations)
    spec = PathFinder.find_spec(last, folders)
    if spec and spec.origin is None:
        spec.submodule_search_locations = [os.path.join(folder, last) for folder in folders]
    return spec


def read_module(name: str, file: str | None) -> ModuleSource | None:
    """Parses a module's file. Returns None if that is not readable Python source."""
    if not file or not file.endswith(".py"):
        return None
    try:
        return ModuleSource(name, Path(os.path.abspath(file)), ast.parse(Path(file).read_bytes()))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


def is_seedbed(name: str) -> bool:
    """Returns whether a module, or a `module:name` reference, is part of Seedbed."""
    return name.partition(":")[0].partition(".")[0] == "seedbed"
