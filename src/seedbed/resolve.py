"""From what a user typed (CONFIG, `key=value` and `--data`) to an `Experiment`."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import pydantic

from seedbed.config.imports import import_object, is_reference
from seedbed.config.overrides import key_of
from seedbed.config.validation import overridden, validate
from seedbed.config.yaml_io import read_yaml
from seedbed.data.discovery import discover
from seedbed.data.splits import Splits
from seedbed.errors import ConfigError, DataError, did_you_mean
from seedbed.recipes import RECIPES
from seedbed.training.experiment import EvalSet, Experiment

logger = logging.getLogger(__name__)

DEFAULT_HOLDOUT = 0.1


def resolve(
    config: str | Path | Experiment, overrides: Sequence[str], data: str | Path | None
) -> tuple[Experiment, Splits]:
    """Overrides have the last word, also over what `data` replaces."""
    experiment = load_config(config, overrides)
    if data is None:
        return experiment, Splits(experiment.data)
    experiment = _with_data(experiment, data, overrides)
    splits = Splits(experiment.data)
    experiment = experiment.replace(task=experiment.task.without_data(splits["train"]))
    return overridden(experiment, overrides), splits


def load_config(config: str | Path | Experiment, overrides: Sequence[str] = ()) -> Experiment:
    if isinstance(config, Experiment):
        return overridden(config, overrides)
    name = str(config)
    if isinstance(config, str) and name in RECIPES:
        return overridden(_call(RECIPES[name].function), overrides, name)
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path):
        raise ConfigError(f"{name}: is a folder. For a run's config, give {path / 'config.yaml'}.")
    if os.path.exists(path):
        return validate(read_yaml(path), Experiment, overrides)
    if is_reference(name):
        return overridden(_call(name), overrides, name)
    raise ConfigError(f"{name}: is neither a file nor a recipe. {did_you_mean(name, RECIPES)}")


def _call(reference: str) -> Experiment:
    try:
        function = import_object(reference)
        experiment = function() if callable(function) else None
    except pydantic.ValidationError as error:
        mistakes = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
        raise ConfigError("\n".join(f"{reference}: {error.title}.{m}" for m in mistakes)) from None
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{reference}: {error}") from error
    if not isinstance(experiment, Experiment):
        raise ConfigError(f"{reference}: must be a function that returns a seedbed.Experiment.")
    return experiment


def _with_data(experiment: Experiment, path: str | Path, overrides: Sequence[str]) -> Experiment:
    found = {name or "train": source for name, source in discover(path).items()}
    if "train" not in found:
        raise DataError(f"{path}: has {' and '.join(found)}, but no train split. Add one.")
    data_overrides = [each for each in overrides if key_of(each)[0] == "data"]
    experiment = overridden(
        experiment.replace(data=experiment.data.with_sources(found)), data_overrides
    )
    data = experiment.data
    if data.split_names == ["train"] and ("data", "holdout") not in map(key_of, overrides):
        data = data.replace(holdout=DEFAULT_HOLDOUT)
        logger.info(
            "%s has no validation or test split, so %.0f%% of each class is held out.",
            path,
            100 * DEFAULT_HOLDOUT,
        )
    experiment = experiment.replace(data=data)
    return experiment.replace(eval=experiment.eval.replace(sets=_sets_for_new_data(experiment)))


def _sets_for_new_data(experiment: Experiment) -> dict[str, EvalSet] | None:
    if experiment.eval.sets is None:
        return None
    splits, sets = experiment.data.split_names, {}
    for name, each in experiment.eval.sets.items():
        split = each.split or name
        if split in splits:
            sets[name] = each
        elif split == "validation" and "test" in splits:
            sets.setdefault("test", each.replace(split="test"))
        else:
            logger.warning("eval.sets.%s is dropped: the data has no split %s.", name, split)
    return sets if sets or not experiment.eval.sets else None
