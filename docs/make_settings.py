"""Prints settings.md from the config classes: python docs/make_settings.py > docs/settings.md"""

import json
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from seedbed import Experiment
from seedbed.config import Choice, Config
from seedbed.config.base import plain

INTRODUCTION = """\
# Settings

Every key of a config, generated from the fields by `docs/make_settings.py`.
[Configs](configs.md) explains the syntax. `N` stands for a place in a list, and `NAME` for a name
that you choose."""


def nested(annotation: Any, key: str) -> Iterator[tuple[type[Config], str]]:
    origin = get_origin(annotation)
    if origin is None and isinstance(annotation, type) and issubclass(annotation, Config):
        yield annotation, key
    for argument in get_args(annotation):
        yield from nested(argument, key + {tuple: ".N", dict: ".NAME"}.get(origin, ""))


def choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in choices(argument)]


def spelt(value: Any) -> str:
    if isinstance(value, Choice):
        return value.type_name()
    if isinstance(value, tuple):
        return f"[{', '.join(map(spelt, value))}]"
    if isinstance(value, str):
        return value if value.isprintable() else json.dumps(value)
    return json.dumps(plain(value)).replace('"', "")


def table(config: type[Config], names: list[str]) -> str:
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for name in names:
        field = config.model_fields[name]
        default = "required" if field.is_required() else f"`{spelt(field.default)}`"
        if len(default) > 60:
            default = "see below"
        options = ", ".join(f"`{choice}`" for choice in choices(field.annotation))
        meaning = f"{field.description}{f' Values: {options}.' if options else ''}"
        rows.append(f"| `{name}` | {default} | {meaning.replace('|', '&#124;')} |")
    return "\n".join(rows) if names else "No settings of its own."


def sections(config: type[Config], key: str, seen: dict[type, str]) -> Iterator[str]:
    title = f"## `{key}`" if key else "## Top level"
    if config in seen:
        if seen[config] != key:
            yield f"{title}\n\nAs `{seen[config]}`."
        return
    seen[config] = key
    shared = config.model_fields
    yield f"{title}\n\n{table(config, list(shared))}" if shared else title
    members = [config.select(name) for name in config.types] if issubclass(config, Choice) else []
    for member in members:
        own = [n for n, f in member.model_fields.items() if repr(f) != repr(shared.get(n))]
        about = f"{member.__doc__}\n\n" if member.__doc__ else ""
        yield f"### `type: {member.type_name()}`\n\n{about}{table(member, own)}"
    for member in members or [config]:
        for name, field in member.model_fields.items():
            if name not in shared or member is (members or [config])[0]:
                for child, child_key in nested(field.annotation, f"{key}.{name}".lstrip(".")):
                    yield from sections(child, child_key, seen)


if __name__ == "__main__":
    print("\n\n".join([INTRODUCTION, *sections(Experiment, "", {})]))
