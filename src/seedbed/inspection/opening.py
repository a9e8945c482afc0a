"""Opens the splits at a path as `train --data` does, but past a missing or a broken one."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from seedbed.config.overrides import key_of
from seedbed.config.yaml_io import Document
from seedbed.data import Source, SourceConfig, findings
from seedbed.data.discovery import detect
from seedbed.data.formats import PICTURE_KINDS
from seedbed.data.splits import Splits
from seedbed.errors import DataError
from seedbed.experiment.config import Experiment
from seedbed.experiment.given_data import apply_data, forget_old_data, with_lone_split_as_train
from seedbed.recipes import RECIPES
from seedbed.resolve.experiment import load_config
from seedbed.resolve.pretrained_defaults import validate_with_weights
from seedbed.resolve.selection import DEFAULT_HOLDOUT
from seedbed.task import TaskConfig

logger = logging.getLogger(__name__)

Config = str | Path | Experiment

_RECIPES_WITH_MASKS = {"quick_retinanet": "quick_maskrcnn"}
"""What replaces a format's default recipe if its objects turn out to have masks."""


class Split(NamedTuple):
    config: SourceConfig
    stored: Source
    """As its files hold it: documents, or a table's text."""
    source: Source
    """The split as the task reads it."""

    @property
    def format(self) -> str:
        """The name of the split's format, as `type:` spells it."""
        return self.config.type_name()

    @property
    def kind(self) -> str:
        """What the split holds: images, boxes, masks, videos, table, text or tokens."""
        if catalogue := self.source.catalogue:
            return "masks" if catalogue.masks.any() else "boxes"
        return "videos" if self.source.has_videos else self.config.data_kind

    @property
    def has_pictures(self) -> bool:
        """Whether the split's examples can be shown on a contact sheet."""
        return self.kind in PICTURE_KINDS


class Opened(NamedTuple):
    recipe: str | None
    """The one that was chosen, for want of a config."""
    experiment: Experiment
    splits: dict[str, Split]

    @property
    def first(self) -> Split:
        """The training split, or what stands in for it."""
        return next(iter(self.splits.values()))


def open_data(
    path: str | Path, config: Config | None, overrides: Sequence[str], max_rows: int | None
) -> Opened:
    open_once: Callable[[SourceConfig], Source] = functools.cache(lambda source: source.open())
    recipe, discovery = None, None
    if config is None:
        discovery = detect(path)
        config = recipe = _recipe_for(_first_source(discovery.sources), open_once)
    written = _as_written(config, overrides)
    # The recipe's task has the last word, as it would in `train --data`.
    if discovery is None or discovery.formats != written.task.formats:
        discovery = detect(path, written.task.formats)
    found = with_lone_split_as_train(discovery.sources)
    experiment = _reading({"train": _first_source(found)} | found, written, overrides)
    reader = experiment.task.reader(experiment.data.train)

    def open_split(name: str) -> Split:
        stored = open_once(source := experiment.data.sources[name])
        if max_rows and hasattr(stored, "first") and not experiment.data.holdout:
            stored = stored.first(max_rows + 1)  # One more tells whether the table goes on.
        if not len(read := reader(stored)):
            raise DataError(f"{path}: the {name} split has no example that can be used.")
        return Split(source, stored, read)

    names = [name for name in experiment.data.sources if name != "train" or name in found]
    splits = findings.sound("unreadable", names, open_split)
    if "train" not in found:
        fault = f"{path}: has {' and '.join(found)}, but no train split. It can only be scored."
        findings.refuse("refusal", [fault])
    elif experiment.data.holdout and (whole := splits.get("train")):
        parted = Splits(experiment.data, opened={"train": whole.source})
        parts = findings.sound("refusal", ("train", "validation"), parted.__getitem__)
        splits = {name: Split(whole.config, x, x) for name, x in parts.items()} | {
            name: each for name, each in splits.items() if name not in parts
        }
    elif names == ["train"]:
        logger.info("There is one split, so training holds out %s.", f"{DEFAULT_HOLDOUT:.0%}")
    return Opened(recipe, experiment, splits)


def stated_task(experiment: Experiment, train: Source, overrides: Sequence[str]) -> TaskConfig:
    """Without what came from the config's own data. Overrides have the last word."""
    return forget_old_data(experiment, train, overrides).task


def _first_source(found: Mapping[str, SourceConfig]) -> SourceConfig:
    return found.get("train") or next(iter(found.values()))


def _recipe_for(source: SourceConfig, open_once: Callable[[SourceConfig], Source]) -> str:
    recipe = source.suitable_recipe()
    if recipe in _RECIPES_WITH_MASKS:
        with findings.passing("unreadable"):
            catalogue = open_once(source).catalogue
            if catalogue and catalogue.masks.any():
                return _RECIPES_WITH_MASKS[recipe]
    return recipe


def _as_written(config: Config, overrides: Sequence[str]) -> Experiment:
    """With the task's type. Other overrides may fit only once the data is in."""
    recipe = RECIPES.get(config) if isinstance(config, str) else None
    typing = [each for each in overrides if key_of(each) in (("task",), ("task", "type"))]
    return load_config((recipe and recipe.with_data) or config, typing)


def _reading(
    sources: Mapping[str, SourceConfig], written: Experiment, overrides: Sequence[str]
) -> Experiment:
    tree = written.to_tree()
    apply_data(tree, sources, type(written.task))
    return validate_with_weights(Document(tree, {(): "config"}), overrides)
