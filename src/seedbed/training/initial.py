"""`init.weights`: the arrays that a new run starts from, and the settings that go with them."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydantic

from seedbed.backbones import BackboneConfig
from seedbed.checkpoints.darknet_weights import CONVENTIONS, is_darknet_file
from seedbed.checkpoints.hub import HubModel, is_hub_model
from seedbed.checkpoints.initial import Transfer
from seedbed.checkpoints.matching import first_moved
from seedbed.checkpoints.pretrained import Pretrained
from seedbed.checkpoints.state import weights_in
from seedbed.checkpoints.tensor_file import exported_task, task_in
from seedbed.config.base import Tree
from seedbed.errors import InputError, some_of
from seedbed.experiment.config import Experiment
from seedbed.experiment.folder import Origin
from seedbed.nn import Arrays, Blueprint
from seedbed.task import TaskConfig

logger = logging.getLogger(__name__)

BACKBONE_KEYS = ("backbone", "image.mean", "image.std")
"""The settings that a backbone's weights depend on, whatever the task."""

ABSENT: Any = object()
"""What `value_at` gives for a key that the settings lack."""


def initial_weights(experiment: Experiment, blueprint: Blueprint) -> Arrays:
    """The arrays that replace random ones at step 0, by path."""
    if not (location := experiment.init.weights):
        return {}
    task, shapes = experiment.task.to_tree(), blueprint.param_shapes | blueprint.buffer_shapes
    if run := _run_at(location):
        arrays = weights_in(run.folder.read_checkpoint(run.step).arrays, averaged=True)
        cure = f"Use the model that {run.folder.config_file} describes."
        weights = Pretrained(arrays, task_behind(location), cure, is_own=True)
    else:
        weights = experiment.init.read(shapes)
    with readable_settings(location):
        transfer = _transfer(experiment, weights, blueprint)
    loaded = experiment.init.fit(weights, shapes, task, transfer)

    if other := other_conventions(weights.task, task):
        settings = some_of([f"task.{key}={value}" for key, value in other.items()], 9, "; ")
        logger.warning("The weights were trained with other settings: %s.", settings)
    return loaded


def carried_over(
    experiment: Experiment, filled: TaskConfig, continued: Experiment | None
) -> TaskConfig:
    """`filled` is the task just after `for_data`. Adds what the weights learned from their data.

    A run that is `continued` from a checkpoint takes that from the checkpoint's own config, so it
    does not depend on the source any more.
    """
    warm_start, location = filled.warm_start, experiment.init.weights
    if all(getattr(experiment.task, name) is not None for name in warm_start.learned):
        return filled
    if continued:
        source = continued.task.to_tree()
    elif location and experiment.init.part == "all":
        source = task_behind(location)
    else:
        return filled
    if shared_parts(type(filled), source) != ("",):
        return filled
    with readable_settings(str(location)):
        return warm_start.carry_over(filled, source, may_grow=continued is None)


def refuse_moved_rows(old: Experiment, new: Experiment, run: str) -> None:
    """A checkpoint is restored by position, so each row must mean what it did when it was saved."""
    with readable_settings(run):
        theirs, ours = (new.task.warm_start.axes(each.task.to_tree()) for each in (old, new))
    if moved := first_moved(theirs, ours):
        raise InputError(
            f"{run}: its checkpoint does not fit this data: {moved}. To match them by name, start "
            f"a new run with init.weights={run}."
        )


def shared_parts(task: type[TaskConfig], source: Tree) -> tuple[str, ...]:
    """The prefixes of the paths that a source with these settings can supply."""
    theirs = source.get("type")
    if theirs == task.type_name() or not isinstance(theirs, str):
        return ("",)
    if theirs in TaskConfig.types and task.type_name() in TaskConfig.types:
        return task.warm_start.shared_parts(theirs)
    return ("",)  # A user's task may extend any family, so the tensors' names decide.


def task_behind(location: str) -> Tree:
    """The settings of a hub model, a run, an export or Darknet. Empty for other weights."""
    if is_darknet_file(location):
        return CONVENTIONS
    if run := _run_at(location):
        return task_in(run.folder.read_config_text(), Path(str(run.folder.path)))
    if "://" in location:
        return {}
    if is_hub_model(location):
        return HubModel(location).task
    return exported_task(location) if os.path.isfile(location) else {}


def value_at(tree: Any, key: str) -> Any:
    """The setting with this dotted key, or `ABSENT`."""
    for name in key.split("."):
        if not isinstance(tree, dict) or name not in tree:
            return ABSENT
        tree = tree[name]
    return tree


@contextlib.contextmanager
def readable_settings(location: str) -> Iterator[None]:
    """Explains a failure to use the source's settings, which nothing has validated."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{location}: the task's settings that are stored with these weights cannot be used "
            f"({type(error).__name__}: {str(error).partition(chr(10))[0]}). Restore its config, "
            "or export it again."
        ) from error


def _transfer(experiment: Experiment, weights: Pretrained, blueprint: Blueprint) -> Transfer:
    @functools.cache
    def fresh() -> Arrays:
        params, buffers = blueprint.initial(experiment.seed)
        return params | buffers

    warm_start, own, source = experiment.task.warm_start, experiment.task.to_tree(), weights.task
    parts = shared_parts(type(experiment.task), source)
    has_backbone = any(path.startswith("backbone/") for path in blueprint.param_shapes)
    if parts != ("",) and not (has_backbone and "backbone" in source):
        raise InputError(
            f"{experiment.init.weights}: is a {source['type']} model, which has nothing in common "
            f"with a {own['type']} model. Correct init.weights, or choose a recipe for its task."
        )
    keys = ("type", *BACKBONE_KEYS, *warm_start.architecture, *warm_start.inputs)
    changed = [key for key in keys if value_at(source, key) != value_at(own, key)]
    transfer = Transfer(parts, fresh=fresh, changed=changed if weights.is_own else ())
    if parts != ("",) or experiment.init.part != "all" or "type" not in source:
        return transfer
    source_axes = warm_start.axes(warm_start.comparable(own, source))
    return transfer._replace(source_axes=source_axes, axes=warm_start.axes(own))


def other_conventions(theirs: Tree, ours: Tree) -> dict[str, Any]:
    """Their settings that differ from ours, of those that weights need but shapes do not show."""
    own = _conventions(ours)
    return {key: x for key, x in _conventions(theirs).items() if own.get(key, x) != x}


def _conventions(task: Tree) -> dict[str, Any]:
    found = {key: x for key, x in task.items() if "." in str(key)}
    with contextlib.suppress(KeyError, TypeError):
        found["neck.norm.epsilon"] = task["neck"]["norm"]["epsilon"]
        if task["neck"]["kind"] == "pan":  # The only one with strides, where padding matters.
            found["neck.padding"] = task["neck"]["padding"]
    with contextlib.suppress(KeyError, TypeError, pydantic.ValidationError):
        found |= {f"image.{name}": task["image"][name] for name in ("mean", "std")}
        if task["backbone"]["type"] in BackboneConfig.types:  # Another type's name runs code.
            backbone = BackboneConfig.model_validate(task["backbone"])
            found |= {f"backbone.{key}": x for key, x in backbone.conventions().items()}
    return found


def _run_at(location: str) -> Origin | None:
    if "://" in location or is_hub_model(location):
        return None
    origin = Origin.parse(location)
    return (
        origin
        if origin.folder.checkpoints.folder.is_dir() and origin.folder.config_file.is_file()
        else None
    )
