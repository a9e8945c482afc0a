"""Flattens Model Garden's YAML into entries. As upstream, the later of two equal keys is used."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from seedbed.config.overrides import key_of
from seedbed.config.yaml_io import KeyPath, dotted, parse_yaml
from seedbed.errors import ConfigError
from seedbed.importers.ledger import Entry, Ledger, Section, is_under
from seedbed.tasks.classification.video.config import VideoConfig
from seedbed.tasks.detection.rcnn.config import MaskRcnnConfig
from seedbed.tasks.detection.retinanet.config import RetinaNetConfig
from seedbed.tasks.detection.yolo.config import YoloConfig
from seedbed.tasks.ranking.config import RankingConfig

MAX_KEYS = 5000
_GARDEN_SECTIONS = {"runtime", "trainer", "restrictions", "train_dataset"}
_GARDEN_TASK_KEYS = {"model", "train_data", "validation_data", "losses", "init_checkpoint"}


def recognises(text: str, source: str) -> bool:
    """Returns whether the text is YAML with Model Garden's sections instead of Seedbed's."""
    tree = parse_yaml(text, source, foreign=True).tree
    if not isinstance(tree, dict):
        return False
    task = tree["task"] if isinstance(tree.get("task"), dict) else {}
    if "type" in task or isinstance(tree.get("task"), str):  # Only Seedbed names a task this way.
        return False
    return bool(tree.keys() & _GARDEN_SECTIONS or task.keys() & _GARDEN_TASK_KEYS)


def owns(override: str) -> bool:
    """Returns whether an override uses Model Garden's keys instead of Seedbed's."""
    first, *rest = key_of(override)
    if first == "task" and rest:
        tasks = (VideoConfig, RetinaNetConfig, MaskRcnnConfig, YoloConfig, RankingConfig)
        return rest[0] != "type" and not any(rest[0] in task.model_fields for task in tasks)
    return first in _GARDEN_SECTIONS


def parse(text: str, source: str, overrides: Sequence[str], as_upstream: bool) -> Ledger:
    """Returns a ledger with one entry per leaf of the YAML, after applying the overrides."""
    document = parse_yaml(text, source, foreign=True)

    def entries(tree: Any, path: KeyPath, places: dict[KeyPath, str]) -> Iterator[Entry]:
        for leaf, value in leaves(tree, path):
            place = next(places[leaf[:n]] for n in range(len(leaf), -1, -1) if leaf[:n] in places)
            number = place.rpartition(":")[2] if place != source else ""
            line = int(number) if number else 0
            yield Entry(dotted(leaf), value, place, line or None)

    found = list(entries(document.tree, (), document.places))
    if len(found) > MAX_KEYS:
        raise ConfigError(f"{source}: has more than the limit of {MAX_KEYS:,} keys.")
    for override in _split_overrides(overrides):
        key, _, written = (part.strip() for part in override.partition("="))
        place = f"override {override}"
        if "=" not in override:
            raise ConfigError(f"{place}: write key=value, such as trainer.train_steps=100.")
        value = parse_yaml(written, place).tree if written else ""
        for leaf, item in leaves(value, (key,)):
            new = Entry(dotted(leaf), item, place)
            found = [
                old
                for old in found
                if not (is_under(old.key, new.key) or is_under(new.key, old.key))
            ]
            found.append(new)

    ledger = Ledger(source, found, as_upstream)
    for path, tree, places in document.replaced:
        for entry in entries(tree, path, places):
            ledger.record_overwritten(entry)
    return ledger


def _split_overrides(overrides: Sequence[str]) -> Iterator[str]:
    """Yields single overrides, since upstream's flag takes several separated by commas."""
    for text in overrides:
        yield from re.split(r",\s*(?=[\w.]+=)", text)


def leaves(tree: Any, path: Any = ()) -> Iterator[tuple[Any, Any]]:
    """Yields the path and value of every leaf of nested dicts. A list is a single leaf."""
    if isinstance(tree, dict) and tree:
        for name, child in tree.items():
            yield from leaves(child, (*path, name))
    else:
        yield path, tree


def selected_type(
    section: Section, target: str, supported: Sequence[str | None], others: str
) -> Any:
    """Returns the `type` of a one-of section, and marks its unselected branches as `inert`.

    `others` lists the types that upstream has and Seedbed lacks, separated by spaces.
    """
    kind = section.choose("type", target, {name: name for name in supported})
    written = section.get("type")
    for name in filter(None, (*supported, *others.split())):
        if name != written:
            section.inert("It belongs to a type that is not selected.", name)
        elif name == kind:
            if section.stated(name) == [section.key(name)] and not section.get(name):
                section.inert("It is an empty section.", name)
        else:
            section.unsupported(name, f"It belongs to {name}, which Seedbed does not have.")
    return kind
