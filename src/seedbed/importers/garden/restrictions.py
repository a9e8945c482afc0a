"""Checks `restrictions`, the comparisons between keys, numbers and None that a config must meet."""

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
    """Records an error for each restriction of the base experiment or the file that fails."""
    place = root.ledger.place_of("restrictions")
    for text in (*restrictions_of(base), *(root.get("restrictions", list[str] | None) or ())):
        if problem := restriction_error(text, root):
            root.ledger.errors.append(f"{place}: the restriction {text!r} {problem}.")
    root.inert("The restrictions were checked on import, and they hold.", "restrictions")


def restriction_error(text: str, root: Section) -> str | None:
    """Returns what is wrong with a restriction, or None if it holds."""
    match = re.fullmatch(f"{_OPERAND}({'|'.join(_RELATIONS)}){_OPERAND}", text)
    if not match:
        return "must be one comparison between keys, numbers or None"
    left_name, relation, right_name = match.groups()
    left = _value(left_name, root)
    right = _value(right_name, root)
    if left is _MISSING or right is _MISSING:
        missing = left_name if left is _MISSING else right_name
        return f"names {missing}, which is not a key of this config"
    try:
        holds = _RELATIONS[relation](left, right)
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
