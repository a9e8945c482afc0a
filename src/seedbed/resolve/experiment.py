"""Reads a config, applies the overrides and `--data`, and decides on a holdout."""

import contextlib
import copy
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import pydantic

from seedbed.config.base import plain
from seedbed.config.imports import import_object, is_reference
from seedbed.config.overrides import apply_overrides, key_of
from seedbed.config.validation import overridden
from seedbed.config.yaml_io import Document, dotted, is_run_config, read_yaml
from seedbed.data.discovery import discover
from seedbed.data.fake import Fake
from seedbed.data.holdout import NothingToHoldOutError
from seedbed.data.records.shards import allowing_missing_shards
from seedbed.data.splits import DataConfig, Splits, settings_for
from seedbed.errors import ConfigError, DataError, InputError, did_you_mean
from seedbed.experiment.best import Best
from seedbed.experiment.config import EvalSet, Experiment
from seedbed.experiment.stored_data import is_migrated
from seedbed.importers.translate import Imported, ImportOptions, translate
from seedbed.recipes import RECIPES
from seedbed.resolve.continuation import Continued, Inheritance, KeyPath
from seedbed.resolve.pretrained_defaults import validate_with_weights
from seedbed.task import TaskConfig

logger = logging.getLogger(__name__)

DEFAULT_HOLDOUT = 0.1
FAKE_EVALUATION_EXAMPLES = 64

_BEST_KEYS = (("checkpoint", "best"), ("checkpoint", "best_is"), ("checkpoint", "patience"))


def load_config(config: str | Path | Experiment, overrides: Sequence[str] = ()) -> Experiment:
    return validate_with_weights(_document(config), overrides)


def in_our_terms(
    config: str | Path | Experiment, overrides: Sequence[str], options: ImportOptions
) -> tuple[str | Path | Experiment, Sequence[str]]:
    """Imports a foreign config, with the overrides in its spelling. Others pass through."""
    if not (imported := foreign_file(config, overrides, options)):
        if options.base or options.allow or options.as_upstream:
            raise InputError(
                "--base, --allow and --as-upstream are for another framework's config."
            )
        return config, overrides
    report, experiment = imported.report, imported.report.experiment
    logger.info("Imported from %s. `seedbed import` lists every key.", report.summary())
    for finding in report.findings:
        if finding.status == "changed":
            logger.warning("%s: %s: %s", finding.place, finding.key, finding.note)
    return experiment, imported.overrides


def foreign_file(
    config: str | Path | Experiment, overrides: Sequence[str], options: ImportOptions
) -> Imported | None:
    if isinstance(config, Experiment) or (isinstance(config, str) and config in RECIPES):
        return None
    path = Path(os.path.expanduser(config))
    if is_run_config(path):  # It is Seedbed's own, and may be over the limit for a typed file.
        return None
    # Not a pipe, which can be read only once.
    return translate(path, overrides, options, RECIPES) if os.path.isfile(path) else None


def resolve(
    config: str | Path | Experiment,
    overrides: Sequence[str],
    data: str | Path | None,
    fake_data: bool = False,
    continued: Continued | None = None,
) -> tuple[Experiment, Splits]:
    """Returns the experiment and its data. Overrides have the last word, also over `data`.

    `continued` is the run that training goes on from, whose holdout stays as it is.
    """
    recipe = RECIPES.get(config) if isinstance(config, str) else None
    document = _document(config, recipe.with_data if recipe and data is not None else None)
    keys = [key_of(override) for override in overrides]
    is_a_recipe = recipe or (isinstance(config, str) and config.startswith("seedbed.recipes."))
    written = {} if is_a_recipe else copy.deepcopy(document.tree)

    def is_stated(key: KeyPath) -> bool:
        """Says whether the user chose a setting, rather than a recipe or a default."""
        return any(key[: len(each)] == each for each in keys) or _has_value(written, key)

    if data is not None:
        is_old_run = continued is not None and is_migrated(continued.folder, continued.config)
        with allowing_missing_shards(is_old_run):
            _replace_sources(document, data, _task_type(document, overrides))
    experiment = validate_with_weights(document, overrides, continued.config if continued else None)
    if fake_data:
        experiment = _with_fake_data(experiment, overrides)

    inheritance = Inheritance.of(experiment, continued)
    experiment = inheritance.with_stored_defaults(experiment, is_stated)
    splits = inheritance.splits(experiment)
    if data is not None:
        if ("data", "holdout") not in keys and _needs_a_holdout(experiment, continued):
            splits = _with_a_part_held_out(splits)
        sets = _sets_for_new_data(experiment.eval.sets, splits.config.split_names)
        experiment = experiment.replace(
            data=splits.config,
            task=experiment.task.without_data(splits["train"]),
            eval=experiment.eval.replace(sets=sets),
        )
        experiment = overridden(experiment, [o for o in overrides if key_of(o)[0] == "task"])
        experiment = inheritance.with_stored_defaults(experiment, is_stated)
    if experiment.checkpoint.best:
        experiment = _selecting_soundly(experiment, continued, any(map(is_stated, _BEST_KEYS)))
    return experiment, splits


def as_written(config: str | Path | Experiment) -> Experiment:
    """Without overrides, and with the size of its own training split where that is at hand."""
    experiment = load_config(config)
    return experiment.replace(data=experiment.data.replace(train_examples=_train_size(experiment)))


def _has_value(tree: object, key: KeyPath) -> bool:
    for name in key:
        tree = tree.get(name) if isinstance(tree, dict) else None
    return tree is not None


def _train_size(experiment: Experiment) -> int | None:
    with contextlib.suppress(DataError):
        return experiment.data.train_examples or len(experiment.splits()["train"])
    return None


def _with_fake_data(experiment: Experiment, overrides: Sequence[str]) -> Experiment:
    """The training split keeps its size, and so the schedule its steps. Evaluation is short."""
    size = _train_size(experiment) or 100 * experiment.train.batch_size
    evaluated = [each.split for each in experiment.eval_sets().values()] or ["validation"]
    is_stated = any(key_of(override) == ("eval", "max_examples") for override in overrides)
    limit = experiment.eval.max_examples if is_stated else FAKE_EVALUATION_EXAMPLES
    sources = dict.fromkeys(evaluated, Fake(examples=limit or size)) | {
        "train": Fake(examples=size)
    }
    data = experiment.data.replace(**settings_for(sources))
    return experiment.replace(data=data, eval=experiment.eval.replace(max_examples=limit))


def _document(config: str | Path | Experiment, function: str | None = None) -> Document:
    if isinstance(config, Experiment):
        return Document(config.to_tree(), {(): "config"})
    name, path = str(config), Path(os.path.expanduser(config))
    if isinstance(config, str) and name in RECIPES:
        return Document(_call(function or RECIPES[name].function).to_tree(), {(): name})
    if os.path.isdir(path):
        raise ConfigError(f"{name}: is a folder. For a run's config, give {path / 'config.yaml'}.")
    if os.path.exists(path):
        return read_yaml(path)
    if is_reference(name):
        return Document(_call(name).to_tree(), {(): name})
    raise ConfigError(f"{name}: is neither a file nor a recipe. {did_you_mean(name, RECIPES)}")


def _call(reference: str) -> Experiment:
    try:
        function = import_object(reference)
        experiment = function() if callable(function) else None
    except pydantic.ValidationError as error:
        mistakes = [f"{dotted((error.title, *e['loc']))}: {e['msg']}" for e in error.errors()]
        raise ConfigError("\n".join(f"{reference}: {each}" for each in mistakes)) from error
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{reference}: {error}") from error
    if not isinstance(experiment, Experiment):
        raise ConfigError(f"{reference}: must be a function that returns a seedbed.Experiment.")
    return experiment


def _task_type(document: Document, overrides: Sequence[str]) -> type[TaskConfig]:
    """The config cannot be validated until its sources are replaced."""
    with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
        task = Document({"task": copy.deepcopy(document.tree.get("task"))}, {(): ""})
        apply_overrides(task, Experiment, [x for x in overrides if key_of(x)[0] == "task"])
        stated = task.tree["task"]
        return TaskConfig.select(stated if isinstance(stated, str) else stated["type"])
    return TaskConfig


def _replace_sources(document: Document, path: str | Path, task: type[TaskConfig]) -> None:
    found = {name or "train": source for name, source in discover(path, task.formats).items()}
    if "train" not in found:
        raise DataError(f"{path}: has {' and '.join(found)}, but no train split. Add one.")
    # A tree of any other shape is a mistake that validation reports.
    if isinstance(document.tree, dict) and isinstance(document.tree.setdefault("data", {}), dict):
        data = document.tree["data"]
        if isinstance(tree := document.tree.get("task"), dict):
            task.adapt(tree, found["train"])
        with contextlib.suppress(pydantic.ValidationError):
            old = DataConfig.model_validate(data)
            moved = {
                k: old.train and x.following(old.train, found["train"])
                for k, x in old.extra.items()
            }
            found |= {name: source for name, source in moved.items() if source}
        data.update(plain(settings_for(found)))


def _needs_a_holdout(experiment: Experiment, continued: Continued | None) -> bool:
    """A run goes on as it began. A new one needs something to be scored and to be selected by."""
    names = experiment.data.split_names
    if "validation" in names:
        return False
    if continued and not (before := continued.config.data).validation:
        is_same_data = not continued.is_branch or before.train == experiment.data.train
        if before.holdout or is_same_data:
            return bool(before.holdout)
    return names == ["train"] or bool(experiment.checkpoint.best and not experiment.data.extra)


def _selecting_soundly(
    experiment: Experiment, continued: Continued | None, is_asked_for: bool
) -> Experiment:
    """A test split never chooses a checkpoint. A recipe without validation keeps no best."""
    splits = {each.split for each in experiment.eval_sets().values()}
    if not is_asked_for and splits <= {"train", "test"}:
        return experiment.replace(checkpoint=experiment.checkpoint.replace(best=None))
    if not Best(experiment).is_on_test:
        return experiment
    before = continued.config if continued and not continued.is_branch else None
    if before and before.checkpoint.best and Best(before).is_on_test:
        logger.warning(
            "checkpoint.best selects nothing more in this run, which has only a test set."
        )
        return experiment
    raise ConfigError(
        "checkpoint.best: the test split would choose the checkpoint, and its score would then "
        "flatter it. Select by a validation split, which data.holdout=0.1 makes."
    )


def _with_a_part_held_out(splits: Splits) -> Splits:
    parted = splits.holding_out(DEFAULT_HOLDOUT)
    try:
        held = parted["validation"]
    except NothingToHoldOutError as error:
        logger.warning("%s", error)
        return splits
    logger.info(
        "The data has no validation split, so about %s of %s is held out: %s examples.",
        f"{DEFAULT_HOLDOUT:.0%}",
        "it" if held.labels is None else "each class",
        f"{len(held):,}",
    )
    return parted


def _sets_for_new_data(
    stated: dict[str, EvalSet] | None, splits: list[str]
) -> dict[str, EvalSet] | None:
    if not stated:
        return stated
    sets = {}
    for name, each in stated.items():
        split = each.split or name
        if split in splits:
            sets[name] = each
        elif split == "validation" and "test" in splits:
            sets.setdefault("test", each.replace(split="test"))
        else:
            logger.warning("eval.sets.%s is dropped: the data has no split %s.", name, split)
    return sets or None
