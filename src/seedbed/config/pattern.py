"""Rules that pick parameters by their path."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, TypeVar

import pydantic

from seedbed.config.base import Config, setting


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression ({error}). For any text, use .*") from None
    return pattern


Pattern = Annotated[str, pydantic.AfterValidator(_compiles)]


class PathRule(Config):
    pattern: Pattern = setting("A regular expression that must match a parameter's whole path.")

    def matches(self, path: str) -> bool:
        return re.fullmatch(self.pattern, path) is not None


class PartRule(PathRule):
    pattern: Pattern = setting(
        "A regular expression for a parameter's path, or for a part such as backbone/stage0."
    )

    def matches(self, path: str) -> bool:
        steps = path.split("/")
        parts = ("/".join(steps[:count]) for count in range(1, len(steps) + 1))
        return any(re.fullmatch(self.pattern, part) for part in parts)


Rule = TypeVar("Rule", bound=PathRule)


def first_match(rules: Sequence[Rule], path: str) -> Rule | None:
    return next((rule for rule in rules if rule.matches(path)), None)


def idle_rules(rules: Sequence[PathRule], paths: Iterable[str]) -> list[int]:
    """The places of the rules that decide nothing."""
    deciding = {id(first_match(rules, path)) for path in paths}
    return [index for index, rule in enumerate(rules) if id(rule) not in deciding]
