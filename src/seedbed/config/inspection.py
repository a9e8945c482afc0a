"""Compares valid configs, and finds their settings that have no effect."""

import functools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from seedbed.config.base import Config
from seedbed.credentials import redact_tree


class Difference(NamedTuple):
    """A setting that differs between two configs, under its dotted key."""

    key: str
    old: Any
    new: Any

    def __str__(self) -> str:
        return f"{self.key}: {_abbreviated(self.old)} -> {_abbreviated(self.new)}"

    def is_under(self, *keys: str) -> bool:
        """Returns whether the setting is one of `keys`, or is nested inside one."""
        return any(f"{self.key}.".startswith(f"{key}.") for key in keys)


def differences(old: Config, new: Config) -> list[Difference]:
    """Returns the settings that differ. Credentials are neither compared nor shown."""
    return list(_differences(redact_tree(old.to_tree()), redact_tree(new.to_tree()), ""))


def inert_settings(config: Any, prefix: str = "") -> Iterator[str]:
    """Yields a warning for each setting that differs from its default but has no effect."""
    if isinstance(config, Config):
        for key, reason in config.inert_settings().items():
            *sections, name = key.split(".")
            owner = functools.reduce(getattr, sections, config)
            if getattr(owner, name) != type(owner).model_fields[name].default:
                yield f"{prefix}{key} has no effect: {reason}."
        config = dict(config)
    if isinstance(config, list | tuple):
        config = dict(enumerate(config))
    if isinstance(config, dict):
        for name, child in config.items():
            yield from inert_settings(child, f"{prefix}{name}.")


def _differences(old: Any, new: Any, key: str) -> Iterator[Difference]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new) and old != new:
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield Difference(key, old, new)


def _abbreviated(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else f"{text[:200]}..."
