"""Reads CONFIG, which is a recipe, a file, a function or another framework's config."""

import contextlib
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pydantic

from seedbed.config.imports import import_object, is_reference
from seedbed.config.python_values import plain_tree
from seedbed.config.yaml_io import Document, dotted, is_run_config, read_yaml
from seedbed.errors import ConfigError, DataError, InputError, did_you_mean, some_of
from seedbed.experiment.config import Experiment
from seedbed.importers.ledger import Finding
from seedbed.importers.translate import Imported, ImportOptions, translate
from seedbed.recipes import RECIPES
from seedbed.resolve.pretrained_defaults import validate_with_weights

logger = logging.getLogger(__name__)

ConfigLike: TypeAlias = str | Path | Experiment | Mapping[str, Any]
"""A recipe's name, a file, `module:function`, an `Experiment`, or a dict like a YAML file."""


def read_config(config: ConfigLike, function: str | None = None) -> Document:
    """Returns a config's tree, before validation. `function` replaces a recipe's own function."""
    if isinstance(config, Experiment):
        return Document(config.to_tree(), {(): "config"})
    if isinstance(config, Mapping):
        return Document(plain_tree(config), {(): "config"})
    name, path = str(config), _path_of(config)
    if isinstance(config, str) and name in RECIPES:
        return Document(call_function(function or RECIPES[name].function).to_tree(), {(): name})
    if os.path.isdir(path):
        raise ConfigError(f"{name}: is a folder. For a run's config, give {path / 'config.yaml'}.")
    if os.path.exists(path):
        return read_yaml(path)
    file, _, argument = name.rpartition(":")
    if file.endswith(".py") and os.path.isfile(file):  # Importing FILE.py would run FILE.
        raise ConfigError(
            f"{name}: Seedbed runs no config file, and passes it no argument. Give {file} alone. "
            f"For a function of your own, write {Path(file).stem}:{argument}."
        )
    if is_reference(name):
        return Document(call_function(name).to_tree(), {(): name})
    raise ConfigError(f"{name}: is neither a file nor a recipe. {did_you_mean(name, RECIPES)}")


def _path_of(config: object) -> Path:
    if not isinstance(config, str | os.PathLike):
        raise ConfigError(
            f"The config cannot be a {type(config).__name__}. Give a recipe's name, the path of a "
            "file, module:function, a dict or a seedbed.Experiment. Data goes in data=."
        )
    return Path(os.path.expanduser(config))


def call_function(reference: str) -> Experiment:
    """Calls the `module:function` that builds an experiment, and reports errors as ConfigError."""
    try:
        function = import_object(reference)
        experiment = function() if callable(function) else None
    except pydantic.ValidationError as error:
        lines = []
        for mistake in error.errors():
            key = dotted((error.title, *mistake["loc"]))
            lines.append(f"{reference}: {key}: {mistake['msg']}")
        raise ConfigError("\n".join(lines)) from error
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{reference}: {error}") from error
    if not isinstance(experiment, Experiment):
        raise ConfigError(f"{reference}: must be a function that returns a seedbed.Experiment.")
    return experiment


def import_if_foreign(
    config: ConfigLike, overrides: Sequence[str], options: ImportOptions
) -> tuple[ConfigLike, Sequence[str]]:
    """Imports another framework's config, and translates the overrides in its spelling.

    Seedbed's own configs and their overrides are returned unchanged.
    """
    imported = foreign_file(config, overrides, options)
    if not imported:
        if options.base or options.allow or options.as_upstream:
            raise InputError(
                "--base, --allow and --as-upstream are for another framework's config."
            )
        return config, overrides
    report = imported.report
    logger.info("Imported from %s. `seedbed import` lists every key.", report.summary())
    by_note: dict[str, list[Finding]] = {}
    for finding in report.findings:
        if finding.status == "changed":
            by_note.setdefault(finding.note, []).append(finding)
    for note, findings in by_note.items():
        logger.warning("%s: %s: %s", findings[0].place, some_of([x.key for x in findings], 3), note)
    return report.experiment, imported.overrides


def foreign_file(
    config: ConfigLike, overrides: Sequence[str], options: ImportOptions
) -> Imported | None:
    """Imports the config if it is another framework's file, or else returns None."""
    if isinstance(config, Experiment | Mapping) or (isinstance(config, str) and config in RECIPES):
        return None
    path = _path_of(config)
    if is_run_config(path):  # It is Seedbed's own, and may be over the limit for a typed file.
        return None
    # Not a pipe, which can be read only once.
    return translate(path, overrides, options, RECIPES) if os.path.isfile(path) else None


def train_size(experiment: Experiment) -> int | None:
    """Returns the size of the training split, or None if it is neither stated nor readable."""
    with contextlib.suppress(DataError):
        return experiment.data.train_examples or len(experiment.splits()["train"])
    return None


def as_written(config: ConfigLike) -> Experiment:
    """Returns the config without overrides, with its training split's size if that can be found."""
    experiment = validate_with_weights(read_config(config), ())
    return experiment.replace(data=experiment.data.replace(train_examples=train_size(experiment)))
