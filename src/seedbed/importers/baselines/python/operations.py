"""Every operator, function and method that a config may use.

Each is given values that have been weighed. One whose result can be far larger than its arguments
counts that result before it makes it.
"""

import ast
import functools
import operator
import re
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from seedbed.importers.baselines.python.values import (
    Budget,
    Builtin,
    ConfigDict,
    Module,
    OverLimitError,
    StandIn,
    UnreadableError,
)

_MAX_EXPONENT = 1024
_CONFIG_DICT = Builtin(ConfigDict.of)
_CONFIG_MODULE = Module("ml_collections.config_dict", {"ConfigDict": _CONFIG_DICT})
ML_COLLECTIONS = Module(
    "ml_collections", {"ConfigDict": _CONFIG_DICT, "config_dict": _CONFIG_MODULE}
)

_OPERATORS: Mapping[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_PLAIN_FUNCTIONS = (abs, bool, dict, float, int, len, list, max, min, sorted, str, tuple)
_PLAIN_METHODS: Mapping[type, Sequence[str]] = {
    str: ("endswith", "lower", "split", "startswith", "upper"),
    list: ("append", "copy", "extend"),
    dict: ("copy", "get", "update"),
    ConfigDict: ("get",),
}
_OTHER_CONFIG_METHODS = (
    *("copy_and_resolve_references", "get_oneway_ref", "get_ref", "get_type", "ignore_type"),
    *("lock", "unlock", "unlocked", "update_from_flattened_dict"),
    *("to_dict", "to_json", "to_json_best_effort", "to_yaml"),
)
"""Upstream's `ConfigDict` has these, so a file that uses one is not reading a missing field."""


class Operations(string.Formatter):
    """Applies the operations to values, within a budget."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        functions: dict[str, Callable[..., Any]] = {
            **{x.__name__: x for x in _PLAIN_FUNCTIONS},
            "enumerate": lambda items, start=0: list(enumerate(items, start)),
            "isinstance": _is_instance,
            "range": self._range,
            "round": _round,
            "zip": _zip,
        }
        self.builtins = {name: Builtin(function) for name, function in functions.items()}

    def apply(self, symbol: ast.AST, *operands: Any) -> Any:
        """Returns the result of an operator."""
        if type(symbol) not in _OPERATORS:
            raise UnreadableError(f"the operator {type(symbol).__name__}")
        for operand in operands:
            self._budget.weigh(operand)
        first, last = operands[0], operands[-1]
        if isinstance(symbol, ast.Mod) and isinstance(first, str):
            raise UnreadableError("formatting with %")
        if isinstance(symbol, ast.Pow) and abs(last) > _MAX_EXPONENT:
            raise OverLimitError(f"has an exponent of more than {_MAX_EXPONENT:,}")
        if isinstance(symbol, ast.Mult):
            for items, count in ((first, last), (last, first)):
                if isinstance(items, str | list | tuple) and isinstance(count, int):
                    self._budget.spend(len(items) * count)
        return self._budget.weigh(_OPERATORS[type(symbol)](*operands))

    def method(self, owner: Any, name: str) -> Builtin:
        """Returns a method of a text, a list or a dict."""
        function: Callable[..., Any]
        if name in _PLAIN_METHODS.get(type(owner), ()):
            function = getattr(owner, name)
        elif isinstance(owner, str) and name in ("format", "join", "replace"):
            of_text = {"format": self._format, "join": self._join, "replace": self._replace}
            function = functools.partial(of_text[name], owner)
        elif isinstance(owner, dict) and name in ("items", "keys", "values"):
            function = functools.partial(_listed, owner, name)
        elif isinstance(owner, ConfigDict) and name == "update":
            function = owner.merge
        elif isinstance(owner, ConfigDict) and name not in _OTHER_CONFIG_METHODS:
            raise KeyError(name)
        else:
            raise UnreadableError(f"the attribute {name}")

        def call(*arguments: Any, **keywords: Any) -> Any:
            if isinstance(owner, str):
                self._budget.spend_on_text(len(owner))
            return function(*arguments, **keywords)

        return Builtin(call)

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Refuses `{0.name}` and `{0[key]}`, by which `str.format` reaches Python's objects."""
        if not re.fullmatch(r"\w*", field_name):
            raise UnreadableError("a format that looks inside its argument")
        value, key = super().get_field(field_name, args, kwargs)
        return self._budget.weigh(value), key

    def format_field(self, value: Any, format_spec: str) -> str:
        """Formats one field of an f-string or of `str.format`."""
        if isinstance(value, StandIn):
            raise UnreadableError("a function or a module as text")
        if re.search(r"\d{4}", format_spec):
            raise OverLimitError("has a format of more than 999 characters")
        text: str = self._budget.weigh(format(self._budget.weigh(value), format_spec))
        return text

    def _range(self, *bounds: int) -> list[int]:
        self._budget.spend(len(range(*bounds)))
        return list(range(*bounds))

    def _format(self, text: str, /, *arguments: Any, **keywords: Any) -> str:
        self._budget.spend(text.count("{") + text.count("}"))
        return self.format(text, *arguments, **keywords)

    def _join(self, separator: str, items: Any) -> str:
        self._budget.spend_on_text(len(separator) * len(items))
        return separator.join(items)

    def _replace(self, text: str, old: str, new: str, count: int = -1) -> str:
        self._budget.spend_on_text(text.count(old) * len(new))
        return text.replace(old, new, count)


def _listed(fields: dict[Any, Any], view: str) -> list[Any]:
    if isinstance(fields, ConfigDict):  # Upstream's lists its fields in sorted order.
        fields = {key: fields[key] for key in sorted(fields)}
    return list(getattr(fields, view)())


def _round(number: Any, ndigits: int | None = None) -> Any:
    if ndigits and abs(ndigits) > _MAX_EXPONENT:  # Python computes that power of ten.
        raise OverLimitError(f"rounds to more than {_MAX_EXPONENT:,} digits")
    return round(number, ndigits)


def _zip(*columns: Any, strict: bool = False) -> list[Any]:
    return list(zip(*columns, strict=strict))


def _is_instance(value: Any, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return any(_is_instance(value, each) for each in kind)
    if kind is _CONFIG_DICT:
        return isinstance(value, ConfigDict)
    if not (isinstance(kind, Builtin) and isinstance(kind.function, type)):
        raise UnreadableError("a test for this type")
    return isinstance(value, kind.function) and not isinstance(value, ConfigDict)
