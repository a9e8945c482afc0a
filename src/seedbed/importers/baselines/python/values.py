"""The values that a config can have, and the limits on their size."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

MAX_STEPS = 100_000
MAX_DEPTH = 64
MAX_TEXT = 100_000
_MAX_INTEGER = 2**64
_CHARACTERS_PER_STEP = 32


class UnreadableError(Exception):
    """The file does something that only running it could tell. The message names it."""


class OverLimitError(Exception):
    """The file is over a limit. The message completes the sentence "This ..."."""


class Place(NamedTuple):
    """A line of a file."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class StandIn:
    """The base class of the values that are not data, such as functions and modules."""


@dataclasses.dataclass(frozen=True, eq=False)
class Builtin(StandIn):
    """One of Seedbed's own functions, which stands for a function that a config may call."""

    function: Callable[..., Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Module(StandIn):
    """An imported module. Nothing is known of its members unless they are listed."""

    name: str
    members: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)


class ConfigDict(dict[Any, Any]):
    """Stands for `ml_collections.ConfigDict`, and remembers where each field was last set."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[Any, Place] = {}

    @classmethod
    def of(cls, initial_dictionary: Any = None, type_safe: bool = True) -> "ConfigDict":
        """Returns a config with these fields, as upstream's constructor does."""
        config = cls()
        config.merge(initial_dictionary or {})
        return config

    def __missing__(self, key: Any) -> Any:
        """Looks a key with dots up in the sections."""
        first, dot, rest = str(key).partition(".")
        if not (dot and isinstance(super().get(first), ConfigDict)):
            raise KeyError(key)
        return self[first][rest]

    def get(self, key: Any, default: Any = None) -> Any:
        """Returns a field, whose key may have dots, or else the default."""
        try:
            return self[key]
        except KeyError:
            return default

    def assign(self, key: Any, value: Any, place: Place | None = None) -> None:
        """Sets a field, whose key may have dots. As upstream, a plain dict becomes a section."""
        *sections, name = key.split(".") if isinstance(key, str) else [key]
        config = self
        for section in sections:
            config = config[section]
            if not isinstance(config, ConfigDict):
                raise TypeError(f"{section} is not a section")
        config[name] = ConfigDict.of(value) if type(value) is dict else value
        if place:
            config.places[name] = place

    def merge(self, *others: Any, **fields: Any) -> None:
        """Does what upstream's `update` does, which merges sections instead of replacing them."""
        for key, value in dict(*others, **fields).items():
            if isinstance(super().get(key), ConfigDict) and isinstance(value, dict):
                self[key].merge(value)
            else:
                self.assign(key, value)
                self.places.pop(key, None)


class Budget:
    """Counts the work of reading one file, so that no file can take long or fill the memory."""

    def __init__(self) -> None:
        self._steps = 0

    def spend(self, steps: int) -> None:
        """Counts steps, and raises an `OverLimitError` once there have been too many."""
        self._steps += max(steps, 0)
        if self._steps > MAX_STEPS:
            raise OverLimitError(f"is over the limit of {MAX_STEPS:,} steps and values")

    def spend_on_text(self, length: int) -> None:
        """Counts a text of this length, which need not have been made yet."""
        if length > MAX_TEXT:
            raise OverLimitError(f"makes a text of more than {MAX_TEXT:,} characters")
        self.spend(length // _CHARACTERS_PER_STEP)

    def weigh(self, value: Any, depth: int = 0) -> Any:
        """Counts every part of a value, and returns it.

        A list that holds another twice, many levels deep, is small in memory but takes for ever to
        compare or print. So Python is given no value that has not just been weighed.
        """
        self.spend(1)
        if depth > MAX_DEPTH:
            raise OverLimitError(f"makes a value that nests deeper than {MAX_DEPTH} levels")
        if isinstance(value, str):
            self.spend_on_text(len(value))
        elif isinstance(value, int):
            if abs(value) > _MAX_INTEGER:
                raise OverLimitError("makes a whole number of more than 64 bits")
        elif isinstance(value, list | tuple | dict):
            for part in (*value, *value.values()) if isinstance(value, dict) else value:
                self.weigh(part, depth + 1)
        elif isinstance(value, Module):
            raise UnreadableError(f"the value of {value.name}")
        elif not isinstance(value, float | StandIn | None):
            raise UnreadableError(f"a value of the type {type(value).__name__}")
        return value
