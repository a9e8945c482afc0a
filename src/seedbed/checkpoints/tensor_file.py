"""A safetensors file: from `seedbed export`, or with the names of timm or Transformers."""

import contextlib
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (It teaches NumPy bfloat16.)
import safetensors

from seedbed.checkpoints.pretrained import Pretrained
from seedbed.checkpoints.torch_names import from_torch
from seedbed.config.base import Tree
from seedbed.config.yaml_io import parse_stored
from seedbed.errors import ConfigError, InputError


def read_tensor_file(path: Path) -> Pretrained:
    tensors, metadata = read_tensors(path)
    if any("." in name for name in tensors):
        return Pretrained(from_torch(tensors))
    task = task_in(metadata.get("config", ""))
    return Pretrained(tensors, task, is_own=bool(task))


def exported_task(path: str) -> Tree:
    """The task's settings in an export's header. Empty for any other file."""
    unreadable = contextlib.suppress(safetensors.SafetensorError, OSError)
    with unreadable, safetensors.safe_open(path, "numpy") as file:
        return task_in((file.metadata() or {}).get("config", ""))
    return {}


def read_tensors(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """With the file's metadata."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names, metadata = file.keys(), file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: is not a sound safetensors file ({error}). Fetch it again, or convert it: "
            "Seedbed reads no pickled weights."
        ) from None
    return tensors, metadata


def task_in(config: str, run: Path | None = None) -> Tree:
    """As plain data, so that no module which the config names is imported."""
    with contextlib.suppress(ConfigError, KeyError, TypeError, ValueError):
        return dict(parse_stored(config, "config", run).tree["task"])
    return {}
