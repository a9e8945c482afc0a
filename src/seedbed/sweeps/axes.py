"""Reads a sweep's arguments: `key=value`, `key=a,b,c` and `key=LOW..HIGH`."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from seedbed.config.overrides import key_of
from seedbed.config.python_values import Override, override_texts
from seedbed.config.yaml_io import parse_yaml
from seedbed.credentials import redact_override
from seedbed.errors import ConfigError
from seedbed.experiment.trial import REPEAT_KEYS

MAX_TRIALS = 10_000

_NUMBER = r"[-+]?(?:[0-9]{1,18}(?:\.[0-9]{1,18})?|\.[0-9]{1,18})(?:[eE][-+]?[0-9]{1,2})?"
_RANGE = re.compile(rf"({_NUMBER}) ?\.\. ?({_NUMBER})(?::(.*))?")
# A quote opens a string only where a value may start, so that an apostrophe stays a letter.
_TOKEN = re.compile(r"""(?<![^\s,:\[{(])(?:"(?:\\.|[^"\\])*"|'(?:''|[^'])*')|.""", re.DOTALL)
_CHOOSE_THE_VALIDATION_SPLIT = (
    *("data.holdout", "data.folds", "data.group_by", "data.validation"),
    *("eval.max_examples", "eval.sets"),
)


class Range(NamedTuple):
    """The numbers between two ends, from which a search draws."""

    low: float
    high: float
    is_log: bool
    is_whole: bool

    def text(self, number: float) -> str:
        """Returns a number of the range as an override's value, rounded to be readable."""
        if self.is_whole:
            return str(round(number))
        narrowness = max(abs(self.low), abs(self.high)) / (self.high - self.low)
        digits = 4 + max(int(math.log10(narrowness)), 0)
        return repr(min(max(float(f"{number:.{digits}g}"), self.low), self.high))

    def __str__(self) -> str:
        return f"{self.text(self.low)}..{self.text(self.high)}:{'log' if self.is_log else 'linear'}"


Axis = tuple[str, ...] | Range
"""The values of one key: a list of them, as they were typed, or a range."""


class Arguments(NamedTuple):
    """A sweep's arguments, sorted by their role."""

    fixed: list[str]
    """The overrides of every trial."""
    axes: dict[str, Axis]
    """What tells one setting from another."""
    repeats: dict[str, tuple[str, ...]]
    """The seeds and folds over which each setting is averaged."""

    def first(self) -> dict[str, str]:
        """Returns the first value of each key that varies."""
        return {key: examples_of(axis)[0] for key, axis in {**self.axes, **self.repeats}.items()}


def parse_arguments(overrides: Sequence[Override], swept_before: Collection[str] = ()) -> Arguments:
    """Sorts the overrides. A key in `swept_before` stays an axis, even with one value."""
    arguments = Arguments([], {}, {})
    keys: list[str] = []
    for override in _as_texts(overrides):
        key, text = ".".join(key_of(override)), override.partition("=")[2].strip()
        axis = _axis(text, f"override {redact_override(override)}")
        if len(examples_of(axis)) == 1 and key not in (*REPEAT_KEYS, *swept_before):
            arguments.fixed.append(override)
        else:
            _refuse_what_cannot_be_swept(key, override)
            if key in REPEAT_KEYS:
                arguments.repeats[key] = _listed(key, axis)
            else:
                arguments.axes[key] = axis
        keys.append(key)
    for key in (*arguments.axes, *arguments.repeats):
        if keys.count(key) > 1:
            raise ConfigError(f"{key} is given twice. Write all its values once, as {key}=a,b,c.")
    return arguments


def examples_of(axis: Axis) -> tuple[str, ...]:
    """Returns the values of a list, or the two ends of a range."""
    return (axis.text(axis.low), axis.text(axis.high)) if isinstance(axis, Range) else axis


def split_values(text: str) -> list[str]:
    """Splits at the commas that are outside all brackets and quotes."""
    values: list[list[str]] = [[]]
    depth = 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "{", "(")) - (token in ("]", "}", ")"))
        if token == "," and depth <= 0:
            values.append([])
        else:
            values[-1].append(token)
    return ["".join(tokens).strip() for tokens in values]


def value_of(text: str) -> Any:
    """Returns what a value means as YAML, or its text if it is in another framework's syntax."""
    try:
        document = parse_yaml(text, "value")
    except ConfigError:
        return text
    return text if document.mistakes else document.tree


def as_overrides(values: Mapping[str, str]) -> list[str]:
    """Returns `key=value` for each entry."""
    return [f"{key}={text}" for key, text in values.items()]


def _as_texts(overrides: Sequence[Override]) -> Iterator[str]:
    """Writes dicts as they would be typed. A list in one holds the values to sweep."""
    for override in overrides:
        for text in override_texts([override]):
            key, _, value = text.partition("=")
            holds_values = value.startswith("[") or _RANGE.fullmatch(value[1:-1])
            is_json = not isinstance(override, str) and value.startswith(("[", '"'))
            yield f"{key}={value[1:-1]}" if is_json and holds_values else text


def _axis(text: str, place: str) -> Axis:
    if match := _RANGE.fullmatch(text):
        return _range(match, place)
    values = split_values(text)
    if not all(values):
        raise ConfigError(f"{place}: a value is missing. Write key=a,b,c, without spaces.")
    if len(values) > MAX_TRIALS:
        raise ConfigError(f"A key has {len(values):,} values. The limit is {MAX_TRIALS:,}.")
    if len({repr(value_of(each)) for each in values}) < len(values):
        raise ConfigError(f"{place}: has the same value twice. Remove one.")
    return tuple(values)


def _range(match: re.Match[str], place: str) -> Range:
    low, high, scale = float(match[1]), float(match[2]), match[3]
    if low >= high:
        raise ConfigError(f"{place}: write the lower end first, as in 0.001..0.1.")
    if scale not in (None, "log", "linear"):
        raise ConfigError(f"{place}: a range ends in :log or :linear, or in its upper end.")
    if scale == "log" and low <= 0:
        raise ConfigError(f"{place}: a logarithmic range must start above 0.")
    is_log = scale == "log" if scale else low > 0 and round(high / low, 9) >= 10
    return Range(low, high, is_log, is_whole=low.is_integer() and high.is_integer())


def _listed(key: str, axis: Axis) -> tuple[str, ...]:
    """Returns every seed or fold of a range, since a search must not pick the lucky ones."""
    if not isinstance(axis, Range):
        return axis
    if not axis.is_whole or axis.high - axis.low >= MAX_TRIALS:
        raise ConfigError(f"{key}: write at most {MAX_TRIALS:,} whole numbers, as in {key}=0..4.")
    return tuple(map(str, range(int(axis.low), int(axis.high) + 1)))


def _refuse_what_cannot_be_swept(key: str, override: str) -> None:
    if any(f"{key}.".startswith(f"{each}.") for each in _CHOOSE_THE_VALIDATION_SPLIT):
        raise ConfigError(
            f"{key} cannot be swept: the trials would be scored on different examples. Give it "
            "one value. For several validation splits, use data.fold=0..4."
        )
    if redact_override(override) != override:
        raise ConfigError(
            f"{key} cannot be swept: its values hold credentials, and would be stored with each "
            "trial. Pass the credentials in environment variables."
        )
