"""Applies `key=value` arguments to a config before it is validated."""

import copy
import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any

from seedbed.config.base import Config, plain
from seedbed.config.schema import child_annotation, config_class, options
from seedbed.config.yaml_io import MAX_DEPTH, Document, KeyPath, dotted, parse_yaml
from seedbed.credentials import redact_override
from seedbed.errors import ConfigError

logger = logging.getLogger(__name__)


def apply_overrides(document: Document, root: type[Config], overrides: Sequence[str]) -> None:
    """Applies the overrides in place. Those that fail are added to the document's `mistakes`."""
    keys = {override: key_of(override) for override in overrides}
    # Outer keys and types go first, so that neither undoes a setting given before it.
    for override in sorted(overrides, key=lambda o: (len(keys[o]), keys[o][-1] != "type")):
        try:
            _apply(document, root, override)
        except ConfigError as error:
            document.mistakes.append(str(error))


def is_overridden(key: Sequence[str], override_keys: Iterable[tuple[str, ...]]) -> bool:
    """Returns whether an override sets this key, or a section that contains it."""
    return any(tuple(key[: len(each)]) == each for each in override_keys)


def is_affected(key: Sequence[str], override_keys: Iterable[tuple[str, ...]]) -> bool:
    """Returns whether an override sets this key, a section that contains it, or a key inside it."""
    return any(tuple(key[: len(each)]) == each[: len(key)] for each in override_keys)


def overrides_of(section: str, overrides: Iterable[str]) -> list[str]:
    """Returns the overrides that change one top-level section, such as `task`."""
    return [each for each in overrides if key_of(each)[0] == section]


def preview_section(
    document: Document, root: type[Config], overrides: Sequence[str], section: str
) -> Any:
    """Returns a copy of one section with its overrides applied, before it can be validated."""
    part = Document({section: copy.deepcopy(document.tree.get(section))}, {(): ""})
    apply_overrides(part, root, overrides_of(section, overrides))
    return part.tree[section]


def key_of(override: str) -> tuple[str, ...]:
    """Returns the parts of the key in `a.b=1`, `a.0.b=1` or `a[0].b=1`."""
    key = override.partition("=")[0].strip()
    return tuple(re.sub(r"\[(-?\d+)\]", r".\1", key).split("."))


def _apply(document: Document, root: type[Config], override: str) -> None:
    place = f"override {redact_override(override)}"
    parts = key_of(override)
    text = override.partition("=")[2].strip()
    if not text or not all(parts) or len(parts) > MAX_DEPTH:
        raise ConfigError(f"{place}: write key=value, such as train.steps=100. Unset with null.")

    path: KeyPath = ()
    node = document.tree
    annotation = root
    for part in parts[:-1]:
        key = _key_in(node, part, path, place)
        if isinstance(node, dict) and key not in node:
            node[key] = _default(config_class(annotation, node), part)
            document.places[(*path, key)] = place
        annotation = child_annotation(annotation, node, key)
        if node[key] is None:
            node[key] = {}
            document.places[(*path, key)] = place
        elif isinstance(node[key], str) and config_class(annotation, node[key]):
            node[key] = {"type": node[key]}
        node = node[key]
        path = (*path, key)

    key = _key_in(node, parts[-1], path, place)
    value = _parse(text, child_annotation(annotation, node, key), place)
    owner = config_class(annotation, node)
    if owner and key in owner.alternatives and value is not None:
        node.update(dict.fromkeys(owner.alternatives))
    if owner and node.get(key) != value:
        node.update(owner.cleared_by([key]))
    node[key] = value
    if key == "type" and owner and (new_owner := config_class(annotation, node)):
        _drop_settings_of_old_type(node, owner, new_owner, path)
    here = (*path, key)
    document.places = {
        other: at for other, at in document.places.items() if other[: len(here)] != here
    }
    document.places[here] = place


def _key_in(node: Any, part: str, path: KeyPath, place: str) -> str | int:
    """Returns the dict key or list index that one part of an override's key selects in `node`."""
    if isinstance(node, dict):
        return part
    if not isinstance(node, list):
        raise ConfigError(f"{place}: {dotted(path)} is a single value, so it has no {part}.")
    if not re.fullmatch(r"-?[0-9]{1,9}", part) or not -len(node) <= int(part) < len(node):
        raise ConfigError(
            f"{place}: {dotted(path)} is a list of {len(node)}, counted from 0, and has no item "
            f"{part}. To change its length, give the whole list."
        )
    return int(part) % len(node)


def _default(owner: type[Config] | None, name: str) -> Any:
    field = owner.model_fields.get(name) if owner else None
    if field is None or field.is_required():
        return None
    return plain(field.get_default(call_default_factory=True))


def _parse(text: str, annotation: Any, place: str) -> Any:
    is_text = set(options(annotation)) - {type(None)} == {str}
    if is_text and text != "null" and text[0] not in "'\"":
        return text  # A path may hold ': ' or ' #', which mean something to YAML.
    document = parse_yaml(text, place)
    if document.mistakes:
        raise ConfigError("\n".join(document.mistakes))
    return document.tree


def _drop_settings_of_old_type(
    node: dict[str, Any], old: type[Config], new: type[Config], path: KeyPath
) -> None:
    """Drops the old type's settings, except those that the new type shares with it."""
    for name, field in old.model_fields.items():
        shared = name in new.model_fields and new.model_fields[name].annotation == field.annotation
        is_particular = new is not old and name in old.particular
        if (shared and not is_particular) or name not in node:
            continue
        dropped = node.pop(name)
        if dropped != _default(old, name):
            logger.info("%s is dropped: the type is now %s.", dotted((*path, name)), node["type"])
