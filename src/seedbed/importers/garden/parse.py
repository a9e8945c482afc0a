"""YAML to a list of leaves. As upstream, the later of two equal keys counts."""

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
_OWN_SECTIONS = {"runtime", "trainer", "restrictions", "train_dataset"}
_OWN_TASK_KEYS = {"model", "train_data", "validation_data", "losses", "init_checkpoint"}


def recognises(text: str, source: str) -> bool:
    tree = parse_yaml(text, source, foreign=True).tree
    if not isinstance(tree, dict):
        return False
    task = tree["task"] if isinstance(tree.get("task"), dict) else {}
    is_ours = "type" in task or isinstance(tree.get("task"), str)
    return not is_ours and bool(tree.keys() & _OWN_SECTIONS or task.keys() & _OWN_TASK_KEYS)


def owns(override: str) -> bool:
    first, *rest = key_of(override)
    if first == "task" and rest:
        tasks = (VideoConfig, RetinaNetConfig, MaskRcnnConfig, YoloConfig, RankingConfig)
        return rest[0] != "type" and not any(rest[0] in task.model_fields for task in tasks)
    return first in _OWN_SECTIONS


def parse(text: str, source: str, overrides: Sequence[str], as_upstream: bool) -> Ledger:
    document = parse_yaml(text, source, foreign=True)

    def entries(tree: Any, path: KeyPath, places: dict[KeyPath, str]) -> Iterator[Entry]:
        for leaf, value in leaves(tree, path):
            place = next(places[leaf[:n]] for n in range(len(leaf), -1, -1) if leaf[:n] in places)
            line = place.rpartition(":")[2] if place != source else None
            yield Entry(dotted(leaf), value, place, (line and int(line)) or None)

    found = list(entries(document.tree, (), document.places))
    if len(found) > MAX_KEYS:
        raise ConfigError(f"{source}: has more than the limit of {MAX_KEYS:,} keys.")
    # Upstream's flag takes several, parted by commas.
    for override in (x for each in overrides for x in re.split(r",\s*(?=[\w.]+=)", each)):
        key, _, written = (part.strip() for part in override.partition("="))
        place = f"override {override}"
        if "=" not in override:
            raise ConfigError(f"{place}: write key=value, such as trainer.train_steps=100.")
        value = parse_yaml(written, place).tree if written else ""
        for leaf, item in leaves(value, (key,)):
            new = Entry(dotted(leaf), item, place)
            found = [x for x in found if not (is_under(x.key, new.key) or is_under(new.key, x.key))]
            found.append(new)

    ledger = Ledger(source, found, as_upstream)
    for path, tree, places in document.replaced:
        for entry in entries(tree, path, places):
            ledger.set_again(entry)
    return ledger


def leaves(tree: Any, path: Any = ()) -> Iterator[tuple[Any, Any]]:
    """A list is one leaf."""
    if isinstance(tree, dict) and tree:
        for name, child in tree.items():
            yield from leaves(child, (*path, name))
    else:
        yield path, tree


def selected(section: Section, target: str, supported: Sequence[str | None], others: str) -> Any:
    """The `type` of a one-of section. `others` lists upstream's types that Seedbed lacks."""
    kind = section.choose("type", target, {name: name for name in supported})
    written = section.get("type")
    for name in filter(None, (*supported, *others.split())):
        if name != written:
            section.inert("Its type is not the selected one.", name)
        elif name != kind:
            section.unsupported(name, f"It belongs to {name}, which Seedbed does not have.")
    return kind
