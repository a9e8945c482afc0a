"""Turns the dicts in which a program gives configs and overrides into their usual forms."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from seedbed.config.base import Config
from seedbed.config.yaml_io import MAX_DEPTH
from seedbed.errors import ConfigError

Override: TypeAlias = str | Mapping[str, Any]
"""`key=value`, or a dict of values by key. Its keys may be dotted, and its dicts nested."""

_KEY = re.compile(r"[^\W\d]\w*(\.\w+|\[-?\d+\])*")


def override_texts(overrides: Iterable[Override]) -> list[str]:
    """Returns the overrides as `key=value` strings."""
    texts = []
    for override in overrides:
        if isinstance(override, str):
            texts.append(override)
        elif isinstance(override, Mapping):
            for key, value in plain_tree(override).items():
                texts.extend(_texts(key, value))
        else:
            raise ConfigError(
                f"An override cannot be a {type(override).__name__}. Give strings such as "
                "'train.epochs=3', or a dict such as {'train.epochs': 3}. Data goes in data=."
            )
    return texts


def plain_tree(value: Any, path: tuple[str, ...] = ()) -> Any:
    """Returns a copy in the types that YAML has, with configs, paths and arrays converted."""
    if len(path) > MAX_DEPTH:
        raise ConfigError(f"{path[0]}: nests deeper than the limit of {MAX_DEPTH} levels.")
    if isinstance(value, Config):
        return value.to_tree()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain_tree(item, (*path, str(key))) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain_tree(item, (*path, str(n))) for n, item in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise ConfigError(
        f"{'.'.join(path)}: cannot be a {type(value).__name__}. A setting is a number, a text, "
        "True, False, None, a config object, or a list or dict of these."
    )


def _texts(key: str, value: Any) -> Iterator[str]:
    """A nested dict changes only the settings that it names, unless it chooses a `type`."""
    names_settings = isinstance(value, dict) and value and all(map(_KEY.fullmatch, value))
    if names_settings and "type" not in value:
        for name, item in value.items():
            yield from _texts(f"{key}.{name}", item)
    else:
        # YAML would refuse or fold some characters, and does not join JSON's surrogate pairs.
        text = json.dumps(value, ensure_ascii=False)
        escaped = (x if x.isprintable() else f"\\U{ord(x):08x}" for x in text)
        yield f"{key}={''.join(escaped)}"
