"""Reads the task's settings from the config that a run or an export stores."""

import contextlib
from pathlib import Path

from seedbed.config.base import Tree
from seedbed.config.yaml_io import parse_stored
from seedbed.errors import ConfigError


def task_in(config: str, run: Path | None = None) -> Tree:
    """Returns the `task` section as plain data, so that no module which it names is imported."""
    with contextlib.suppress(ConfigError, KeyError, TypeError, ValueError):
        return dict(parse_stored(config, "config", run).tree["task"])
    return {}
