"""Opens the splits at a path as `train --data` does, but continues past a missing or broken one."""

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
from seedbed.data.sequences.corpus import Corpus
from seedbed.data.sequences.windows import Windows
from seedbed.data.splits import Splits
from seedbed.errors import DataError
from seedbed.experiment.config import Experiment
from seedbed.experiment.given_data import apply_data, forget_old_data, with_lone_split_as_train
from seedbed.recipes import RECIPES
from seedbed.resolve.experiment import load_config
from seedbed.resolve.pretrained_defaults import validate_with_weights
from seedbed.resolve.reading import ConfigLike
from seedbed.resolve.selection import DEFAULT_HOLDOUT
from seedbed.task import TaskConfig

logger = logging.getLogger(__name__)


_RECIPES_WITH_MASKS = dict.fromkeys(
    ("finetune_detector", "quick_retinanet", "quick_yolo"), "quick_maskrcnn"
)
"""What replaces a format's default recipe if its objects turn out to have masks."""


class Split(NamedTuple):
    """One opened split of the inspected data."""

    config: SourceConfig
    stored: Source
    """The split as its files hold it, such as whole documents or a table's text."""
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
    """The inspected data, and the experiment that reads it."""

    recipe: str | None
    """The recipe that was chosen, if no config was given."""
    experiment: Experiment
    splits: dict[str, Split]

    @property
    def first(self) -> Split:
        """The training split, or the first other split if there is none."""
        return next(iter(self.splits.values()))


def open_data(
    path: str | Path, config: ConfigLike | None, overrides: Sequence[str], max_rows: int | None
) -> Opened:
    """Opens the data as `config` would, or else as the default recipe of its format would.

    `max_rows` limits how much of a table is read.
    """
    open_once: Callable[[SourceConfig], Source] = functools.cache(lambda source: source.open())
    recipe, discovery = None, None
    if config is None:
        discovery = detect(path)
        config = recipe = _recipe_for(_first_source(discovery.sources), open_once)
    written = _load_with_task_type(config, overrides)
    # The recipe's task decides how the path is read, as it would in `train --data`.
    if discovery is None or discovery.formats != written.task.formats:
        discovery = detect(path, written.task.formats)
    found = with_lone_split_as_train(discovery.sources)
    experiment = _with_sources({"train": _first_source(found)} | found, written, overrides)
    reader = experiment.task.reader(experiment.data.train)

    def open_split(name: str) -> Split:
        source = experiment.data.sources[name]
        stored = open_once(source)
        if max_rows and hasattr(stored, "first") and not experiment.data.held_out_share:
            stored = stored.first(max_rows + 1)  # One more tells whether the table goes on.
        read = reader(stored)
        if not len(read):
            raise DataError(f"{path}: the {name} split has no example that can be used.")
        if isinstance(stored, Corpus) and isinstance(read, Windows):
            stored = read.documents  # Only the task knows which fields are the documents.
        return Split(source, stored, read)

    names = [name for name in experiment.data.sources if name != "train" or name in found]
    splits = findings.read_each("unreadable", names, open_split)
    if "train" not in found:
        problem = f"{path}: has {' and '.join(found)}, but no train split. It can only be scored."
        findings.refuse("refusal", [problem])
    elif experiment.data.held_out_share and (whole := splits.get("train")):
        divided = Splits(experiment.data, opened={"train": whole.source})
        parts = findings.read_each("refusal", ("train", "validation"), divided.__getitem__)
        others = {name: split for name, split in splits.items() if name not in parts}
        splits = {name: Split(whole.config, part, part) for name, part in parts.items()} | others
    elif names == ["train"]:
        logger.info("There is one split, so training holds out %s.", f"{DEFAULT_HOLDOUT:.0%}")
    return Opened(recipe, experiment, _as_examples(splits, experiment.task))


def _as_examples(splits: Mapping[str, Split], task: TaskConfig) -> dict[str, Split]:
    """Gives each split its final view. One that has none is still inspected as it is stored."""

    def train() -> Source:
        return next(iter(splits.values())).source

    def examples_of(name: str) -> Source:
        return task.examples_of(splits[name].source, train)

    final = findings.read_each("refusal", splits, examples_of)
    return {name: x._replace(source=final.get(name, x.source)) for name, x in splits.items()}


def stated_task(experiment: Experiment, train: Source, overrides: Sequence[str]) -> TaskConfig:
    """Returns the task without the settings that came from the config's own data."""
    return forget_old_data(experiment, train, overrides).task


def _first_source(found: Mapping[str, SourceConfig]) -> SourceConfig:
    return found.get("train") or next(iter(found.values()))


def _recipe_for(source: SourceConfig, open_once: Callable[[SourceConfig], Source]) -> str:
    recipe = source.suitable_recipe()
    if recipe in _RECIPES_WITH_MASKS:
        with findings.recording_errors("unreadable"):
            catalogue = open_once(source).catalogue
            if catalogue and catalogue.masks.any():
                return _RECIPES_WITH_MASKS[recipe]
    return recipe


def _load_with_task_type(config: ConfigLike, overrides: Sequence[str]) -> Experiment:
    """Loads the config with only the overrides of the task's type, as others may need the data."""
    recipe = RECIPES.get(config) if isinstance(config, str) else None
    type_overrides = [each for each in overrides if key_of(each) in (("task",), ("task", "type"))]
    if recipe and recipe.with_data:
        config = recipe.with_data
    return load_config(config, type_overrides)


def _with_sources(
    sources: Mapping[str, SourceConfig], written: Experiment, overrides: Sequence[str]
) -> Experiment:
    """Returns the experiment with these sources and all the overrides applied."""
    tree = written.to_tree()
    apply_data(tree, sources, type(written.task))
    return validate_with_weights(Document(tree, {(): "config"}), overrides)
