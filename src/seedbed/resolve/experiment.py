"""Turns CONFIG, the overrides and `--data` into an Experiment and its splits."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seedbed.config.imports import import_object
from seedbed.config.overrides import is_overridden, key_of
from seedbed.data.records.shards import allowing_missing_shards
from seedbed.data.splits import Splits
from seedbed.experiment.config import Experiment
from seedbed.experiment.given_data import forget_old_data
from seedbed.experiment.stored_data import is_migrated
from seedbed.recipes import RECIPES
from seedbed.resolve.continuation import Continued, Inheritance, KeyPath
from seedbed.resolve.new_data import replace_sources, sets_for_new_data, with_fake_data
from seedbed.resolve.pretrained_defaults import validate_with_weights
from seedbed.resolve.reading import ConfigLike, read_config
from seedbed.resolve.recipe_forms import takes_data_form
from seedbed.resolve.selection import check_best_checkpoint, needs_holdout, with_default_holdout

_BEST_KEYS = (("checkpoint", "best"), ("checkpoint", "best_is"), ("checkpoint", "patience"))


def load_config(config: ConfigLike, overrides: Sequence[str] = ()) -> Experiment:
    """Reads and validates a config with its overrides, without opening any data."""
    return validate_with_weights(read_config(config), overrides)


def resolve(
    config: ConfigLike,
    overrides: Sequence[str],
    data: str | Path | None,
    fake_data: bool = False,
    continued: Continued | None = None,
    converts: bool = False,
    follows_data: bool = True,
) -> tuple[Experiment, Splits]:
    """Returns the experiment and its data. Overrides take precedence, also over `data`.

    `continued` is the run that training continues from, whose holdout stays as it is. With
    `follows_data`, a recipe may fit settings such as its length to `data`.

    If it `converts` another trainer's checkpoint, or continues such a run, the config describes a
    model that exists. The data then changes no head's width, and nothing is held out unasked, since
    the other trainer may have trained on all of it.
    """
    is_converted = converts or (continued is not None and continued.is_converted)
    recipe = RECIPES.get(config) if isinstance(config, str) else None
    keys = [key_of(override) for override in overrides]
    stored = continued.config if continued else None
    function = None
    if recipe and (data is not None or takes_data_form(recipe, stored, converts, keys)):
        function = recipe.with_data
    document = read_config(config, function)
    is_a_recipe = recipe or (isinstance(config, str) and config.startswith("seedbed.recipes."))
    written = {} if is_a_recipe else copy.deepcopy(document.tree)

    def is_stated(key: KeyPath) -> bool:
        """Returns whether the user chose a setting, rather than a recipe or a default."""
        return is_overridden(key, keys) or _has_value(written, key)

    if data is not None:
        is_old_run = continued is not None and is_migrated(continued.folder, continued.config)
        with allowing_missing_shards(is_old_run):
            replace_sources(document, data, overrides)
    experiment = validate_with_weights(document, overrides, stored)
    if fake_data:
        experiment = with_fake_data(experiment, overrides)

    inheritance = Inheritance.of(experiment, continued)
    experiment = inheritance.with_stored_settings(experiment, is_stated)
    splits = inheritance.splits(experiment)
    if data is not None:
        may_hold_out = ("data", "holdout") not in keys and not is_converted
        if may_hold_out and needs_holdout(experiment, continued):
            splits = with_default_holdout(splits)
        sets = sets_for_new_data(experiment.eval.sets, splits.config.split_names)
        experiment = experiment.replace(data=splits.config, eval=experiment.eval.replace(sets=sets))
        if not is_converted:
            experiment = forget_old_data(experiment, splits["train"], overrides)
        if recipe and recipe.for_data and follows_data and not is_converted:
            for_data: Any = import_object(recipe.for_data)
            values = for_data(experiment, splits["train"])
            experiment = inheritance.with_values(experiment, values, is_stated)
        experiment = inheritance.with_stored_settings(experiment, is_stated)
    if is_converted and not (converts or fake_data):
        experiment = experiment.replace(task=experiment.task.with_classes_by_id(splits["train"]))
    if continued and type(continued.config.task) is type(experiment.task):
        task = experiment.task.continuing(continued.config.task, keys)
        experiment = experiment.replace(task=task)
    if experiment.checkpoint.best:
        experiment = check_best_checkpoint(experiment, continued, any(map(is_stated, _BEST_KEYS)))
    return experiment, splits


def _has_value(tree: object, key: KeyPath) -> bool:
    for name in key:
        tree = tree.get(name) if isinstance(tree, dict) else None
    return tree is not None
