"""Prints all that users can name: python tests/surface.py > tests/surface.txt"""

import importlib
import inspect
from typing import Literal, get_args, get_origin

import typer

import seedbed
from seedbed.cli.commands import app
from seedbed.config import Choice, Config

PACKAGES = ("backbones", "callbacks", "config", "data", "metrics", "nn", "tasks.classification")
EXTENDED = ("task:Task", "task:TaskConfig", "data:Source", "callbacks:Callback")


def signature(name, function):
    """A line for each argument, so that adding one removes no line."""
    yield f"function {name}"
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        kind = each.kind.name.lower()
        at = f" at {place}" if "positional" in kind else ""
        yield f"function {name} takes {each.name}{at}{' always' * (each.default is each.empty)}"


def members(name, kind):
    for member in vars(kind):
        value = inspect.getattr_static(kind, member)
        if member.startswith(("_", "model_")):
            continue
        if inspect.isfunction(value):
            yield from signature(f"{name}.{member}", value)
        else:
            yield f"member {name}.{member}"
    # A new one would break every subclass.
    yield f"class {name} requires {sorted(getattr(kind, '__abstractmethods__', ()))}"


def python():
    for name in seedbed.__all__:
        value = getattr(seedbed, name)
        yield from signature(name, value) if inspect.isfunction(value) else [f"class {name}"]
    yield from members("Run", seedbed.Run)
    for package in PACKAGES:
        names = importlib.import_module(f"seedbed.{package}").__all__
        yield from (f"name {package}.{name}" for name in names)
    for module, name in (each.split(":") for each in EXTENDED):
        yield from members(name, getattr(importlib.import_module(f"seedbed.{module}"), name))


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        yield from (f"flag {name} {x}" for each in command.params for x in each.opts if x[0] == "-")


def leaves(annotation):
    if get_origin(annotation) is Literal or not get_args(annotation):
        yield annotation
    else:
        yield from (leaf for each in get_args(annotation) for leaf in leaves(each))


def keys(config, seen):
    """By class, since one class serves many places."""
    if config in seen:
        return
    seen.add(config)
    if issubclass(config, Choice) and config.is_family():
        for name in config.types:
            yield f"type {config.__name__} {name}"
            yield from keys(config.select(name), seen)
    for name, field in config.model_fields.items():
        found = list(leaves(field.annotation))
        yield f"key {config.__name__}.{name}"
        for leaf in found:
            if get_origin(leaf) is Literal:
                yield from (f"key {config.__name__}.{name}={value}" for value in get_args(leaf))
            elif isinstance(leaf, type) and issubclass(leaf, Config):
                yield from keys(leaf, seen)


def surface():
    recipes = (f"recipe {name}" for name in seedbed.list_recipes())
    return sorted({*python(), *flags(), *recipes, *keys(seedbed.Experiment, set())})


if __name__ == "__main__":
    print("\n".join(surface()))
