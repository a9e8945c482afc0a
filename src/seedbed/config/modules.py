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
        return self.file.parents[self.name.count(".") + self.is_package]

    def imported_from(self, statement: ast.ImportFrom) -> str:
        """The absolute name of the module in a `from ... import` statement of this one."""
        parts = self.name.split(".")
        kept = len(parts) + self.is_package - statement.level if statement.level else 0
        return ".".join([*parts[: max(kept, 0)], *filter(None, [statement.module])])

    def imports(self) -> Iterator[str]:
        """Every name that the module imports and that may itself be a module."""
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield (parent := self.imported_from(node))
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
    # By its last part alone, since a nested namespace package would look for its imported parent.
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
    """Whether a module, or a `module:name` reference, is part of Seedbed."""
    return name.partition(":")[0].partition(".")[0] == "seedbed"
