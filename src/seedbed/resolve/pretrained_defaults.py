"""The settings that a config takes over from the weights that it starts from."""

import contextlib
import json
import logging
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pydantic

from seedbed.config.base import Tree, plain
from seedbed.config.imports import is_reference
from seedbed.config.overrides import apply_overrides, is_overridden, key_of, preview_section
from seedbed.config.schema import config_class
from seedbed.config.stored import ImportPolicy, StoredName
from seedbed.config.trust import has_consent
from seedbed.config.validation import overridden, validate
from seedbed.config.yaml_io import Document
from seedbed.credentials import redact
from seedbed.data import SourceConfig
from seedbed.errors import ConfigError, some_of
from seedbed.experiment.config import Experiment
from seedbed.experiment.init import InitConfig
from seedbed.pretrained import open_weights
from seedbed.pretrained.settings import (
    ABSENT,
    BACKBONE_KEYS,
    differing_conventions,
    readable_settings,
    shared_parts,
    value_at,
)
from seedbed.task import TaskConfig

logger = logging.getLogger(__name__)


def validate_with_weights(
    document: Document, overrides: Sequence[str], continued: Experiment | None = None
) -> Experiment:
    """Validates a config, with the architecture and preprocessing of its `init.weights`.

    The weights fill in what the config leaves out, so a complete config opens nothing. Weights
    that an override names also replace what it states. Other overrides have the last word.

    `continued` is the config of the checkpoint that training goes on from. It already holds what
    the weights once supplied, so it stands in for them: they may have changed or gone since.
    """
    defaults = _PretrainedDefaults.of(document, overrides)
    if not defaults:
        return validate(document, Experiment, overrides)
    if continued and continued.init.weights == defaults.location and defaults.may_have_settings():
        defaults.repeat(continued)
        return validate(document, Experiment, overrides)
    source = defaults.adopt()
    experiment = validate(document, Experiment, overrides)
    if "type" in source:
        return experiment

    # These weights state no architecture, at most conventions that suit several backbones.
    for name, value in differing_conventions(source, experiment.task).items():
        if defaults.takes_convention(name):
            with contextlib.suppress(ConfigError):  # Then no tensor fits, which loading reports.
                experiment = overridden(experiment, [f"task.{name}={json.dumps(value)}"])
                logger.info("From the weights: task.%s=%s", name, value)
    return experiment


class _PretrainedDefaults:
    """Writes a source's settings into a document, before its overrides are applied."""

    def __init__(self, document: Document, overrides: Sequence[str], stated: Tree) -> None:
        self._document = document
        self._override_keys = [key_of(each) for each in overrides]
        self._stated = stated
        self._init = InitConfig.model_validate(stated["init"])
        self._task = TaskConfig.select(stated["task"]["type"])
        self._warm_start = self._task.warm_start
        self.location = str(self._init.weights)
        self._weights = open_weights(self.location)
        self.replaces = any(key in (("init",), ("init", "weights")) for key in self._override_keys)
        """Whether an override names the weights, which then replace the config's settings."""
        self._left_out = tuple(filter(self._is_left_out, BACKBONE_KEYS))

    @classmethod
    def of(cls, document: Document, overrides: Sequence[str]) -> "_PretrainedDefaults | None":
        """Returns None if there are no weights, or if the config has a mistake to report."""
        with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
            if not preview_section(document, Experiment, overrides, "init")["weights"]:
                return None
            stated = {
                name: preview_section(document, Experiment, overrides, name)
                for name in ("init", "task", "data")
            }
            if isinstance(document.tree["task"], dict):
                defaults = cls(document, overrides, stated)
                # A later change of type would drop adopted settings as those of the old type.
                retyping = [each for each in overrides if key_of(each) == ("task", "type")]
                apply_overrides(document, Experiment, retyping)
                return defaults
        return None

    def is_overridden(self, dotted_key: str) -> bool:
        """Returns whether an override sets this key, or a group that holds it."""
        key = tuple(dotted_key.split("."))
        return is_overridden(key, self._override_keys)

    def takes_convention(self, key: str) -> bool:
        """Returns whether the weights decide a setting of the task, such as `image.mean`."""
        is_open = self.replaces or key.startswith(self._left_out)
        return is_open and not self.is_overridden(f"task.{key}")

    def may_have_settings(self) -> bool:
        """Returns whether the weights can have supplied what `repeat` takes. It fetches nothing."""
        if self._weights.is_published or not os.path.exists(self.location):
            return True
        source = self._weights.task
        return "type" in source or (bool(source) and not self.replaces)

    def adopt(self) -> Tree:
        """Takes the settings from the weights, and returns all the settings that they state."""
        warm_start = self._warm_start
        every_key = (*BACKBONE_KEYS, *warm_start.architecture, *warm_start.inputs)
        own_keys = filter(self._is_of_its_group, self._known(every_key))
        if not self.replaces and not any(map(self._is_left_out, own_keys)):
            return {}
        source = self._weights.task
        if "type" not in source:
            return source
        is_same_task = source["type"] == self._task.type_name()
        is_built_in = self._task.type_name() in TaskConfig.types
        if is_same_task or (is_built_in and shared_parts(self._task, source) != ("backbone/",)):
            self._set_part("all")
        is_whole = is_same_task and self._init.part == "all"
        keys = self._keys_to_take(is_same_task, is_whole)
        if not is_same_task and not is_built_in:  # Its `image` may be a setting of another kind.
            keys = [key for key in keys if value_at(self._stated["task"], key) is not ABSENT]
        train = self._training_split()
        with readable_settings(self.location):
            adoptable = warm_start.adoptable(self._stated["task"], source, train)
            if self.replaces and not is_same_task:
                # The task may add what it needs around another task's backbone, such as a neck.
                keys += self._known([key for key in adoptable if key not in source])
            self._write(adoptable, keys, self._weights.trusted_types)
            if is_whole:
                self._write_groups(source)
        return source

    def repeat(self, continued: Experiment) -> None:
        """Takes the same settings from the run that once adopted them."""
        self._set_part(continued.init.part)
        source = continued.task.to_tree()
        own = self._stated["task"]
        if source["type"] != self._task.type_name():
            return
        keys = self._keys_to_take(is_same_task=True, is_whole=self._init.part == "all")
        if self.replaces:  # These parts are switched off, and `adopt` may have added them.
            keys += [key for key in self._warm_start.architecture if value_at(own, key) is None]
        unlearned = {name for name in self._warm_start.learned if own.get(name) is None}
        self._write(source, [key for key in keys if key not in unlearned])
        if self._init.part == "all":
            self._write_groups(source)

    def _write_groups(self, source: Tree) -> None:
        groups = self._warm_start.adopted_groups(self._stated["task"], source, self.replaces)
        self._write(groups, list(groups))

    def _set_part(self, part: str) -> None:
        """Replaces an `init.part` that the config meant for its own, now overridden, weights."""
        init = self._document.tree.get("init")
        has_own_weights = isinstance(init, dict) and init.get("weights")
        is_free = self.replaces and has_own_weights and not self.is_overridden("init.part")
        if is_free and part != self._init.part:
            init["part"] = part
            self._init = self._init.replace(part=part)
            logger.info("From the weights: init.part=%s", part)

    def _keys_to_take(self, is_same_task: bool, is_whole: bool) -> list[str]:
        """Returns the dotted keys of the settings that are taken from the weights."""
        keys = list(BACKBONE_KEYS)
        if is_whole:
            keys += self._warm_start.architecture
        elif self._init.part == "backbone_and_neck":
            keys.append("neck")
        keys = [key for key in self._known(keys) if self.replaces or self._is_left_out(key)]
        if not is_same_task:
            return keys
        # A config that chooses how to resize position embeddings means to train at its own size.
        resizes = self._init.resize_positions != InitConfig().resize_positions
        # A published model's image size is no reason to change a recipe's.
        is_own = not self._weights.is_published
        takes_inputs = self.replaces and is_whole and is_own and not resizes
        for key in self._known(self._warm_start.inputs):
            is_in_a_file = ("task", *key.split(".")) in self._document.places
            if self._is_left_out(key) or (takes_inputs and not is_in_a_file):
                keys.append(key)
        return keys

    def _known(self, keys: Sequence[str]) -> list[str]:
        """Returns the keys that this type of task has."""
        return [key for key in keys if key.partition(".")[0] in self._task.model_fields]

    def _is_of_its_group(self, key: str) -> bool:
        """Returns False for a key that only another type of its group has."""
        group, *inner = key.split(".")
        annotation = self._task.model_fields[group].annotation
        owner = config_class(annotation, self._stated["task"].get(group))
        return not (inner and owner) or inner[0] in owner.model_fields

    def _is_left_out(self, key: str) -> bool:
        node = self._document.tree["task"]
        for name in key.split("."):
            if not isinstance(node, dict):
                return isinstance(node, str)  # A type's name alone stands for its defaults.
            if name not in node:
                return True
            node = node[name]
        return False

    def _training_split(self) -> SourceConfig | None:
        with contextlib.suppress(pydantic.ValidationError):
            return SourceConfig.model_validate(value_at(self._stated, "data.train"))
        return None

    def _write(self, source: Tree, keys: Sequence[str], trusted: Collection[str] = ()) -> None:
        """Copies settings into the document. The `trusted` types count as named by the user."""
        own = self._stated["task"]
        changes = []
        named = {str(name): name for name in (*trusted, *_references(own))}
        for key in keys:
            value = value_at(source, key)
            old = value_at(own, key)
            if value is ABSENT or self.is_overridden(f"task.{key}"):
                continue
            if _is_in_another_type(key, source, own):
                continue
            foreign = sorted(set(_references(value)) - named.keys())
            if foreign and not (has_consent() or self._is_left_out(key)):
                logger.warning(
                    "task.%s is not taken from the weights, since that would import %s. If you "
                    "trust that code, name it in your own config, or add --trust-code.",
                    key,
                    some_of(foreign),
                )
                continue
            value = _guarded(value, named)
            self._keep_training_settings(key, value, old)
            if self._put(key, value) and old is not ABSENT:
                changes += _changes(f"task.{key}", old, value)
        changes = [each for each in changes if not self._is_undone(each)]
        if changes:
            logger.info("From the weights: %s", redact(some_of(changes, 60, " ")))

    def _is_undone(self, change: str) -> bool:
        return self.is_overridden(".".join(key_of(change)))

    def _keep_training_settings(self, key: str, value: Any, old: Any) -> None:
        """Keeps the config's own dropout and the like, even inside a group that is adopted."""
        if not isinstance(value, dict) or not isinstance(old, dict):
            return
        if value.get("type") != old.get("type"):
            return
        for name in self._task.training_only:
            if name.startswith(f"{key}."):
                *groups, leaf = name.removeprefix(f"{key}.").split(".")
                kept = value_at(old, ".".join([*groups, leaf]))
                if kept is not ABSENT:
                    node = value
                    for group in groups:
                        node = node.setdefault(group, {})
                    node[leaf] = kept

    def _put(self, key: str, value: Any) -> bool:
        """Sets a key. Returns False if the config has switched off the group that holds it."""
        node = self._document.tree["task"]
        *groups, leaf = key.split(".")
        for group in groups:
            if group not in node:
                field = self._task.model_fields[group]
                node[group] = {} if field.is_required() else plain(field.get_default())
            elif isinstance(node[group], str):
                node[group] = {"type": node[group]}
            node = node[group]
            if not isinstance(node, dict):
                return False
        node[leaf] = value
        path = ("task", *groups, leaf)
        places = self._document.places
        self._document.places = {
            other: place for other, place in places.items() if other[: len(path)] != path
        }
        self._document.places[path] = self.location
        return True


def _references(value: Any) -> Iterator[str]:
    """Yields the `module:Class` names that validating this value could import."""
    if isinstance(value, str) and is_reference(value):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item)


def _guarded(value: Any, named: Mapping[str, str]) -> Any:
    """Returns a copy whose types need the user's trust, except for those in `named`."""
    if isinstance(value, dict):
        return {key: _guarded(item, named) for key, item in value.items()}
    if isinstance(value, list):
        return [_guarded(item, named) for item in value]
    if not isinstance(value, str) or not is_reference(value):
        return value
    run = value.policy.run if isinstance(value, StoredName) else None
    return named.get(value) or StoredName(str(value), ImportPolicy("required", run))


def _is_in_another_type(key: str, source: Tree, own: Tree) -> bool:
    """Returns whether the group that holds this key has different types in the two configs."""
    group, _, _ = key.rpartition(".")
    theirs, ours = (value_at(tree, f"{group}.type") for tree in (source, own))
    return theirs is not ABSENT and ours is not ABSENT and theirs != ours


def _changes(key: str, old: Any, new: Any) -> list[str]:
    """Lists the differences as overrides. For a new type, only the type is listed."""
    if not isinstance(old, dict) or not isinstance(new, dict):
        text = new if isinstance(new, str) else json.dumps(new, separators=(",", ":"))
        return [] if old == new else [f"{key}={text}"]
    if old.get("type") != new.get("type"):
        return [f"{key}.type={new.get('type')}"]
    changes = []
    for name in new:
        if name in old:
            changes += _changes(f"{key}.{name}", old[name], new[name])
    return changes
