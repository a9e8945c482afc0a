"""Opens the splits at a path as `train --data` does, but past a missing or a broken one."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from seedbed.config.base import plain
from seedbed.config.overrides import key_of
from seedbed.config.validation import overridden
from seedbed.config.yaml_io import Document
from seedbed.data import Source, SourceConfig, findings
from seedbed.data.discovery import discover
from seedbed.data.splits import Splits, settings_for
from seedbed.errors import DataError
from seedbed.experiment.config import Experiment
from seedbed.inspection.recognition import ANY
from seedbed.recipes import RECIPES
from seedbed.resolve.experiment import DEFAULT_HOLDOUT, load_config
from seedbed.resolve.pretrained_defaults import validate_with_weights
from seedbed.task import TaskConfig

logger = logging.getLogger(__name__)

Config = str | Path | Experiment

_FORMATS_BY_RECIPE = {
    "quick_resnet": ("image_folder", "image_list", "image_records", "tfds"),
    "quick_retinanet": ("coco", "voc", "object_records", "tfds_objects"),
    "quick_yolo": ("yolo_labels",),
    "quick_video": ("video_folder", "video_list", "video_records"),
    "quick_dlrm": ("table",),
}


class Split(NamedTuple):
    format: str
    stored: Source
    """As its files hold it: documents, or a table's text."""
    source: Source
    """As the task reads it."""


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
    written = None if config is None else _as_written(config, overrides)
    found = discover(path, written.task.formats if written else ANY)
    found = {name or "train": source for name, source in found.items()}
    first = found.get("train") or next(iter(found.values()))
    recipe = None
    if written is None:
        written = _as_written(recipe := _recipe_for(first, open_once), overrides)
    experiment = _reading({"train": first} | found, written, overrides)
    reader = experiment.task.reader(experiment.data.train)

    def open_split(name: str) -> Split:
        stored = open_once(source := experiment.data.sources[name])
        if max_rows and hasattr(stored, "first") and not experiment.data.holdout:
            stored = stored.first(max_rows + 1)  # One more tells whether the table goes on.
        if not len(read := reader(stored)):
            raise DataError(f"{path}: the {name} split has no example that can be used.")
        return Split(source.type_name(), stored, read)

    names = [name for name in experiment.data.sources if name != "train" or name in found]
    splits = findings.sound("unreadable", names, open_split)
    if "train" not in found:
        fault = f"{path}: has {' and '.join(found)}, but no train split. It can only be scored."
        findings.refuse("refusal", [fault])
    elif experiment.data.holdout and (whole := splits.get("train")):
        parted = Splits(experiment.data, opened={"train": whole.source})
        parts = findings.sound("refusal", ("train", "validation"), parted.__getitem__)
        splits = {name: Split(whole.format, x, x) for name, x in parts.items()} | {
            name: each for name, each in splits.items() if name not in parts
        }
    elif names == ["train"]:
        logger.info("There is one split, so training holds out %s.", f"{DEFAULT_HOLDOUT:.0%}")
    return Opened(recipe, experiment, splits)


def stated_task(experiment: Experiment, train: Source, overrides: Sequence[str]) -> TaskConfig:
    """Without what came from the config's own data. Overrides have the last word."""
    forgotten = experiment.replace(task=experiment.task.without_data(train))
    own = [each for each in overrides if key_of(each)[0] == "task"]
    return overridden(forgotten, own).task


def _recipe_for(source: SourceConfig, open_once: Callable[[SourceConfig], Source]) -> str:
    format_, has_labels = source.type_name(), getattr(source, "label_key", "") is not None
    recipe = next((k for k, x in _FORMATS_BY_RECIPE.items() if format_ in x and has_labels), None)
    if recipe == "quick_retinanet":
        with findings.passing("unreadable"):
            if (catalogue := open_once(source).catalogue) and catalogue.masks.any():
                return "quick_maskrcnn"
    return recipe or "quick_reformer"


def _as_written(config: Config, overrides: Sequence[str]) -> Experiment:
    """With the task's type. Other overrides may fit only once the data is in."""
    recipe = RECIPES.get(config) if isinstance(config, str) else None
    typing = [each for each in overrides if key_of(each) in (("task",), ("task", "type"))]
    return load_config((recipe and recipe.with_data) or config, typing)


def _reading(
    sources: Mapping[str, SourceConfig], written: Experiment, overrides: Sequence[str]
) -> Experiment:
    tree = written.to_tree()
    written.task.adapt(tree["task"], sources["train"])
    tree["data"] |= plain(settings_for(sources))
    return validate_with_weights(Document(tree, {(): "config"}), overrides)
