"""Compares the settings that are stored with weights to those of the task that loads them."""

import contextlib
from collections.abc import Iterator
from typing import Any

from seedbed.config.base import Tree
from seedbed.errors import InputError
from seedbed.task import TaskConfig

BACKBONE_KEYS = ("backbone", "image.mean", "image.std")
"""The settings that a backbone's weights depend on, whatever the task."""

ABSENT: Any = object()
"""What `value_at` returns for a key that the settings lack."""


def value_at(tree: Any, key: str) -> Any:
    """Returns the setting with this dotted key, or `ABSENT`."""
    for name in key.split("."):
        if not isinstance(tree, dict) or name not in tree:
            return ABSENT
        tree = tree[name]
    return tree


def shared_parts(task: type[TaskConfig], source: Tree) -> tuple[str, ...]:
    """Returns the prefixes of the paths that a source with these settings can supply."""
    source_type = source.get("type")
    if source_type == task.type_name() or not isinstance(source_type, str):
        return ("",)
    if source_type in TaskConfig.types and task.type_name() in TaskConfig.types:
        return task.warm_start.shared_parts(source_type)
    return ("",)  # A user's task may extend any family, so the tensors' names decide.


def differing_conventions(source: Tree, task: TaskConfig) -> dict[str, Any]:
    """Returns the source's conventions (see `WarmStart.conventions`) that the task lacks."""
    ours = task.warm_start.conventions(task.to_tree())
    theirs = {key: value for key, value in source.items() if "." in str(key)}
    theirs |= task.warm_start.conventions(source)
    return {key: value for key, value in theirs.items() if ours.get(key, value) != value}


@contextlib.contextmanager
def readable_settings(location: str) -> Iterator[None]:
    """Explains a failure to use the source's settings, which nothing has validated."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        first_line = str(error).partition("\n")[0]
        raise InputError(
            f"{location}: the task's settings that are stored with these weights cannot be used "
            f"({type(error).__name__}: {first_line}). Restore its config, or export it again."
        ) from error
