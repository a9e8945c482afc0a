"""Loads `init.weights` into a task's model."""

import functools
import logging

from seedbed.errors import InputError, some_of
from seedbed.experiment.init import InitConfig
from seedbed.nn import Arrays, Blueprint
from seedbed.nn.adapters import merged, without_adapters
from seedbed.pretrained.fitting import Transfer, fit_weights
from seedbed.pretrained.opening import open_weights
from seedbed.pretrained.settings import (
    BACKBONE_KEYS,
    differing_conventions,
    readable_settings,
    shared_parts,
    value_at,
)
from seedbed.pretrained.weights import BACKBONE, Pretrained, TargetModel
from seedbed.task import TaskConfig

logger = logging.getLogger(__name__)


def load_weights(init: InitConfig, task: TaskConfig, blueprint: Blueprint, seed: int) -> Arrays:
    """Returns the arrays that `init.weights` supplies, by path. `seed` initialises new rows."""
    if not init.weights:
        return {}
    # New adapters start as no change, so with the source's merged the function stays the same.
    model = without_adapters(blueprint.param_shapes | blueprint.buffer_shapes)
    shapes = {path: array.shape for path, array in model.items()}
    target = TargetModel(task, shapes, backbone_only=init.part == "backbone")
    weights = open_weights(init.weights).read_for(target)
    with readable_settings(init.weights):
        weights = weights._replace(arrays=merged(weights.arrays))
        transfer = _plan_transfer(init, task, weights, blueprint, seed)
    loaded = fit_weights(init, weights, model, transfer)

    if differing := differing_conventions(weights.task, task):
        settings = some_of([f"task.{key}={value}" for key, value in differing.items()], 9, "; ")
        logger.warning("The weights were trained with other settings: %s.", settings)
    return loaded


def _plan_transfer(
    init: InitConfig, task: TaskConfig, weights: Pretrained, blueprint: Blueprint, seed: int
) -> Transfer:
    @functools.cache
    def initial_values() -> Arrays:
        params, buffers = blueprint.initial(seed)
        return params | buffers

    warm_start = task.warm_start
    own, source = task.to_tree(), weights.task
    parts = shared_parts(type(task), source)
    has_backbone = any(path.startswith(BACKBONE) for path in blueprint.param_shapes)
    if parts != ("",) and not (has_backbone and "backbone" in source):
        raise InputError(
            f"{init.weights}: is a {source['type']} model, which has nothing in common "
            f"with a {own['type']} model. Correct init.weights, or choose a recipe for its task."
        )
    changed = []
    if weights.is_own:
        keys = ("type", *BACKBONE_KEYS, *warm_start.architecture, *warm_start.inputs)
        changed = [key for key in keys if value_at(source, key) != value_at(own, key)]
    transfer = Transfer(own, warm_start, parts, initial_values=initial_values, changed=changed)
    if parts != ("",) or init.part != "all" or "type" not in source:
        return transfer
    source_axes = warm_start.axes(warm_start.comparable(own, source))
    return transfer._replace(source_axes=source_axes, axes=warm_start.axes(own))
