"""Hashes the source code of the user's own types, so that a run notices when it changes."""

import ast
import contextlib
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, ModuleType
from typing import Any

from seedbed.config.base import Choice, Config
from seedbed.config.modules import ModuleSource, find_module, is_seedbed, read_module
from seedbed.config.stored import Placeholder
from seedbed.config.trust import remember_module

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_EVERYTHING = "*"

_sources: dict[str, tuple[object, ModuleSource | None]] = {}
"""Maps a module's name to its import spec and its source. Reloading makes a new spec."""


def user_types(config: Any) -> Iterator[type[Choice]]:
    """Yields the imported types in a config, or in a list of configs, that are not Seedbed's."""
    if isinstance(config, Placeholder):
        return
    if isinstance(config, Choice) and not is_seedbed(type(config).__module__):
        yield type(config)
    if isinstance(config, Config | Mapping):
        config = list(dict(config).values())
    if isinstance(config, list | tuple):
        for child in config:
            yield from user_types(child)


def remember_user_modules(config: Config) -> None:
    """Notes that the user trains with these modules, so that their runs open without a flag."""
    for kind in set(user_types(config)):
        if file := getattr(sys.modules.get(kind.__module__), "__file__", None):
            remember_module(file)


def code_hashes(config: Any) -> dict[str, str]:
    """Returns a hash of the code of each of the user's types, keyed by its `module:Class`.

    It covers the class and the user's code that the class refers to, also in other modules.
    Comments, docstrings, formatting and unrelated definitions do not count.
    """
    hashes = {}
    for kind in set(user_types(config)):
        if _source_of(kind.__module__):
            statements = list(_used_statements(kind.__module__, kind.__qualname__.split(".")[0]))
        else:
            statements = list(_notebook_statements(kind))
        if statements:
            digest = hashlib.sha256("\n".join(map(_canonical, statements)).encode())
            hashes[f"{kind.__module__}:{kind.__qualname__}"] = digest.hexdigest()[:32]
    return dict(sorted(hashes.items()))


def changed_types(recorded: Any, current: Mapping[str, str]) -> list[str]:
    """Returns the types whose code differs from the record.

    Runs of Seedbed 0.1.0 have no record.
    """
    known = recorded if isinstance(recorded, dict) else {}
    return [name for name, digest in current.items() if known.get(name, digest) != digest]


def _source_of(name: str) -> ModuleSource | None:
    """Reads a module once per import, because a later edit does not change the running code."""
    module = sys.modules.get(name)
    if module is None:
        spec = find_module(name)
        return read_module(name, spec.origin) if spec else None
    identity = getattr(module, "__spec__", None) or module
    if name not in _sources or _sources[name][0] is not identity:
        _sources[name] = identity, read_module(name, getattr(module, "__file__", None))
    return _sources[name][1]


def _used_statements(module: str, name: str) -> Iterator[ast.stmt]:
    """Yields the top-level statements that a name depends on, across the user's modules."""
    wanted = {module: {name}}
    used = {}
    pending = [module]
    while pending:
        current = pending.pop()
        source = _source_of(current)
        if source is None:
            continue
        used[current] = _statements_for(source, wanted[current])
        for other, names in _imports_in(source, used[current]):
            if _is_user_module(other, module) and not names <= wanted.setdefault(other, set()):
                wanted[other] |= names
                pending.append(other)
    for current in sorted(used):
        yield from (each for each in used[current] if not _is_import(each))
        yield from _sorted_imports(used[current])


def _statements_for(source: ModuleSource, names: set[str]) -> list[ast.stmt]:
    """Returns the statements of one module that define `names`, and those that they depend on."""
    body = [each for each in _with_single_imports(source.tree.body) if not _is_main_guard(each)]
    if _EVERYTHING in names:
        return body
    # A script's own calls start the training. A module's may fill a registry that the type reads.
    is_script = source.name == "__main__"
    kept = {index for index, each in enumerate(body) if _has_effects(each) and not is_script}
    targets = [set(_targets(each)) for each in body]
    while True:
        needed = {*names, _EVERYTHING}
        for index in kept:
            needed.update(_names_in(body[index]))
        more = {index for index, bound in enumerate(targets) if bound & needed} - kept
        if not more:
            return [body[index] for index in sorted(kept)]
        kept |= more


def _with_single_imports(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, ast.Import):
            yield from (ast.Import([alias]) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            module, level = statement.module, statement.level
            yield from (ast.ImportFrom(module, [alias], level) for alias in statement.names)
        elif not _is_docstring(statement):
            yield statement


def _sorted_imports(statements: Iterable[ast.stmt]) -> list[ast.stmt]:
    """Returns the imports in a fixed order, so that reordering them does not change the hash."""
    return sorted(filter(_is_import, statements), key=_canonical)


def _targets(statement: ast.AST) -> Iterator[str]:
    """Yields the module-level names that a statement binds, or whose objects it may change."""
    if isinstance(statement, _DEFINITIONS):
        yield statement.name
    elif isinstance(statement, ast.alias):
        yield (statement.asname or statement.name).partition(".")[0]
    elif isinstance(statement, ast.Name) and not isinstance(statement.ctx, ast.Load):
        yield statement.id
    elif isinstance(statement, ast.Attribute | ast.Subscript) and type(statement.ctx) is ast.Store:
        yield from _names_in(statement.value)
    else:
        for child in ast.iter_child_nodes(statement):
            yield from _targets(child)


def _names_in(node: ast.AST) -> Iterator[str]:
    return (each.id for each in ast.walk(node) if isinstance(each, ast.Name))


def _imports_in(source: ModuleSource, used: list[ast.stmt]) -> Iterator[tuple[str, set[str]]]:
    """Yields each imported module, with the names that are taken from it."""
    for node in (node for statement in used for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name, {_EVERYTHING}
        elif isinstance(node, ast.ImportFrom):
            parent = source.imported_from(node)
            yield parent, {alias.name for alias in node.names}
            for alias in node.names:
                yield f"{parent}.{alias.name}", {_EVERYTHING}


def _is_user_module(module: str, home: str) -> bool:
    """Returns whether a module is in the type's own package, or is not an installed library."""
    package = module.partition(".")[0]
    if package == home.partition(".")[0]:
        return True
    if is_seedbed(package) or package in sys.stdlib_module_names:
        return False
    origin = getattr(find_module(module), "origin", None) or "site-packages"
    return "site-packages" not in origin and "dist-packages" not in origin


def _notebook_statements(kind: type) -> Iterator[ast.stmt]:
    """Yields the code of a type from a notebook, which keeps the source of functions only."""
    scope = vars(sys.modules.get(kind.__module__) or ModuleType(""))
    pending: list[Any] = [kind]
    seen: set[str] = set()
    while pending:
        item = pending.pop(0)
        if inspect.isclass(item):
            own = [base for base in item.__mro__ if base.__module__ == kind.__module__]
            for base in own:
                pending += filter(inspect.isfunction, vars(base).values())
        elif item.__module__ == kind.__module__:
            with contextlib.suppress(OSError, SyntaxError, TypeError):
                yield from ast.parse(textwrap.dedent(inspect.getsource(item))).body
            names = [name for name in _globals_read(item.__code__) if name not in seen]
            seen.update(names)
            found = (scope.get(name) for name in names)
            pending += [x for x in found if inspect.isclass(x) or inspect.isfunction(x)]


def _globals_read(code: CodeType) -> list[str]:
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return sorted({*code.co_names, *(name for each in nested for name in _globals_read(each))})


def _canonical(node: Any) -> str:
    """Serialises a node like `ast.dump`, but without docstrings, and alike in every Python."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = [f"{name}={_canonical(x)}" for name, x in ast.iter_fields(node) if x]
        return f"{type(node).__name__}({','.join(fields)})"
    if isinstance(node, list):
        return f"[{','.join(_canonical(x) for x in node if not _is_docstring(x))}]"
    return ascii(node)


def _has_effects(statement: ast.stmt) -> bool:
    if isinstance(statement, _DEFINITIONS):
        return bool(statement.decorator_list)
    return not isinstance(statement, ast.Import | ast.ImportFrom | ast.Assign | ast.AnnAssign)


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"
