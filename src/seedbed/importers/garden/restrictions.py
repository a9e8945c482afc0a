"""`restrictions`: comparisons between keys, numbers and None that a config must meet."""

import operator
import re
from typing import Any

from seedbed.importers.garden.bases import restrictions_of
from seedbed.importers.ledger import Section

_OPERAND = r"\s*([\w.+-]+)\s*"
_RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_MISSING = object()


def check_restrictions(root: Section, base: str) -> None:
    place = root.ledger.place_of("restrictions")
    for text in (*restrictions_of(base), *(root.get("restrictions", list[str] | None) or ())):
        if fault := fault_in(text, root):
            root.ledger.mistakes.append(f"{place}: the restriction {text!r} {fault}.")
    root.inert("They are checked on import, and hold.", "restrictions")


def fault_in(text: str, root: Section) -> str | None:
    if not (match := re.fullmatch(f"{_OPERAND}({'|'.join(_RELATIONS)}){_OPERAND}", text)):
        return "must be one comparison between keys, numbers or None"
    left, right = (_value(match[side], root) for side in (1, 3))
    if left is _MISSING or right is _MISSING:
        return f"names {match[1 if left is _MISSING else 3]}, which is no key of this config"
    try:
        holds = _RELATIONS[match[2]](left, right)
    except TypeError:
        holds = False
    return None if holds else f"does not hold: the values are {left!r} and {right!r}"


def _value(operand: str, root: Section) -> Any:
    if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?", operand):
        return float(operand)
    if operand == "None":
        return None
    value = root.ledger.value_of(operand, _MISSING)
    return {} if value is _MISSING and root[operand].is_set else value
