"""Follows the statements of a config's syntax tree."""

import ast
import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from seedbed.errors import ConfigError, LimitError, UnsupportedError
from seedbed.importers.baselines.python.operations import Operations
from seedbed.importers.baselines.python.values import (
    MAX_DEPTH,
    Budget,
    Builtin,
    ConfigDict,
    Module,
    OverLimitError,
    Place,
    StandIn,
    UnreadableError,
)

USE_A_DUMP = (
    "Seedbed never runs a config. Write the value out, or run the file yourself and import the "
    "JSON that get_config().to_json() gives."
)
_KINDS = {
    ast.AsyncFunctionDef: "an async function",
    ast.ClassDef: "a class",
    ast.FunctionDef: "a function with a decorator",
    ast.For: "a loop with an else",
    ast.Raise: "a raise statement that is reached",
    ast.Try: "a try statement",
    ast.While: "a while loop",
    ast.With: "a with statement",
}
_PYTHON_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Scope(NamedTuple):
    """The variables that a statement sees, and the file that it is in."""

    file: str
    names: collections.ChainMap[str, Any]

    def inner(self, names: MutableMapping[str, Any]) -> "Scope":
        """Returns the scope of a function or a comprehension within this one."""
        return Scope(self.file, self.names.new_child(names))


@dataclasses.dataclass(frozen=True, eq=False)
class Function(StandIn):
    """A function that a config defines."""

    node: ast.FunctionDef | ast.Lambda = dataclasses.field(repr=False)
    scope: Scope = dataclasses.field(repr=False)
    defaults: Mapping[str, Any] = dataclasses.field(repr=False)


class _Exit(NamedTuple):
    """The `return`, `break` or `continue` that ended a block."""

    statement: ast.stmt
    value: Any = None


class Evaluator:
    """Works out the values of one config and of the helper modules that it imports.

    `find_module` is given the evaluator and a dotted name, and returns what an import binds.
    """

    def __init__(self, find_module: Callable[["Evaluator", str], Module]) -> None:
        self.budget = Budget()
        self._operations = Operations(self.budget)
        self._find_module = find_module
        self._depth = 0

    def module(self, tree: ast.Module, file: str) -> Mapping[str, Any]:
        """Returns the names that a file defines."""
        builtins: dict[str, Any] = {"__name__": "config", **self._operations.builtins}
        scope = Scope(file, collections.ChainMap({}, builtins))
        self._block(tree.body, scope)
        return scope.names.maps[0]

    def checked(self, value: Any, function: Function) -> Any:
        """Returns a value that came from a function, once it is known to be within the limits."""
        with self._at(function.node, function.scope):
            return self.budget.weigh(value)

    def result_of(self, function: Function, *arguments: Any) -> Any:
        """Returns what one of the file's functions returns."""
        with self._at(function.node, function.scope):
            return self.budget.weigh(self._call(function, arguments, {}))

    @contextlib.contextmanager
    def _at(self, node: ast.stmt | ast.expr, scope: Scope) -> Iterator[None]:
        """Counts a step and a level of nesting, and gives any failure the node's line."""
        place = Place(scope.file, node.lineno)
        self._depth += 1
        try:
            self.budget.spend(1)
            if self._depth > MAX_DEPTH:
                raise OverLimitError(f"nests deeper than the limit of {MAX_DEPTH} levels")
            yield
        except UnreadableError as error:
            raise UnsupportedError(f"{place}: cannot read {error}. {USE_A_DUMP}") from None
        except OverLimitError as error:
            raise LimitError(f"{place}: this {error}. Write the config more plainly.") from None
        except _PYTHON_ERRORS as error:
            problem = f"{type(error).__name__}: {str(error)[:200]}"
            raise ConfigError(f"{place}: would fail in Python ({problem}). Fix the line.") from None
        finally:
            self._depth -= 1

    def _block(self, statements: Sequence[ast.stmt], scope: Scope) -> _Exit | None:
        for statement in statements:
            with self._at(statement, scope):
                if ending := self._statement(statement, scope):
                    return ending
        return None

    def _statement(self, node: ast.stmt, scope: Scope) -> _Exit | None:
        match node:
            case ast.Assign(targets, value):
                result = self._value(value, scope)
                for target in targets:
                    self._assign(target, result, scope)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._value(value, scope), scope)
            case ast.AugAssign(target, symbol, value):
                old, change = self._value(target, scope), self._value(value, scope)
                result = self._operations.apply(symbol, old, change)
                if isinstance(old, list):  # Other names for the list see the change.
                    old[:], result = result, old
                self._assign(target, result, scope)
            case ast.If(test, body, otherwise):
                return self._block(body if self._is_true(test, scope) else otherwise, scope)
            case ast.For(orelse=[]):
                return self._loop(node, scope)
            case ast.Return(value):
                return _Exit(node, self._value(value, scope) if value else None)
            case ast.Break() | ast.Continue():
                return _Exit(node)
            case ast.FunctionDef(decorator_list=[]):
                scope.names[node.name] = self._function(node, scope)
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case ast.Expr(value):
                self._value(value, scope)
            case ast.Assert(test):
                if not self._is_true(test, scope):
                    raise ValueError("the assertion is false")
            case ast.Delete(targets) if all(isinstance(each, ast.Name) for each in targets):
                for target in targets:
                    del scope.names[ast.unparse(target)]
            case ast.Pass():
                pass
            case _:
                raise UnreadableError(_KINDS.get(type(node), "this kind of statement"))
        return None

    def _loop(self, node: ast.For, scope: Scope) -> _Exit | None:
        for item in self._items(self._value(node.iter, scope)):
            self._assign(node.target, item, scope)
            ending = self._block(node.body, scope)
            if ending and not isinstance(ending.statement, ast.Continue):
                return ending if isinstance(ending.statement, ast.Return) else None
        return None

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            self.budget.spend(1)
            if alias.name == "*":
                raise UnreadableError("an import of *")
            if isinstance(node, ast.ImportFrom):
                package = self._find_module(self, node.module or "")
                scope.names[alias.asname or alias.name] = self._attribute(package, alias.name)
            else:
                name = alias.name if alias.asname else alias.name.partition(".")[0]
                scope.names[alias.asname or name] = self._find_module(self, name)

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        self.budget.spend(1)
        key: Any
        match target:
            case ast.Name(name):
                scope.names[name] = value
                return
            case ast.Tuple(targets) | ast.List(targets):
                with self._at(target, scope):
                    for each, item in zip(targets, self._items(value), strict=True):
                        self._assign(each, item, scope)
                return
            case ast.Attribute(left, name):
                owner, key = self._value(left, scope), name
            case ast.Subscript(left, index):
                owner, key = self._value(left, scope), self.budget.weigh(self._value(index, scope))
            case _:
                raise UnreadableError("this kind of assignment")
        if isinstance(owner, ConfigDict):
            owner.assign(key, self.budget.weigh(value), Place(scope.file, target.lineno))
        elif isinstance(owner, list | dict) and isinstance(target, ast.Subscript):
            owner[key] = value
        elif isinstance(owner, StandIn):
            raise UnreadableError("an assignment to a module or a function")
        else:
            raise TypeError(f"a {type(owner).__name__} has no fields to set")

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        with self._at(node, scope):
            return self._expression(node, scope)

    def _expression(self, node: ast.expr, scope: Scope) -> Any:
        apply = self._operations.apply
        match node:
            case ast.Constant(constant):
                return self.budget.weigh(constant)
            case ast.Name(name):
                if name not in scope.names:
                    raise UnreadableError(f"{name}, which the file does not define")
                return scope.names[name]
            case ast.Attribute(owner, name):
                return self._attribute(self._value(owner, scope), name)
            case ast.Subscript(owner, index):
                return self._subscript(self.budget.weigh(self._value(owner, scope)), index, scope)
            case ast.List(items):
                return self._values(items, scope)
            case ast.Tuple(items):
                return tuple(self._values(items, scope))
            case ast.Dict(keys, values):
                return self._fields(list(zip(keys, values, strict=True)), scope)
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
                scopes = self._iterations(loops, scope.inner({}))
                return [self._value(item, each) for each in scopes]
            case ast.DictComp(key, value, loops):
                scopes = self._iterations(loops, scope.inner({}))
                return dict(x for at in scopes for x in self._fields([(key, value)], at).items())
            case ast.JoinedStr(parts):
                return self.budget.weigh("".join(self._values(parts, scope)))
            case ast.FormattedValue(value, conversion, layout):
                field = self.budget.weigh(self._value(value, scope))
                if conversion != -1:
                    field = self._operations.convert_field(field, chr(conversion))
                spec = self._value(layout, scope) if layout else ""
                return self._operations.format_field(field, spec)
            case ast.UnaryOp(symbol, operand):
                return apply(symbol, self._value(operand, scope))
            case ast.BinOp(left, symbol, right):
                return apply(symbol, self._value(left, scope), self._value(right, scope))
            case ast.Compare(first, symbols, others):
                pairs = itertools.pairwise(self._value(each, scope) for each in (first, *others))
                return all(apply(x, *pair) for x, pair in zip(symbols, pairs, strict=True))
            case ast.BoolOp(symbol, operands):
                for operand in operands:
                    result = self.budget.weigh(self._value(operand, scope))
                    if bool(result) == isinstance(symbol, ast.Or):
                        break
                return result
            case ast.IfExp(test, if_true, if_false):
                return self._value(if_true if self._is_true(test, scope) else if_false, scope)
            case ast.Lambda():
                return self._function(node, scope)
            case ast.Call(function, arguments, keywords):
                callee = self._value(function, scope)
                if isinstance(callee, Module):
                    raise UnreadableError(f"a call of {callee.name}")
                named = self._fields([(each.arg, each.value) for each in keywords], scope)
                return self._call(callee, self._values(arguments, scope), named)
        raise UnreadableError("this kind of expression")

    def _is_true(self, test: ast.expr, scope: Scope) -> bool:
        return bool(self.budget.weigh(self._value(test, scope)))

    def _items(self, items: Any) -> list[Any]:
        listed = sorted(items) if isinstance(self.budget.weigh(items), ConfigDict) else list(items)
        self.budget.spend(len(listed))
        return listed

    def _values(self, nodes: Sequence[ast.expr], scope: Scope) -> list[Any]:
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += self._items(self._value(node.value, scope))
            else:
                values.append(self._value(node, scope))
        return values

    def _fields(
        self, pairs: Sequence[tuple[ast.expr | str | None, ast.expr]], scope: Scope
    ) -> dict[Any, Any]:
        """Returns the items of a dict or a call's keywords. A key of None stands for `**`."""
        fields = {}
        for key, value in pairs:
            if key is None:
                fields.update(self.budget.weigh(self._value(value, scope)))
            else:
                name = key if isinstance(key, str) else self.budget.weigh(self._value(key, scope))
                fields[name] = self._value(value, scope)
        return fields

    def _iterations(self, loops: Sequence[ast.comprehension], scope: Scope) -> Iterator[Scope]:
        """Yields the scope once for each item of a comprehension, with its variables set."""
        if len(loops) > MAX_DEPTH:
            raise OverLimitError(f"nests deeper than the limit of {MAX_DEPTH} levels")
        loop, *inner = loops
        self._depth += 1
        try:
            for item in self._items(self._value(loop.iter, scope)):
                self._assign(loop.target, item, scope)
                if all(self._is_true(test, scope) for test in loop.ifs):
                    yield from self._iterations(inner, scope) if inner else [scope]
        finally:
            self._depth -= 1

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Module):
            if name in owner.members:
                return owner.members[name]
            return self._find_module(self, f"{owner.name}.{name}".lstrip("."))
        if isinstance(owner, ConfigDict) and name in owner:
            return owner[name]
        return self._operations.method(owner, name)

    def _subscript(self, owner: Any, index: ast.expr, scope: Scope) -> Any:
        if isinstance(index, ast.Slice):
            bounds = (index.lower, index.upper, index.step)
            return owner[slice(*(self._value(x, scope) if x else None for x in bounds))]
        return owner[self.budget.weigh(self._value(index, scope))]

    def _function(self, node: ast.FunctionDef | ast.Lambda, scope: Scope) -> Function:
        signature = node.args
        positional = [*signature.posonlyargs, *signature.args]
        self.budget.spend(len(positional) + len(signature.kwonlyargs))
        pairs = [
            *zip(positional[::-1], signature.defaults[::-1], strict=False),
            *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
        ]
        defaults = {name.arg: self._value(value, scope) for name, value in pairs if value}
        return Function(node, scope, defaults)

    def _call(self, callee: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(callee, Builtin):
            for argument in (*arguments, *keywords.values()):
                self.budget.weigh(argument)
            if isinstance(keywords.get("key"), StandIn):
                raise UnreadableError("a function as the key of a comparison")
            return self.budget.weigh(callee.function(*arguments, **keywords))
        if not isinstance(callee, Function):
            raise TypeError("this is not a function")
        scope = callee.scope.inner(_bound(callee, arguments, keywords))
        self.budget.spend(len(scope.names.maps[0]) + len(scope.names.maps))
        if isinstance(callee.node, ast.Lambda):
            return self._value(callee.node.body, scope)
        ending = self._block(callee.node.body, scope)
        return ending.value if ending else None


def _bound(
    function: Function, arguments: Sequence[Any], keywords: dict[str, Any]
) -> dict[str, Any]:
    """Returns the function's parameters, each with its value in this call."""
    signature = function.node.args
    positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    names = {*positional, *(each.arg for each in signature.kwonlyargs)}
    given = dict(zip(positional, arguments, strict=False))
    spare = tuple(arguments[len(positional) :])
    unknown = {name: value for name, value in keywords.items() if name not in names}
    bound = {**function.defaults, **{x: keywords[x] for x in keywords if x in names}, **given}
    is_left_over = (spare and not signature.vararg) or (unknown and not signature.kwarg)
    if is_left_over or given.keys() & keywords.keys() or names - bound.keys():
        raise TypeError("the arguments do not fit the function's parameters")
    if signature.vararg:
        bound[signature.vararg.arg] = spare
    if signature.kwarg:
        bound[signature.kwarg.arg] = unknown
    return bound
