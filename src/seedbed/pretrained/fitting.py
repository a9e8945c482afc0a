"""Fits pretrained arrays to a model's shapes, and reports everything that starts fresh."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from seedbed.config.base import Tree
from seedbed.errors import InputError, some_of
from seedbed.experiment.init import InitConfig
from seedbed.plurals import counted
from seedbed.pretrained.backbones import (
    REPRESENTATION,
    TOP,
    inflated_kernels,
    resized_positions,
    without_video_layers,
)
from seedbed.pretrained.matching import describe_blocks, match_rows
from seedbed.pretrained.misfits import describe_misfits, find_misfits, refuse_misfits
from seedbed.pretrained.weights import BACKBONE, Pretrained, Shapes
from seedbed.task.warm_start import Axes, Reset, WarmStart, only_one_has

logger = logging.getLogger(__name__)


class Transfer(NamedTuple):
    """How the source's arrays relate to the model's, according to the two tasks' settings."""

    task: Tree = {}
    """The settings of the model's task."""
    warm_start: WarmStart = WarmStart()
    """The rules of the model's family."""
    parts: tuple[str, ...] = ("",)
    """The prefixes of the paths that the source can supply."""
    source_axes: Axes = {}
    axes: Axes = {}
    initial_values: Callable[[], Mapping[str, Any]] = dict
    """Returns the model's initial values, which new rows keep."""
    changed: Sequence[str] = ()
    """The settings that differ from the source's, and so explain arrays that do not fit."""


def fit_weights(
    init: InitConfig,
    weights: Pretrained,
    model: Mapping[str, Any],
    transfer: Transfer | None = None,
) -> dict[str, np.ndarray]:
    """Returns the arrays to start from, by path. `model` has each array's shape and dtype."""
    transfer = transfer or Transfer()
    prefixes = _loaded_parts(init, weights, model, transfer)
    found = {path: x for path, x in weights.arrays.items() if path.startswith(prefixes)}
    wanted = {path: x.shape for path, x in model.items() if path.startswith(prefixes)}
    if not wanted and init.part != "all":
        raise InputError(f"{init.weights}: the model has no backbone. Set init.part=all.")
    if weights.is_partial:
        wanted = {path: shape for path, shape in wanted.items() if path in found}

    if prefixes != ("",) and only_one_has(TOP, found, wanted):
        # One of the two models is a detector, which does not pool.
        unshared = [path for path in (*found, *wanted) if path.startswith(TOP)]
        found, wanted = _without(unshared, found, wanted)

    found, wanted = transfer.warm_start.bridged(found, wanted)

    # Classes, columns and tokens are matched by name.
    matched = match_rows(
        found, transfer.source_axes, transfer.axes, wanted, transfer.initial_values
    )
    found |= matched.arrays

    # Layers that cannot carry over start fresh.
    may_reset = init.reset_head or init.part != "all"
    reset = _find_reset(transfer.warm_start, found, wanted) if may_reset else None
    reset_parts = reset.parts if reset else ()
    named = [path for path in matched.new if not path.startswith(reset_parts)]
    new = describe_blocks(block for path in matched.new for block in matched.new[path])
    if new and not may_reset:
        raise InputError(
            f"{init.weights}: does not fit the model, which has the new {new}. Set "
            "init.reset_head=true to start them fresh, or set init.part=backbone."
        )
    skipped = {path for path in (*found, *wanted) if path.startswith(reset_parts)}
    found, wanted = _without(skipped | set(matched.unrelated), found, wanted)

    # The backbone follows a new image size or a time axis. Everything else must now fit.
    found |= resized_positions(weights, wanted, transfer.task, init.resize_positions)
    if kernels := inflated_kernels(found, wanted, init.inflate):
        logger.info("Inflated %s for video.", counted(len(kernels), "kernel"))
        found |= kernels
        wanted = without_video_layers(wanted)
    misfits = _tolerable_misfits(found, wanted) if transfer.changed and may_reset else {}
    found, wanted = _without(misfits, found, wanted)
    refuse_misfits(str(init.weights), weights._replace(arrays=found), wanted)

    if reset:
        logger.warning("%s is reset: %s.", reset.subject, reset.reason)
    if misfits:
        logger.warning(
            "The weights were trained with another %s, so these are not loaded: %s.",
            some_of([f"task.{key}" for key in transfer.changed]),
            describe_misfits(misfits),
        )
    if new:
        logger.warning("New, and starting fresh: %s.", new)
    dropped_blocks = (block for path in named for block in matched.dropped[path])
    if dropped := describe_blocks(dropped_blocks, max_names=5):
        logger.info("Only in the weights, and left out: %s.", dropped)
    fresh = [path for path in model if path not in found]
    fresh += [f"the new rows of {path}" for path in named if matched.new[path] and path in found]
    logger.info(
        "Loaded %s from %s. Left at random: %s.",
        counted(len(found), "tensor"),
        init.weights,
        some_of(fresh) or "none",
    )
    return {path: array.astype(model[path].dtype) for path, array in found.items()}


def _loaded_parts(
    init: InitConfig, weights: Pretrained, model: Mapping[str, Any], transfer: Transfer
) -> tuple[str, ...]:
    """Returns the prefixes of the paths that are loaded."""
    if init.part == "backbone_and_neck":
        return (BACKBONE, "neck/")
    common = [path for path in model if path in weights.arrays]
    shares_only_the_backbone = common and all(path.startswith(BACKBONE) for path in common)
    if init.part == "backbone" or (init.reset_head and shares_only_the_backbone):
        return (BACKBONE,)
    return transfer.parts


def _find_reset(warm_start: WarmStart, found: Mapping[str, Any], wanted: Shapes) -> Reset | None:
    if only_one_has(REPRESENTATION, found, wanted):
        reason = "only one of the two models has a representation layer"
        return Reset((REPRESENTATION, *warm_start.head_parts), reason)
    return warm_start.find_reset(found, wanted)


def _without(
    paths: Collection[str], found: Mapping[str, Any], wanted: Shapes
) -> tuple[dict[str, Any], dict[str, tuple[int, ...]]]:
    return (
        {path: array for path, array in found.items() if path not in paths},
        {path: shape for path, shape in wanted.items() if path not in paths},
    )


def _tolerable_misfits(found: Mapping[str, Any], wanted: Shapes) -> dict[str, str]:
    """Returns all misfits, or none if the source is so unlike the model that it is a mistake."""
    misfits = find_misfits(found, wanted)
    common = [path for path in wanted if path in found]
    misshapen = [path for path in common if path in misfits]
    if any(path.startswith(BACKBONE) for path in misshapen) or 2 * len(misshapen) >= len(common):
        return {}
    backbone = [path for path in wanted if path.startswith(BACKBONE)]
    if backbone and not any(path in found for path in backbone):
        return {}
    return misfits
