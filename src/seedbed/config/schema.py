"""Follows a path through the annotations of a config that has not been validated yet."""

import types
from collections.abc import Iterator
from typing import Annotated, Any, Union, get_args, get_origin

from seedbed.config.base import Choice, Config


def options(annotation: Any) -> Iterator[Any]:
    """Yields the members of a union, without their constraints."""
    origin = get_origin(annotation)
    if origin is Annotated:
        yield from options(get_args(annotation)[0])
    elif origin in (Union, types.UnionType):
        for member in get_args(annotation):
            yield from options(member)
    else:
        yield annotation


def config_class(annotation: Any, node: Any) -> type[Config] | None:
    """Returns the config class of `node`, or None if it is not one or its `type` is invalid."""
    for option in options(annotation):
        if get_origin(option) or not (isinstance(option, type) and issubclass(option, Config)):
            continue
        if not (issubclass(option, Choice) and option.is_family()):
            return option
        try:
            return option.select(node.get("type") if isinstance(node, dict) else node)
        except ValueError:
            return None
    return None


def child_annotation(annotation: Any, node: Any, key: str | int) -> Any:
    """Returns the annotation of `node[key]`, or None if the schema has no such key."""
    if owner := config_class(annotation, node):
        field = owner.model_fields.get(str(key))
        return field.annotation if field else None
    for option in options(annotation):
        if get_origin(option) is dict and isinstance(key, str):
            return get_args(option)[1]
        if get_origin(option) in (list, tuple) and isinstance(key, int):
            return get_args(option)[0]
    return None
