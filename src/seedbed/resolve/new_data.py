"""Fits a config that is about to be trained to `--data` or `--fake-data`."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

import pydantic

from seedbed.config.overrides import key_of, preview_section
from seedbed.config.yaml_io import Document
from seedbed.data import SourceConfig
from seedbed.data.discovery import discover
from seedbed.data.fake import Fake
from seedbed.data.formats import Found
from seedbed.data.splits import DataConfig, settings_for
from seedbed.errors import DataError
from seedbed.experiment.config import EvalSet, Experiment
from seedbed.experiment.given_data import apply_data, with_lone_split_as_train
from seedbed.resolve.reading import train_size
from seedbed.task import TaskConfig

logger = logging.getLogger(__name__)

FAKE_EVALUATION_EXAMPLES = 64


def replace_sources(document: Document, path: str | Path, overrides: Sequence[str]) -> None:
    """Changes the document in place, so that it reads the data at `path`."""
    task = _task_type(document, overrides)
    sources = with_lone_split_as_train(discover(path, task.formats))
    if "train" not in sources:
        raise DataError(f"{path}: has {' and '.join(sources)}, but no train split. Add one.")
    # A tree of any other shape is a mistake that validation reports.
    if isinstance(document.tree, dict) and isinstance(document.tree.setdefault("data", {}), dict):
        sources |= _extra_splits_in(sources["train"], document.tree["data"])
        _unset_overridden_sizes(document.tree.get("task"), overrides)
        apply_data(document.tree, sources, task)


def sets_for_new_data(
    stated: dict[str, EvalSet] | None, splits: list[str]
) -> dict[str, EvalSet] | None:
    """Returns the evaluation sets that the new splits can serve, with test replacing validation."""
    if not stated:
        return stated
    sets = {}
    for name, each in stated.items():
        split = each.split or name
        if split in splits:
            sets[name] = each
        elif split == "validation" and "test" in splits:
            sets.setdefault("test", each.replace(split="test"))
        else:
            logger.warning("eval.sets.%s is dropped: the data has no split %s.", name, split)
    return sets or None


def with_fake_data(experiment: Experiment, overrides: Sequence[str]) -> Experiment:
    """Replaces every split with generated data.

    The training split keeps its size, so the schedule keeps its steps. Evaluation is kept short.
    """
    size = train_size(experiment) or 100 * experiment.train.batch_size
    evaluated = [each.split for each in experiment.eval_sets().values()] or ["validation"]
    is_stated = any(key_of(override) == ("eval", "max_examples") for override in overrides)
    limit = experiment.eval.max_examples if is_stated else FAKE_EVALUATION_EXAMPLES
    sources = dict.fromkeys(evaluated, Fake(examples=limit or size))
    sources["train"] = Fake(examples=size)
    data = experiment.data.replace(**settings_for(sources), fold=None)
    return experiment.replace(data=data, eval=experiment.eval.replace(max_examples=limit))


def _unset_overridden_sizes(task: object, overrides: Sequence[str]) -> None:
    """Removes the numbers that an override will set again, so none is reported as dropped."""
    for key in map(key_of, overrides):
        if isinstance(task, dict) and key[:-1] == ("task",) and type(task.get(key[1])) is int:
            del task[key[1]]


def _task_type(document: Document, overrides: Sequence[str]) -> type[TaskConfig]:
    """Returns the task's type without validation, which has to wait for the new sources."""
    with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
        stated = preview_section(document, Experiment, overrides, "task")
        return TaskConfig.select(stated if isinstance(stated, str) else stated["type"])
    return TaskConfig


def _extra_splits_in(train: SourceConfig, old_data: object) -> Found:
    """Moves the extra splits that were slices of the old training data over to the new data."""
    moved = {}
    with contextlib.suppress(pydantic.ValidationError):
        old = DataConfig.model_validate(old_data)
        if old.train:
            moved = {name: x.following(old.train, train) for name, x in old.extra.items()}
    return {name: source for name, source in moved.items() if source}
