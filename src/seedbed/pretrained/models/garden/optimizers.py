"""Finds the slots of the Keras optimizers that Model Garden saves, inside any wrappers."""

import collections
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from seedbed.optim import OptimizerConfig
from seedbed.optim.loss_scale import LossScale
from seedbed.pretrained.formats.object_graph import Node
from seedbed.pretrained.upstream import Slot

AVERAGE = "average"
"""The slot in which the wrapper `ExponentialMovingAverage` keeps its shadow weights."""

_INNER = ("ema_base_optimizer", "base_optimizer", "Optimizer0", "Optimizer1")
_SLOTS: Mapping[str, str] = {
    "v": Slot.SECOND_MOMENT,
    "rms": Slot.SECOND_MOMENT,
    "velocity": Slot.SECOND_MOMENT,
    "mg": Slot.FIRST_MOMENT,
    "average_gradient": Slot.FIRST_MOMENT,
    "accumulator": Slot.SUM_OF_SQUARES,
}


class SavedSlot(NamedTuple):
    """The variable that holds one slot of one parameter."""

    variable: Node
    sign: int


def slots_of(
    saved: Node, model: Node, config: OptimizerConfig | None
) -> dict[str, dict[Node, SavedSlot]]:
    """Returns the slots by `Slot` or `AVERAGE`, and then by the model's variable."""
    found: dict[str, dict[Node, SavedSlot]] = collections.defaultdict(dict)
    for optimizer in _unwrapped(saved):
        slots = optimizer.slots or list(_slots_by_name(optimizer, model))
        names = {name for name, _, _ in slots}
        for name, parameter, variable in slots:
            kind, sign = _meaning(name, names, optimizer, config)
            if variable.key:
                found[kind][parameter] = SavedSlot(variable, sign)
    return dict(found)


def updates_done(saved: Node) -> int | None:
    """Returns the optimizer's own count of steps."""
    counters = (x["iter"] or x["_iterations"] for x in _unwrapped(saved))
    return next((int(counter.read()) for counter in counters if counter.key), None)


def loss_scale_of(saved: Node) -> LossScale | None:
    """Returns the state of the wrapper `LossScaleOptimizer`, if its scale is dynamic."""
    scale, good_steps = saved["loss_scale/current_loss_scale"], saved["loss_scale/good_steps"]
    return LossScale(scale.read(), good_steps.read()) if scale.key and good_steps.key else None


def _unwrapped(optimizer: Node) -> list[Node]:
    """Returns it with those that it wraps. A ranker has one for its tables and one for the rest."""
    found = [optimizer]
    for each in found:
        found += [each[name] for name in _INNER if each[name] and each[name] not in found]
    return found


def _slots_by_name(optimizer: Node, model: Node) -> Iterator[tuple[str, Node, Node]]:
    """The optimizers of Keras 2.11 save only a list, with names such as `Adam/m/dense/kernel`."""
    if not optimizer["_variables"]:
        return
    by_name = collections.defaultdict(list)
    for _, variable in model.variables():
        by_name[variable.variable_name].append(variable)
    for variable in optimizer["_variables"]:
        words = variable.variable_name.split("/")
        for start in range(1, len(words)):
            if owners := by_name.get("/".join(words[start:])):
                if len(owners) == 1:  # Otherwise the slot starts afresh, which is reported.
                    yield words[start - 1], owners[0], variable
                break


def _meaning(
    name: str, names: set[str], optimizer: Node, config: OptimizerConfig | None
) -> tuple[str, int]:
    """Returns what a slot holds, and its sign. `names` are all of this optimizer's slots."""
    if name == "m":  # Adam's, or the new SGD's.
        return Slot.FIRST_MOMENT if "v" in names else Slot.VELOCITY, 1
    if name != "momentum":
        return _SLOTS.get(name, name), 1
    if names & {"rms", "velocity"}:  # RMSprop subtracts it.
        return Slot.VELOCITY, -1
    if optimizer["momentum_start"]:  # YOLO's SGD follows PyTorch.
        return Slot.MOMENTUM, 1
    if optimizer["momentum"]:  # The legacy SGD.
        return Slot.VELOCITY, 1
    # LARS saves no settings, so only the config tells its two forms apart.
    if getattr(config, "rate_in_momentum", True):
        return Slot.VELOCITY, -1
    return Slot.MOMENTUM, 1
