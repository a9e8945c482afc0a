"""Reads what Model Garden's trainer saves: the model, the optimizer and the step."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from seedbed.errors import InputError
from seedbed.nn import Arrays
from seedbed.pretrained.formats.object_graph import Node, read_object_graph
from seedbed.pretrained.formats.tensor_bundle import TensorBundle
from seedbed.pretrained.models.garden import optimizers
from seedbed.pretrained.models.garden.names import Rearranged, under, variables_by_path
from seedbed.pretrained.models.garden.optimizers import AVERAGE, SavedSlot
from seedbed.pretrained.models.garden.parts import BACKBONES, TASKS, map_for
from seedbed.pretrained.upstream import UpstreamState
from seedbed.pretrained.weights import BACKBONE, TargetModel

_NOT_WEIGHTS = ("optimizer", "keras_api", "_task")
"""The attributes of a model that hold its optimizer or its metrics."""


def read_garden_checkpoint(bundle: TensorBundle, model: TargetModel) -> UpstreamState:
    """Returns the checkpoint's content under the paths of `model`."""
    root = read_object_graph(bundle)
    saved = root["model"] or root  # Keras's `save_weights` saves the model alone.
    backbone = _backbone_of(root, saved)
    sources = _sources(backbone, saved, model, bundle.index)
    weights = {
        path: _fitted(source, [x.read() for x in source.variables], model.shapes.get(path))
        for path, source in sources.items()
    }
    weights |= _left_over(sources, backbone, saved, model)
    if model.weights_only:  # As upstream's `init_checkpoint`, this takes no averages.
        return UpstreamState(weights)

    slots = optimizers.slots_of(root["optimizer"], saved, model.optimizer)
    averages = _read_slots(slots.pop(AVERAGE, {}), sources, model)
    if _was_saved_for_evaluation(bundle.index):
        weights, averages = weights | averages, {path: weights[path] for path in averages}
    step = root["global_step"]
    return UpstreamState(
        weights,
        int(step.read()) if step.key else optimizers.updates_done(root["optimizer"]),
        averages,
        {kind: _read_slots(each, sources, model) for kind, each in slots.items()},
        optimizers.loss_scale_of(root["optimizer"]),
    )


def _backbone_of(root: Node, saved: Node) -> Node:
    candidates = (root["backbone"], saved["_backbone"], saved["backbone"], *saved.layers[:1])
    return next((each for each in candidates if each.layers), Node())


def _sources(backbone: Node, saved: Node, model: TargetModel, index: Path) -> dict[str, Rearranged]:
    """Returns the variables that each of Seedbed's arrays comes from."""
    sources: dict[str, Rearranged] = {}
    config = getattr(model.task, "backbone", None)
    if backbone_map := map_for(config, BACKBONES):
        sources |= variables_by_path(under("backbone", backbone_map(backbone, model)))
    elif config is not None:
        raise InputError(
            f"{index}: Seedbed reads no Model Garden checkpoint into a {config.type_name()} "
            f"backbone. Set task.backbone.type to the one that it has: {', '.join(BACKBONES)}."
        )
    if not model.backbone_only:
        task_map = map_for(model.task, TASKS) or TASKS["classification"]  # For a user's own task.
        sources |= variables_by_path(task_map(saved, model))
    return sources


def _left_over(
    sources: Mapping[str, Rearranged], backbone: Node, saved: Node, model: TargetModel
) -> Arrays:
    """Returns blanks for the variables that no map has named, so that they are reported."""
    seen = {variable for source in sources.values() for variable in source.variables}
    parts = {BACKBONE: backbone} if model.backbone_only else {BACKBONE: backbone, "": saved}
    blanks = {}
    for prefix, part in parts.items():
        for path, variable in part.variables(skipping=_NOT_WEIGHTS):
            if variable.shape and variable not in seen:  # A scalar is a counter or a metric.
                seen.add(variable)
                blanks[prefix + path] = np.broadcast_to(np.float32(0), variable.shape)
    return blanks


def _read_slots(
    slots: Mapping[Node, SavedSlot], sources: Mapping[str, Rearranged], model: TargetModel
) -> Arrays:
    arrays = {}
    for path, source in sources.items():
        if all(variable in slots for variable in source.variables):
            parts = [slots[x].sign * slots[x].variable.read() for x in source.variables]
            arrays[path] = _fitted(source, parts, model.shapes.get(path))
    return arrays


def _fitted(
    source: Rearranged, parts: Sequence[np.ndarray], shape: tuple[int, ...] | None
) -> np.ndarray:
    """Returns the array in Seedbed's layout. One of another model stays as it is."""
    try:
        array = source.layout(*parts)
    except (ValueError, IndexError):
        return parts[0]
    if shape is not None and _without_ones(shape) == _without_ones(array.shape):
        return array.reshape(shape)
    return array


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]


def _was_saved_for_evaluation(index: Path) -> bool:
    """These two are saved while the weights and their averages have changed places."""
    return index.name.startswith(("best_ckpt", "average_weights"))
