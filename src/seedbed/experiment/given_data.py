"""Puts the data that `--data` names into a config, for `train`, `check`, `eval` and `data`."""

from collections.abc import Mapping, Sequence

from seedbed.config.base import Tree, plain
from seedbed.config.overrides import overrides_of
from seedbed.config.validation import overridden
from seedbed.data import Source, SourceConfig
from seedbed.data.splits import settings_for
from seedbed.experiment.config import Experiment
from seedbed.task import TaskConfig


def apply_data(
    tree: Tree, sources: Mapping[str, SourceConfig], task: type[TaskConfig] | None = None
) -> None:
    """Changes a config's tree in place, so that it reads these splits and no others.

    It works on a tree because a config may be invalid until its sources are replaced. With `task`,
    the task's settings are also adapted to the training split's format. Leave it out for a trained
    model, whose settings are fixed.
    """
    if task is not None and isinstance(tree.get("task"), dict):
        task.adapt(tree["task"], sources["train"])
    tree["data"].update(plain(settings_for(sources)))


def with_lone_split_as_train(found: Mapping[str, SourceConfig]) -> dict[str, SourceConfig]:
    """Returns the discovered sources, with an unnamed split as the training split."""
    return {name or "train": source for name, source in found.items()}


def forget_old_data(experiment: Experiment, train: Source, overrides: Sequence[str]) -> Experiment:
    """Clears the task's settings that came from the replaced data, unless they are overridden."""
    cleared = experiment.replace(task=experiment.task.without_data(train))
    return overridden(cleared, overrides_of("task", overrides))
