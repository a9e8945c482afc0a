"""Reads YAML as plain data, keeping the line of every key, and writes it back.

Scalars follow YAML 1.2: `3e-4` is a number, while `no`, `007` and `2024-01-01` stay text.
"""

import copy
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import yaml

from seedbed.config import assets
from seedbed.config.stored import ImportPolicy, marked
from seedbed.config.text import read_text
from seedbed.config.trust import is_run_folder
from seedbed.credentials import redact_tree
from seedbed.errors import ConfigError, InputError, LimitError

MAX_MIB = 4
MAX_STORED_MIB = 2048
"""The limit for a config that Seedbed wrote, which may list any number of classes and files."""
MAX_DEPTH = 32
MAX_VALUES = 200_000

KeyPath = tuple[str | int, ...]

_INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9]){0,30})")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)")
_SEQUENCES = ("tag:yaml.org,2002:python/tuple", "tag:yaml.org,2002:python/list")
_TOO_DEEP = f"nests deeper than the limit of {MAX_DEPTH} levels."
_HINT_BY_TEXT = {
    "\t": "Indent with spaces, not tabs.",
    "\xa0": "Replace the no-break spaces, which come from web pages, with plain ones.",
    "```": "Remove the ``` lines around the config.",
}
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


@dataclasses.dataclass
class Document:
    """A config before validation, with the file and line of each of its keys."""

    tree: Any
    places: dict[KeyPath, str]
    mistakes: list[str] = dataclasses.field(default_factory=list)
    replaced: list[tuple[KeyPath, Any, dict[KeyPath, str]]] = dataclasses.field(
        default_factory=list
    )
    """The values of a foreign file that a repeated key replaced, each with its places."""

    def place_of(self, path: KeyPath) -> str:
        """Returns where the key was written or, if it is absent, where its nearest parent was."""
        while path and path not in self.places:
            path = path[:-1]
        return self.places[path]


def read_yaml(path: Path) -> Document:
    """Reads a config file.

    A run's config may be of any size, and its types are imported only after a check.
    """
    if not is_run_config(path):
        return parse_yaml(read_text(path, MAX_MIB), str(path))
    text = read_text(path, MAX_STORED_MIB)
    assets.keep_those_of_run(path.parent, text)
    return parse_stored(text, str(path), path.parent)


def parse_stored(text: str, source: str, run: Path | None = None) -> Document:
    """Parses the config of an export, or of a run whose local folder is `run`.

    Wherever a part of its tree is validated, a type is imported only if its module is trusted.
    """
    document = parse_yaml(text, source, stored=True)
    document.tree = marked(document.tree, ImportPolicy("required", run))
    return document


def is_run_config(path: Path) -> bool:
    """Returns whether this is the config that training stored in a run folder."""
    return path.name == "config.yaml" and is_run_folder(path.parent)


def parse_yaml(text: str, source: str, foreign: bool = False, stored: bool = False) -> Document:
    """Parses YAML text. `source` names it in error messages.

    A `foreign` file, which another tool wrote, may repeat a key and may tag a list as a Python
    tuple or list. A `stored` config may hold any number of values, as long as aliases do not
    multiply them.
    """
    max_values = max(MAX_VALUES, len(text)) if stored else MAX_VALUES
    try:
        return _Builder(text, source, foreign, max_values).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has its own limit.
            raise LimitError(f"{source}:{line + 1}: {_TOO_DEEP}") from None
        nearby = "".join(text.split("\n")[max(line - 1, 0) : line + 1])
        hints = [hint for culprit, hint in _HINT_BY_TEXT.items() if culprit in nearby]
        hint = hints[0] if hints else "Check the indentation and quotes."
        raise ConfigError(f"{source}:{line + 1}: invalid YAML: {error.problem}. {hint}") from None
    except (yaml.YAMLError, UnicodeError):
        raise ConfigError(f"{source}: invalid YAML: remove its control characters.") from None


def refuse_past_limits(path: Path) -> None:
    """Raises a LimitError if a config file is too large or too deep. Other errors are ignored."""
    if is_run_config(path):
        return
    try:
        parse_yaml(read_text(path, MAX_MIB), str(path), foreign=True)
    except InputError as error:
        if isinstance(error, LimitError):
            raise


def dump_yaml(tree: Any) -> str:
    """Returns the tree as YAML, with its credentials masked."""
    tree = redact_tree(tree)
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def dotted(path: KeyPath) -> str:
    """Returns a key path in the form `optimizer.decay_scales.0`."""
    return ".".join(map(str, path))


def _scalar(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return _WORDS.get(text.lower(), text)


class _Builder:
    """Builds a document from parser events, so that the limits apply before aliases expand."""

    def __init__(self, text: str, source: str, foreign: bool, max_values: int) -> None:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        self._events: Iterator[Any] = yaml.parse(text, Loader=loader)
        self._source = source
        self._foreign = foreign
        self._result = Document(None, {(): source})
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self._max_values = max_values

    def document(self) -> Document:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                tree = self._value(next(self._events), ())
                if tree is not None and self._result.tree is not None:
                    self._refuse(event, "a second document starts here. Keep one config per file.")
                if tree is not None:
                    self._result.tree = tree
        return self._result

    def _value(self, event: Any, path: KeyPath) -> Any:
        before = self._values
        self._count(event, 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, path)
        if len(path) > MAX_DEPTH:
            self._refuse(event, _TOO_DEEP, LimitError)
        if event.tag is not None and not (self._foreign and event.tag in _SEQUENCES):
            self._refuse(event, f"the tag {event.tag} is not supported. Write a plain value.")
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style else _scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(path)
        else:
            value = self._mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - before)
        return value

    def _alias(self, event: Any, path: KeyPath) -> Any:
        if event.anchor not in self._anchors:
            self._refuse(event, f"*{event.anchor} has no finished &{event.anchor} before it.")
        value, size = self._anchors[event.anchor]
        self._count(event, size)
        if len(path) + _depth(value) > MAX_DEPTH:
            self._refuse(event, _TOO_DEEP, LimitError)
        return copy.deepcopy(value)

    def _sequence(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self._result.places[(*path, len(items))] = self._place(event)
            items.append(self._value(event, (*path, len(items))))
        return items

    def _mapping(self, path: KeyPath) -> dict[str, Any]:
        items: dict[str, Any] = {}
        merges = False
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                self._refuse(event, "a key must be a plain name.")
            here = (*path, event.value)
            merges |= event.value == "<<" and not event.style
            if event.value in items and self._foreign:
                old = items[event.value]
                places = {
                    path: self._result.places.pop(path)
                    for path in _paths(old, here)
                    if path in self._result.places
                }
                self._result.replaced.append((here, old, places))
            elif event.value in items:
                self._result.mistakes.append(
                    f"{self._place(event)}: {dotted(here)} is already set at "
                    f"{self._result.places[here]}. Remove one of the two."
                )
            self._result.places[here] = self._place(event)
            items[event.value] = self._value(next(self._events), here)
        merged = items.pop("<<") if merges else []
        if not isinstance(merged, list):
            merged = [merged]
        for defaults in merged:
            if not isinstance(defaults, dict):
                self._refuse(event, "<< takes a mapping, or a list of them.")
            items = defaults | items
        return items

    def _count(self, event: Any, values: int) -> None:
        self._values += values
        if self._values > self._max_values:
            cause = f"holds more than the limit of {self._max_values:,} values."
            self._refuse(event, cause, LimitError)

    def _place(self, event: Any) -> str:
        return f"{self._source}:{event.start_mark.line + 1}"

    def _refuse(self, event: Any, cause: str, kind: type[ConfigError] = ConfigError) -> NoReturn:
        raise kind(f"{self._place(event)}: {cause}")


def _paths(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    yield path
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _paths(child, (*path, name))


def _depth(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> yaml.Node:
        text = str(text)
        plain = text.isprintable() and _scalar(text) == text
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if plain else '"')

    def items(self, items: list[Any]) -> yaml.Node:
        flat = not any(isinstance(item, dict) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=flat)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_multi_representer(str, _Dumper.text)
_Dumper.add_representer(list, _Dumper.items)
