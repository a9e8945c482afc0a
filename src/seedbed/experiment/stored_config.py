"""Reads the config of a run or an export, importing only the types that the reader needs."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from seedbed.config.base import Tree
from seedbed.config.stored import ImportPolicy, StoredName, marked, stored_names
from seedbed.config.validation import validate
from seedbed.config.yaml_io import Document, parse_yaml
from seedbed.credentials import masked_settings, redact_tree
from seedbed.errors import InputError
from seedbed.experiment.config import Experiment
from seedbed.task import TaskConfig


def config_for_model(text: str, source: str, run: Path | None = None) -> Experiment:
    """The config with its model's types imported, and placeholders for training-only types.

    A data source is imported if it can be. Otherwise the error waits until its split is opened.
    """
    document = parse_yaml(text, source, stored=True)
    document.tree = tree = marked(document.tree, ImportPolicy("unused", run))
    if isinstance(tree, dict):
        _mark(tree, ["data"], ImportPolicy("optional", run))
        _mark(tree, ["eval"], ImportPolicy("optional", run))
        _mark(tree, ["task"], ImportPolicy("required", run))
        with contextlib.suppress(KeyError, TypeError, ValueError):  # Validation reports these.
            for key in TaskConfig.select(tree["task"]["type"]).training_only:
                _mark(tree, ["task", *key.split(".")], ImportPolicy("unused", run))
    return validate(document, Experiment)


def config_for_display(text: str, source: str) -> Experiment:
    """The config for comparing and showing. It holds no credentials, and imports nothing."""
    document, policy = parse_yaml(text, source, stored=True), ImportPolicy("unused")
    document.tree = tree = marked(redact_tree(document.tree), policy)
    task = tree.get("task") if isinstance(tree, dict) else None
    if isinstance(task, dict) and "type" in task and any(stored_names(task)):
        try:
            TaskConfig.model_validate(task)
        except Exception:  # The task's checks may ask anything of a part that is a placeholder.
            task["type"] = StoredName(str(task["type"]), policy)
    return validate(document, Experiment)


def with_all_types(config: Experiment) -> Experiment:
    """Imports the types that reading left as placeholders, so that the config can train."""
    tree = config.to_tree()
    if (name := next(stored_names(tree), None)) is None:
        return config
    policy = ImportPolicy("required", name.policy.run)
    policy = dataclasses.replace(policy, trusted=policy.trusted or name.policy.trusted)
    return validate(Document(marked(tree, policy), {(): "config"}), Experiment)


def refuse_masked_credentials(tree: Tree) -> None:
    """Refuses settings that are about to be used, but whose credential was never stored."""
    if keys := list(masked_settings(tree)):
        raise InputError(
            f"{', '.join(keys)}: has *** in place of a credential, because Seedbed never stores "
            f"or shows one. Give the whole value again, as {keys[0]}=VALUE."
        )


def _mark(tree: Any, path: list[str], policy: ImportPolicy) -> None:
    if isinstance(tree, dict) and path[0] in tree:
        if len(path) == 1:
            tree[path[0]] = marked(tree[path[0]], policy)
        else:
            _mark(tree[path[0]], path[1:], policy)
