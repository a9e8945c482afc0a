"""The settings that a config takes over from the weights that it starts from."""

import contextlib
import copy
import json
import logging
import os
from collections.abc import Sequence

from seedbed.config.base import Tree
from seedbed.config.overrides import apply_overrides, key_of
from seedbed.config.validation import overridden, validate
from seedbed.config.yaml_io import Document
from seedbed.errors import ConfigError
from seedbed.task import TaskConfig
from seedbed.tasks.detection.config import DetectionConfig
from seedbed.training.experiment import Experiment
from seedbed.training.initial import other_conventions, task_behind

logger = logging.getLogger(__name__)

_SUPPLIED = ("backbone", "image", "eval_transforms")
_IMAGE = ("size", "mean", "std")


def validate_with_weights(document: Document, overrides: Sequence[str]) -> Experiment:
    """The weights fill in what the config leaves out of its model and preprocessing.

    Weights that an override names also replace its conventions. A complete config opens nothing.
    """
    own = [each for each in overrides if key_of(each) in (("init",), ("init", "weights"))]
    location = _location(document, own)
    if not location or not isinstance(task := document.tree.get("task"), dict):
        return validate(document, Experiment, overrides)
    image, is_detector = task.get("image", {}), _is_detector(task)
    is_video = task.get("type") == "video"
    supplied = ("backbone",) if is_detector or is_video else _SUPPLIED  # They have their own size.
    lacks_image = "image" in supplied and type(image) is dict and not {*image} >= {*_IMAGE}
    theirs = task_behind(location) if own or lacks_image or {*supplied} - {*task} else {}
    if is_video and (backbone := theirs.get("backbone", {})).get("type") == "resnet":
        theirs = theirs | {"type": "video", "backbone": backbone | {"type": "resnet3d"}}
    if theirs.get("type", task.get("type")) != task.get("type") and not is_detector:
        theirs = {}
    for name in (name for name in supplied if name in theirs):
        if name not in task:
            task[name] = copy.deepcopy(theirs[name])
            document.places["task", name] = location
        elif name == "image" and isinstance(image, dict):
            task[name] = theirs[name] | image
    experiment = validate(document, Experiment, overrides)

    stated = [key_of(each) for each in overrides]
    changes = other_conventions(theirs, experiment.task.to_tree()) if own else {}
    for name, value in changes.items():
        key = ("task", *name.split("."))
        if not any(key[: len(each)] == each for each in stated):
            with contextlib.suppress(ConfigError):  # Then no tensor fits, which loading reports.
                experiment = overridden(experiment, [f"task.{name}={json.dumps(value)}"])
                logger.info("From the weights: task.%s=%s", name, value)
    return experiment


def _is_detector(task: Tree) -> bool:
    kind = task.get("type")
    is_built_in = isinstance(kind, str) and kind in TaskConfig.types
    return is_built_in and issubclass(TaskConfig.select(task["type"]), DetectionConfig)


def _location(document: Document, overrides: Sequence[str]) -> str | None:
    with contextlib.suppress(AttributeError, KeyError, TypeError):
        init = Document({"init": copy.deepcopy(document.tree.get("init"))}, {(): ""})
        apply_overrides(init, Experiment, overrides)
        return os.path.expanduser(init.tree["init"]["weights"])
    return None
