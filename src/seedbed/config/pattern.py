"""Rules that select parameters by their path."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, TypeVar

import pydantic

from seedbed.config.base import Config, setting


def _validate_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression ({error}). For any text, use .*") from None
    return pattern


Pattern = Annotated[str, pydantic.AfterValidator(_validate_regex)]


class PathRule(Config):
    """A rule that applies to the parameters whose whole path matches a pattern."""

    pattern: Pattern = setting("A regular expression that must match a parameter's whole path.")

    def matches(self, path: str) -> bool:
        """Returns whether the rule applies to the parameter at this path."""
        return re.fullmatch(self.pattern, path) is not None


class PartRule(PathRule):
    """A rule that applies to matching parameters, and to all those inside a matching module."""

    pattern: Pattern = setting(
        "A regular expression for a parameter's path, or for a module such as backbone/stage0."
    )

    def matches(self, path: str) -> bool:
        steps = path.split("/")
        parts = ("/".join(steps[:count]) for count in range(1, len(steps) + 1))
        return any(re.fullmatch(self.pattern, part) for part in parts)


Rule = TypeVar("Rule", bound=PathRule)


def first_match(rules: Sequence[Rule], path: str) -> Rule | None:
    """Returns the first rule that applies to the path, or None."""
    return next((rule for rule in rules if rule.matches(path)), None)


def unused_rules(rules: Sequence[PathRule], paths: Iterable[str]) -> list[int]:
    """Returns the indices of the rules that are not the first match for any path.

    The first `.*` is not among them. It gives a default, which the rules before it need not leave
    any path for, as when only adapters train.
    """
    used = {id(first_match(rules, path)) for path in paths}
    used.add(id(next((rule for rule in rules if rule.pattern == ".*"), None)))
    return [index for index, rule in enumerate(rules) if id(rule) not in used]
