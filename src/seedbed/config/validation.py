"""Turns a document into a config, or into one message that lists all of its mistakes."""

import reprlib
from collections.abc import Container, Iterator, Sequence
from typing import Any, TypeVar

import pydantic
from pydantic_core import ErrorDetails

from seedbed.config.base import Choice, Config
from seedbed.config.overrides import apply_overrides
from seedbed.config.schema import child_annotation, config_class
from seedbed.config.suggestions import suggestion
from seedbed.config.yaml_io import Document, KeyPath, dotted
from seedbed.credentials import redact, redact_tree
from seedbed.errors import ConfigError, some_of

C = TypeVar("C", bound=Config)

_MAX_MISTAKES = 50
_MAX_HINT_DEPTH = 4
_PLAIN_EXPECTATIONS = {
    "model_type": "a group of settings",
    "dict_type": "a group of `name: value` lines",
    "tuple_type": "a list",
    "float_parsing": "a number",
    "float_type": "a number",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "int_from_float": "a whole number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "string_type": "text",
}


def validate(document: Document, root: type[C], overrides: Sequence[str] = ()) -> C:
    """Applies the overrides and builds the config. Raises one ConfigError for all the mistakes."""
    if not isinstance(document.tree, dict):
        raise ConfigError(
            f"{document.places[()]}: is not a Seedbed config, which is a YAML mapping. "
            "`seedbed show digits` prints one to start from."
        )
    apply_overrides(document, root, overrides)
    mistakes = document.mistakes
    try:
        config = root.model_validate(document.tree)
    except pydantic.ValidationError as error:
        mistakes = [*mistakes, *_explain(error.errors(), document, root)]
    if mistakes:
        raise ConfigError(redact(some_of(mistakes, _MAX_MISTAKES, "\n")))
    return config


def overridden(config: C, overrides: Sequence[str], source: str = "config") -> C:
    """Returns a copy of a config with `key=value` overrides applied."""
    if not overrides:
        return config
    return validate(Document(config.to_tree(), {(): source}), type(config), overrides)


def _explain(errors: list[ErrorDetails], document: Document, root: type[Config]) -> Iterator[str]:
    """Yields one message for each setting that pydantic rejected."""
    # A value that fits no member of a union gives one error for each member.
    by_path: dict[KeyPath, list[tuple[ErrorDetails, type[Config] | None]]] = {}
    for error in errors[: 20 * _MAX_MISTAKES]:
        path, owner = _locate(error, document.tree, root)
        by_path.setdefault(path, []).append((error, owner))
    parents = {path[:length] for path in by_path for length in range(len(path))}
    for path, found in by_path.items():
        error, owner = found[0]
        if path in parents and error["type"] != "value_error":
            continue
        key, place = dotted(path), document.place_of(path)
        if error["type"] == "extra_forbidden" and owner:
            yield f"{place}: {_unknown_key(path, owner, document.tree, root)}"
        elif error["type"] == "missing":
            field = owner.model_fields.get(str(path[-1])) if owner else None
            description = field.description if field else None
            yield f"{place}: {key} is missing. {description or ''}".rstrip()
        elif error["type"] in ("value_error", "bad_type"):
            cause = error["msg"].removeprefix("Value error, ")
            yield f"{place}: {key}: {cause}" if key else f"{place}: {cause}"
        else:
            wanted = " or ".join(dict.fromkeys(_expectation(error) for error, _ in found))
            yield f"{place}: {key} must be {wanted}, not {_shown(error['input'])}."


def _locate(error: ErrorDetails, node: Any, annotation: Any) -> tuple[KeyPath, type[Config] | None]:
    """Returns the error's path without pydantic's union labels, and the class of its last key."""
    path: KeyPath = ()
    owner = None
    for position, key in enumerate(error["loc"], 1):
        absent = error["type"] in ("missing", "bad_type") and position == len(error["loc"])
        keys = _keys_of(node)
        if key in keys or absent:
            path = (*path, key)
            owner = config_class(annotation, node)
            annotation = child_annotation(annotation, node, key)
            node = node[key] if key in keys else None
    return path, owner


def _keys_of(node: Any) -> Container[str | int]:
    if isinstance(node, dict):
        return node
    return range(len(node)) if type(node) is list else ()


def _unknown_key(path: KeyPath, owner: type[Config], tree: Any, root: type[Config]) -> str:
    name = owner.type_name() if issubclass(owner, Choice) else dotted(path[:-1]) or "an experiment"
    settings = [dotted(known) for known in _settings(tree, root, ())]
    hint = suggestion(str(path[-1]), owner.model_fields, settings)
    return f"{dotted(path)} is not a setting of {name}. {hint}"


def _settings(node: Any, annotation: Any, path: KeyPath) -> Iterator[KeyPath]:
    """Yields every valid key, so that the error for a misplaced one can name its section."""
    owner = config_class(annotation, node)
    if owner is None or len(path) >= _MAX_HINT_DEPTH:
        return
    if issubclass(owner, Choice):
        yield (*path, "type")
    for name, field in owner.model_fields.items():
        yield (*path, name)
        default = field.default.to_tree() if isinstance(field.default, Config) else None
        child = node.get(name, default) if isinstance(node, dict) else default
        yield from _settings(child, field.annotation, (*path, name))


def _expectation(error: ErrorDetails) -> str:
    limits = error.get("ctx", {})
    if error["type"] == "too_short":
        return f"a list of at least {limits['min_length']}"
    if error["type"] == "too_long":
        return f"a list of at most {limits['max_length']}"
    return _PLAIN_EXPECTATIONS.get(error["type"], error["msg"].removeprefix("Input should be "))


def _shown(value: Any) -> str:
    return "null" if value is None else reprlib.repr(redact_tree(value))
