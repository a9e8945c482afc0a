"""The config that goes into an export, which says nothing about the machine that trained it."""

import logging
import os
from collections.abc import Iterator
from typing import Any

from seedbed.config import assets
from seedbed.config.yaml_io import dump_yaml
from seedbed.data.split_names import STANDARD_SPLITS
from seedbed.experiment.config import Experiment
from seedbed.task import HasAssets

logger = logging.getLogger(__name__)


def shareable_settings(config: Experiment) -> dict[str, Any]:
    """Returns the entries of an export's metadata that hold the config and its assets."""
    task = config.task
    if isinstance(task, HasAssets) and (files := task.assets()):
        config = config.replace(task=task.without_asset_paths())
        return {"config": shareable_config(config), assets.METADATA_KEY: files}
    return {"config": shareable_config(config)}


def shareable_config(config: Experiment) -> str:
    """Returns the config as YAML, without callbacks, initial weights, credentials or paths."""
    tree = config.to_tree()
    task, data = tree.pop("task"), tree["data"]
    for split in STANDARD_SPLITS:
        if any(_locations(data[split])):
            data[split] = None
    data["extra"] = {name: x for name, x in data["extra"].items() if not any(_locations(x))}
    tree["eval"] |= {"ood": {}, "corrupted": None, "soft_labels": {}}
    tree["eval"]["few_shot"]["sets"] = {}
    tree["callbacks"], tree["init"]["weights"] = [], None

    # Only the user's own types have paths in a task, and they may need them to build the model.
    for path in filter(os.path.exists, _locations(task)):
        logger.warning("The model's settings name %s, so the export does too.", path)
    tree = _with_file_names(tree) | {"task": task}
    return dump_yaml({name: tree[name] for name in Experiment.model_fields})


def _is_location(value: Any) -> bool:
    return isinstance(value, str) and (os.path.isabs(value) or "://" in value or value[:2] == "~/")


def _locations(tree: Any) -> Iterator[str]:
    if isinstance(tree, dict | list):
        for value in tree.values() if isinstance(tree, dict) else tree:
            yield from _locations(value)
    elif _is_location(tree):
        yield tree


def _with_file_names(tree: Any) -> Any:
    """Shortens each path, such as one in the user's schedule, to its last part."""
    if isinstance(tree, dict):
        return {name: _with_file_names(value) for name, value in tree.items()}
    if isinstance(tree, list):
        return [_with_file_names(value) for value in tree]
    if _is_location(tree) and "://" not in tree:
        return os.path.basename(tree.rstrip("/")) or tree
    return tree
