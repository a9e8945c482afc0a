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


Rule = TypeVar("Rule", bound=PathRule)


def first_match(rules: Sequence[Rule], path: str) -> Rule | None:
    return next((rule for rule in rules if re.fullmatch(rule.pattern, path)), None)


def idle_rules(rules: Sequence[PathRule], paths: Iterable[str]) -> list[int]:
    """The places of the rules that decide nothing."""
    deciding = {id(first_match(rules, path)) for path in paths}
    return [index for index, rule in enumerate(rules) if id(rule) not in deciding]
