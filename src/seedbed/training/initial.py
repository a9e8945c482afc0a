"""`init.weights`: the arrays that a new run starts from, and the settings that go with them."""

import contextlib
import logging
from typing import Any

import pydantic

from seedbed.backbones import BackboneConfig
from seedbed.checkpoints.darknet_weights import CONVENTIONS, is_darknet_file
from seedbed.checkpoints.hub import HubModel, is_hub_model
from seedbed.checkpoints.pretrained import Pretrained
from seedbed.checkpoints.tensor_file import task_in
from seedbed.config.base import Tree
from seedbed.config.text import read_text
from seedbed.config.yaml_io import MAX_MIB
from seedbed.errors import some_of
from seedbed.nn import Arrays, Blueprint
from seedbed.training.experiment import Experiment
from seedbed.training.folder import Origin
from seedbed.training.state import weights_in

logger = logging.getLogger(__name__)


def initial_weights(experiment: Experiment, blueprint: Blueprint) -> Arrays:
    if not (location := experiment.init.weights):
        return {}
    task, shapes = experiment.task.to_tree(), blueprint.param_shapes | blueprint.buffer_shapes
    if run := _run_at(location):
        arrays = weights_in(run.folder.read_checkpoint(run.step).arrays, averaged=True)
        cure = f"Use the backbone in {run.folder.config_file}."
        weights = Pretrained(arrays, task_behind(location), cure)
    else:
        weights = experiment.init.read(shapes)
    loaded = experiment.init.fit(weights, shapes, task)

    if other := other_conventions(weights.task, task):
        settings = some_of([f"task.{key}={value}" for key, value in other.items()], 9, "; ")
        logger.warning("The weights were trained with other settings: %s.", settings)
    if "head/bias" in loaded and weights.task.get("classes") not in (None, task.get("classes")):
        logger.warning(
            "The head is kept, but its classes had other names or another order. If they are "
            "other classes, set init.part=backbone."
        )
    return loaded


def task_behind(location: str) -> Tree:
    """The settings that a hub model, a run or Darknet trained with. Empty for other weights."""
    if is_darknet_file(location):
        return CONVENTIONS
    if run := _run_at(location):
        return task_in(read_text(run.folder.config_file, MAX_MIB))  # type: ignore[arg-type]
    return HubModel(location).task if "://" not in location and is_hub_model(location) else {}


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
