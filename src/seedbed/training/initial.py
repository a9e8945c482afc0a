"""What a training run takes from `init.weights`, or from the checkpoint that it continues."""

from seedbed.errors import InputError
from seedbed.experiment.config import Experiment
from seedbed.nn import Arrays, Blueprint
from seedbed.pretrained import open_weights
from seedbed.pretrained.loading import load_weights
from seedbed.pretrained.matching import first_moved_row
from seedbed.pretrained.settings import readable_settings, shared_parts
from seedbed.task import TaskConfig


def initial_weights(experiment: Experiment, blueprint: Blueprint) -> Arrays:
    """Returns the arrays that replace random ones at step 0, by path."""
    return load_weights(experiment.init, experiment.task, blueprint, experiment.seed)


def carried_over(
    experiment: Experiment, filled: TaskConfig, continued: Experiment | None
) -> TaskConfig:
    """Adds what the weights learned from their data to `filled`, the task just after `for_data`.

    A run that is `continued` from a checkpoint takes that from the checkpoint's own config, so it
    does not depend on the source any more.
    """
    warm_start = filled.warm_start
    location = experiment.init.weights
    if all(getattr(experiment.task, name) is not None for name in warm_start.learned):
        return filled
    if continued:
        source = continued.task.to_tree()
    elif location and experiment.init.part == "all":
        source = open_weights(location).task
    else:
        return filled
    if shared_parts(type(filled), source) != ("",):
        return filled
    with readable_settings(str(location)):
        return warm_start.carry_over(filled, source, may_grow=continued is None)


def refuse_moved_rows(old: Experiment, new: Experiment, run: str) -> None:
    """Raises an error if a row's meaning has changed, since checkpoints restore by position."""
    with readable_settings(run):
        old_axes = new.task.warm_start.axes(old.task.to_tree())
        new_axes = new.task.warm_start.axes(new.task.to_tree())
    if moved := first_moved_row(old_axes, new_axes):
        raise InputError(
            f"{run}: its checkpoint does not fit this data: {moved}. To match them by name, start "
            f"a new run with init.weights={run}."
        )
